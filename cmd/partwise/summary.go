package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/partwise/partwise/applier"
	"github.com/partwise/partwise/binlog"
)

// printSummary shows which rows went through which partition.
func printSummary(out io.Writer, summary []applier.PartitionRows, end applier.Progress, took time.Duration) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(summary) > 0 {
		fmt.Fprintln(table, "TABLE\tSOURCE #\tSOURCE NAME\tTARGET NAME\tROWS")
	}
	var total uint64
	for _, p := range summary {
		number, unnamed := "-", "-"
		if p.Number != binlog.NoPartition {
			number, unnamed = strconv.Itoa(int(p.Number)), "(unknown)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\n",
			printable(p.Table.String()), number, printable(cmp.Or(p.SourceName, unnamed)), printable(cmp.Or(p.TargetNames, "-")), p.Rows)
		total += p.Rows
	}
	fmt.Fprintf(table, "%d rows in %s", total, took.Round(time.Millisecond))
	if end.Copied > 0 {
		fmt.Fprintf(table, "; %d more copied from the source's tables", end.Copied)
	}
	if end.Conflicts > 0 {
		fmt.Fprintf(table, "; conflicts overwritten: %d", end.Conflicts)
	}
	if at := end.GTIDs.String(); at != "" {
		fmt.Fprintf(table, "; the target has %s", at)
	} else if end.Position.File != "" {
		fmt.Fprintf(table, "; the target is at %s", end.Position)
	}
	fmt.Fprintln(table)
	return table.Flush()
}

// printable keeps a name from acting on a terminal or breaking a table.
func printable(name string) string {
	if strings.ContainsFunc(name, unicode.IsControl) {
		return strconv.Quote(name)
	}
	return name
}
