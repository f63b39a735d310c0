package applier_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/partwise/partwise/applier"
)

// This replays a source's whole binlog onto an empty target, and counts the rows of each partition.
// SOURCE_URL and TARGET_URL name the servers, as in mysql://user:password@host:port.
func Example() {
	job, err := applier.New(applier.Config{
		Source: os.Getenv("SOURCE_URL"), Target: os.Getenv("TARGET_URL"),
		From: "earliest", Until: "caught-up", Include: []string{"shop.*"},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := job.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	for _, partition := range job.Summary() {
		fmt.Println(partition.Table, partition.SourceName, partition.Rows)
	}
}
