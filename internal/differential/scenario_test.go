package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/partwise/partwise/applier"
	"github.com/partwise/partwise/internal/dbdiff"
	"github.com/partwise/partwise/internal/schedule"
)

// A scenario is all that one seed stands for.
type scenario struct {
	tables []definition
	// fromEarliest says that the target starts empty, and gets its tables from the log.
	fromEarliest bool
	scope        dbdiff.Scope
	metadata     string
	steps        []step
	// runs share the log between them, so that a later one resumes under other settings.
	runs []run
}

type definition struct{ source, target string }

type run struct {
	writer      applier.Writer
	consistency applier.Consistency
	limits      schedule.Limits
}

func generate(seed uint64) scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	tables := d.tables()
	s := scenario{fromEarliest: d.oneIn(2), scope: dbdiff.All, metadata: pick(d, "MINIMAL", "MINIMAL", "FULL")}
	writers := []applier.Writer{applier.WriterBinlog, applier.WriterSQL, applier.WriterAuto}
	for _, t := range tables {
		if !s.fromEarliest {
			s.scope = dbdiff.Rows
			if t.reshaped = d.oneIn(4); t.reshaped {
				writers = []applier.Writer{applier.WriterSQL, applier.WriterAuto}
			}
			if len(t.shared) > 0 && !d.oneIn(3) {
				t.targetLayout = pick(d, d.layout(t), d.layout(t), layout{})
			}
		}
		s.tables = append(s.tables, definition{t.onSource(), d.onTarget(t)})
		s.steps = append(s.steps, step{body: []string{"INSERT IGNORE INTO " + d.rows(t, ids, nil)}})
	}
	for i := range 90 {
		switch n := d.IntN(45); {
		case n < 1:
			s.steps = append(s.steps, d.ddl(pick(d, tables...), i))
		case n < 5:
			s.steps = append(s.steps, d.session())
		default:
			s.steps = append(s.steps, d.transaction(tables))
		}
	}
	for range pick(d, 1, 1, 2) {
		s.runs = append(s.runs, d.run(writers))
	}
	return s
}

func (d dice) tables() []*table {
	tables := []*table{d.table("t0", 0)}
	if d.oneIn(4) {
		parent, child := d.table("t1", 1), d.table("t2", 1)
		if d.tie(child, parent); d.oneIn(3) {
			d.tie(parent, parent)
		}
		return append(tables, parent, child)
	}
	for i := range 1 + d.IntN(2) {
		tables = append(tables, d.table(fmt.Sprint("t", i+1), 0))
	}
	return tables
}

func (d dice) run(writers []applier.Writer) run {
	// A small row weighs about 200, and takes about 600 bytes of the window.
	largest := pick(d, 200, 600, 2000, 2000, 8000, 1<<20)
	return run{
		writer: pick(d, writers...),
		consistency: pick(d, applier.ConsistencyPartition, applier.ConsistencyPartition, applier.ConsistencyPartition,
			applier.ConsistencyTransaction, applier.ConsistencyTransaction, applier.ConsistencyAuto),
		limits: schedule.Limits{
			Workers: pick(d, 1, 2, 3, 4, 8, 8), MinBatch: pick(d, 1, largest/16, largest/2), MaxBatch: largest, Window: pick[int64](d, 8<<10, 64<<10, 64<<20, 64<<20),
		},
	}
}

// prelude starts a session on either server. The mode lets in zero and impossible dates.
var prelude = []string{
	"CREATE DATABASE d", "USE d", "SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES', time_zone = '+00:00', innodb_lock_wait_timeout = 1",
}

func (s scenario) sourceSetup() []string {
	statements := append(slices.Clone(prelude), "SET GLOBAL binlog_row_metadata = "+s.metadata)
	for _, t := range s.tables {
		statements = append(statements, t.source)
	}
	return statements
}

func (s scenario) targetSetup() []string {
	if s.fromEarliest {
		return nil
	}
	statements := slices.Clone(prelude)
	for _, t := range s.tables {
		statements = append(statements, t.target)
	}
	return statements
}

func (s scenario) workload() (statements []string) {
	for _, step := range s.steps {
		statements = append(statements, step.statements()...)
	}
	return statements
}

// String is a script for mysql --force.
func (s scenario) String() string {
	var script strings.Builder
	section := func(title string, statements []string) {
		fmt.Fprintf(&script, "-- %s\n", title)
		for _, statement := range statements {
			fmt.Fprintf(&script, "%s;\n", statement)
		}
	}
	if !s.fromEarliest {
		section("On the target:", s.targetSetup())
	}
	section("On the source:", s.sourceSetup())
	from := " --from earliest"
	if !s.fromEarliest {
		from = ""
		section("partwise run --from now --until caught-up", nil)
	}
	section("On the source, in the same session and ignoring errors:", s.workload())
	for i, r := range s.runs {
		section(fmt.Sprintf("Part %d of %d of the log: partwise run%s --writer %s --consistency %s --workers %d, with batches of %d to %d and a window of %d",
			i+1, len(s.runs), from, r.writer, r.consistency, r.limits.Workers, r.limits.MinBatch, r.limits.MaxBatch, r.limits.Window), nil)
	}
	return script.String()
}
