package schema_test

import (
	"fmt"
	"log"

	"github.com/partwise/partwise/schema"
)

// A dictionary follows logged statements, and so knows what a partition id meant at each position.
func ExampleDictionary() {
	dictionary, session := schema.NewDictionary(), schema.Session{DB: "shop"}
	for _, text := range []string{
		`CREATE TABLE orders (id INT PRIMARY KEY) PARTITION BY RANGE (id) (
			PARTITION old VALUES LESS THAN (100), PARTITION new VALUES LESS THAN (200))`,
		"ALTER TABLE orders DROP PARTITION old",
	} {
		if _, err := dictionary.Apply(schema.ParseStatement(text, session), nil); err != nil {
			log.Fatal(err)
		}
		name, _ := dictionary.Table(schema.Name{DB: "shop", Table: "orders"}).Layout.Name(0)
		fmt.Println("partition 0 is", name)
	}
	// Output:
	// partition 0 is old
	// partition 0 is new
}

func ExampleParseStatement() {
	statement := schema.ParseStatement("RENAME TABLE orders TO archive.orders", schema.Session{DB: "shop"})
	for _, rename := range statement.Renames {
		fmt.Println(rename.From, "becomes", rename.To)
	}
	// Output: shop.orders becomes archive.orders
}
