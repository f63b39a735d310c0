package partition_test

import (
	"fmt"
	"log"

	"github.com/partwise/partwise/partition"
)

var exampleTable = partition.Env{Columns: []partition.Column{{Name: "id", Type: "int"}}}

// exampleLayouts have the same names for other rows.
func exampleLayouts() (source, target *partition.Layout) {
	source, err := partition.Parse(`PARTITION BY RANGE (id) (
		PARTITION p0 VALUES LESS THAN (100), PARTITION p1 VALUES LESS THAN (200))`, exampleTable)
	if err != nil {
		log.Fatal(err)
	}
	target, err = partition.Parse(`PARTITION BY RANGE (id) (
		PARTITION p0 VALUES LESS THAN (50), PARTITION p1 VALUES LESS THAN (100), PARTITION p2 VALUES LESS THAN (200))`, exampleTable)
	if err != nil {
		log.Fatal(err)
	}
	return source, target
}

// Partitions are matched by their bounds, whatever their names.
func ExampleNewMap() {
	source, target := exampleLayouts()
	m := partition.NewMap(source, target)
	for id := range source.Len() {
		name, _ := source.Name(id)
		fmt.Println(name, m.Entry(id).Relation, m.Entry(id).Targets)
	}
	// Output:
	// p0 split [p0 p1]
	// p1 renamed [p2]
}

// Dropping the source's p0 must remove the same rows from the target.
func ExampleTranslate() {
	source, target := exampleLayouts()
	change, err := partition.ParseChange("DROP PARTITION p0", exampleTable)
	if err != nil {
		log.Fatal(err)
	}
	after, err := source.Apply(change, exampleTable)
	if err != nil {
		log.Fatal(err)
	}
	plan, err := partition.Translate(partition.Request{
		Change: change, Source: source, After: after, Target: target, TargetColumns: exampleTable.Columns,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Steps {
		fmt.Println(step.Clause)
	}
	// Output:
	// DROP PARTITION `p0`, `p1`
}
