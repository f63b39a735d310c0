package binlog_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/partwise/partwise/binlog"
)

// A Decoder gives each row event's partition without decoding a row. It reads a Stream as it does a File.
func ExampleDecoder() {
	file, err := binlog.OpenFile("testdata/sample.binlog")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	decoder := binlog.NewDecoder(file)
	for {
		event, err := decoder.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Print(err)
			return
		}
		if rows, ok := event.(*binlog.Rows); ok && rows.Partition != binlog.NoPartition {
			fmt.Printf("%s of %d in %s.%s, partition %d\n", rows.Op, rows.Count, rows.Table.DB, rows.Table.Name, rows.Partition)
		}
	}
	// Output:
	// insert of 1 in s.t, partition 1
	// update of 1 in s.t, partition 2
	// insert of 1 in s.t, partition 0
	// delete of 1 in s.t, partition 0
	// delete of 1 in s.t, partition 2
}

func ExampleGTIDSet_Subtract() {
	source, errSource := binlog.ParseGTIDSet("3E11FA47-71CA-11E1-9E33-C80AA9429562:1-100")
	target, errTarget := binlog.ParseGTIDSet("3e11fa47-71ca-11e1-9e33-c80aa9429562:1-40:51-90")
	if err := errors.Join(errSource, errTarget); err != nil {
		log.Fatal(err)
	}
	missing := source.Subtract(target)
	fmt.Println(missing.Count(), missing)
	// Output: 20 3e11fa47-71ca-11e1-9e33-c80aa9429562:41-50:91-100
}
