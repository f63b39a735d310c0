package verify

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/partwise/partwise/internal/check"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/pair"
	"github.com/partwise/partwise/internal/rowkey"
	"github.com/partwise/partwise/schema"
)

const (
	// mostShown bounds the keys that are reported for one partition, and mostPrinted those in the text.
	mostShown, mostPrinted = 100, 20
	// mostMended is how many rows of a partition are repaired by key. With more, it is compared whole.
	mostMended = 2000
	// classDiffers is the exit code for differences.
	classDiffers fault.Class = 5
)

// Kind is how a row differs.
type Kind string

// The kinds: the target lacks the row, only the target has it, or its values differ.
const (
	Missing Kind = "missing"
	Extra   Kind = "extra"
	Changed Kind = "changed"
)

// Row is one row that differs. It shows no value but its key.
type Row struct {
	Key  string `json:"key"`
	Kind Kind   `json:"kind"`

	tuple     rowkey.Tuple
	partition string
}

// finding is the result for a slice or a part.
type finding struct {
	bounds                  string
	sourceRows, targetRows  uint64
	missing, extra, changed uint64
	// rows holds the first of those.
	rows []Row
	// unlisted says that rows differ whose keys are not known.
	unlisted bool
}

func (f *finding) listed() uint64 { return f.missing + f.extra + f.changed }
func (f *finding) differs() bool  { return f.unlisted || f.listed() > 0 }

func (f *finding) note(key rowkey.Tuple, kind Kind) {
	*map[Kind]*uint64{Missing: &f.missing, Extra: &f.extra, Changed: &f.changed}[kind]++
	if len(f.rows) < mostMended {
		f.rows = append(f.rows, Row{tuple: key, Kind: kind})
	}
}

func (f *finding) add(other *finding) {
	f.sourceRows, f.targetRows = f.sourceRows+other.sourceRows, f.targetRows+other.targetRows
	f.missing, f.extra, f.changed = f.missing+other.missing, f.extra+other.extra, f.changed+other.changed
	f.rows = append(f.rows, other.rows[:min(len(other.rows), mostMended-len(f.rows))]...)
	f.unlisted = f.unlisted || other.unlisted
}

// Difference is a source partition, or a table, that is not the same on the target.
type Difference struct {
	// Table is the source's name, and TargetTable the target's.
	Table       string `json:"table"`
	TargetTable string `json:"target_table"`
	// Partition is the source's. It is empty for an unpartitioned table, and "(none)" for rows that fit none.
	Partition string `json:"partition"`
	// Problem says why no rows were compared, and Next what mends that. Both are otherwise empty.
	Problem string `json:"problem,omitempty"`
	Next    string `json:"next,omitempty"`

	SourceRows uint64 `json:"source_rows"`
	TargetRows uint64 `json:"target_rows"`
	// The counts are 0 for a table without a key.
	Missing uint64 `json:"missing"`
	Extra   uint64 `json:"extra"`
	Changed uint64 `json:"changed"`
	// Rows are the first that differ.
	Rows []Row `json:"rows"`

	// name and part are what a repair mends, and keys its rows if they are all known.
	name schema.Name
	part string
	keys []string
}

// Report is the result of a comparison.
type Report struct {
	// Equal says that there are no Differences.
	Equal       bool         `json:"equal"`
	Tables      int          `json:"tables"`
	Rows        uint64       `json:"rows"`
	Differences []Difference `json:"differences"`
	// Repaired lists what differed before a repair.
	Repaired []Difference `json:"repaired"`
	Notes    []string     `json:"notes"`
}

func (v *verifier) report(tables []*table) *Report {
	r := &Report{Differences: []Difference{}, Repaired: []Difference{}, Notes: []string{}}
	for _, t := range tables {
		head := Difference{Table: t.name.String(), TargetTable: v.filter.Target(t.name).String(), Rows: []Row{}}
		if t.problem != nil {
			head.Problem, head.Next = t.problem.Problem, t.problem.Next
			r.Differences = append(r.Differences, head)
		}
		if t.parts == nil {
			continue
		}
		r.Tables++
		for _, part := range t.tables.Parts {
			f := t.parts[part.Name]
			if r.Rows += f.sourceRows; f.differs() {
				r.Differences = append(r.Differences, f.difference(head, t, part))
			}
		}
	}
	switch r.Equal = len(r.Differences) == 0; {
	case r.Equal:
	case v.job == nil:
		r.Notes = append(r.Notes, fmt.Sprintf("the target has no job %q, so the servers were compared as they are, with no allowance for lag", v.Job))
	case v.behind.Load():
		r.Notes = append(r.Notes, "the job is behind and is not running, so this includes changes that it has yet to apply")
	case v.job.Sites.TwoWay:
		r.Notes = append(r.Notes, "the job is two-way, so this includes the target's own changes that have yet to reach the source")
	}
	return r
}

func (f *finding) difference(d Difference, t *table, part *pair.Part) Difference {
	d.SourceRows, d.TargetRows, d.Missing, d.Extra, d.Changed = f.sourceRows, f.targetRows, f.missing, f.extra, f.changed
	d.Rows, d.name, d.part = append(d.Rows, f.rows[:min(len(f.rows), mostShown)]...), t.name, part.Name
	var partitions []string
	for _, row := range d.Rows {
		partitions = append(partitions, cmp.Or(row.partition, part.Name))
	}
	slices.Sort(partitions)
	d.Partition = cmp.Or(strings.Trim(strings.Join(slices.Compact(partitions), ","), ","), part.Name)
	if f.unlisted || f.listed() > uint64(len(f.rows)) {
		return d
	}
	for _, row := range f.rows {
		d.keys = append(d.keys, string(row.tuple))
	}
	return d
}

// Err is the command's outcome.
func (r *Report) Err() error {
	if r.Equal {
		return nil
	}
	next := "partwise verify --repair makes the target match, and with --dry-run shows what it would do"
	if len(r.Repaired) > 0 {
		next = "see that nothing else writes to the target's tables, and repair again"
	}
	if i := slices.IndexFunc(r.Differences, func(d Difference) bool { return d.Problem != "" }); i >= 0 {
		next = r.Differences[i].Table + ": " + r.Differences[i].Next
	}
	return &fault.Error{Class: classDiffers, Cause: "the target differs from the source", Next: check.Visible(next)}
}

// WriteText prints the report. asPlan words each difference as what a repair would do.
func (r *Report) WriteText(out io.Writer, asPlan bool) error {
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(check.Visible(fmt.Sprintf(format, args...)) + "\n") }
	found := map[Kind]string{Missing: "missing on the target", Extra: "only on the target", Changed: "different values"}
	if asPlan {
		found = map[Kind]string{Missing: "would insert", Extra: "would delete", Changed: "would overwrite"}
	}
	for i, d := range slices.Concat(r.Repaired, r.Differences) {
		words, outcome := found, ""
		if i < len(r.Repaired) {
			words, outcome = map[Kind]string{Missing: "inserted", Extra: "deleted", Changed: "overwritten"}, "; repaired"
		} else if asPlan && d.keys == nil && d.Problem == "" {
			outcome = "; would copy again what differs"
		}
		line("%s: %s%s", d.subject(), d.summary(), outcome)
		shown := d.Rows[:min(len(d.Rows), mostPrinted)]
		for _, row := range shown {
			line("  %s: %s", words[row.Kind], row.Key)
		}
		if more := d.Missing + d.Extra + d.Changed - uint64(len(shown)); more > 0 {
			line("  and %d more", more)
		}
	}
	for _, note := range r.Notes {
		line("note: %s", note)
	}
	verdict := "equal"
	if !r.Equal {
		verdict = "not equal"
	}
	line("%s and %s compared: %s", english.Plural(r.Tables, "table", ""), english.Plural(int(r.Rows), "row", ""), verdict)
	_, err := io.WriteString(out, text.String())
	return err
}

func (d Difference) subject() string {
	subject := d.Table
	if d.TargetTable != d.Table {
		subject += " (" + d.TargetTable + " on the target)"
	}
	switch d.Partition {
	case "":
		return subject
	case pair.Outside:
		return subject + ", outside the source's partitions"
	}
	return subject + ", partition " + d.Partition
}

func (d Difference) summary() string {
	switch {
	case d.Problem != "":
		return d.Problem
	case d.Missing+d.Extra+d.Changed == 0:
		return fmt.Sprintf("rows differ, with no key to name them by; the source has %d and the target %d", d.SourceRows, d.TargetRows)
	}
	return fmt.Sprintf("%d missing, %d extra and %d changed, of %d rows", d.Missing, d.Extra, d.Changed, d.SourceRows)
}
