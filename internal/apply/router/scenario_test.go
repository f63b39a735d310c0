package router

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/scheduler"
	"github.com/partwise/partwise/internal/apply/writeset"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/state/checkpoint"
	"github.com/partwise/partwise/internal/table/ownership"
	"github.com/partwise/partwise/internal/testkit/rowtest"
	"github.com/partwise/partwise/schema"
)

// TestScenarios runs the files in testdata. Each directive is a scenario with one step to a line:
//
//	both DDL, source DDL, target DDL   change a definition, unknown to the resolver
//	statement                          tells it that a statement has run
//	unchecked, checked                 turn foreign_key_checks off and on
//	reopen TABLE                       gives a table a new table id
//	insert ..., update ..., delete ... is an event, as rowtest reads it
//
// "route" prints where each event goes, and "gather" the changes that the Gatherer makes of them.
// "depend" numbers the events, and prints the earlier ones that foreign keys make each wait for.
// Their arguments are writer=binlog, writer=sql, two-way and home=VALUE. A table named skipped is left out.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s := newScenario(t, d)
			for line := range strings.Lines(d.Input) {
				s.step(strings.TrimSpace(line), d.Cmd == "gather")
			}
			s.flush()
			if d.Cmd == "depend" {
				return s.dependencies()
			}
			return s.out.String()
		})
	})
}

// scenario is the resolver's dictionary, cache and lanes.
type scenario struct {
	t              *testing.T
	out            strings.Builder
	source, target *rowtest.Database
	resolver       *Resolver
	gatherer       Gatherer
	in             *Transaction
	rows           uint64
	// routed has the events that were not gathered, and lines their text.
	routed    []Change
	lines     []string
	unchecked bool
}

func newScenario(t *testing.T, d *datadriven.TestData) *scenario {
	s := &scenario{t: t, source: rowtest.New(t), target: rowtest.New(t), in: new(Transaction)}
	var writer string
	var homes []string
	d.MaybeScanArgs(t, "writer", &writer)
	d.MaybeScanArgs(t, "home", &homes)
	writers := &Writers{binlogOnly: writer == "binlog"}
	if writer == "sql" {
		writers.refusal = &errclass.Error{Cause: "--writer sql was given"}
	}
	rules := ownership.Rules{TwoWay: d.HasArg("two-way"), Source: "east", Target: "west"}
	var err error
	if rules.Homes, err = ownership.Parse(homes); err != nil {
		t.Fatal(err)
	}
	s.resolver = NewResolver(Config{Dictionary: s, Cache: s, Lanes: s, Writers: writers, Counters: new(Counters), Rules: rules})
	return s
}

func (s *scenario) step(line string, gather bool) {
	switch verb, rest, _ := strings.Cut(line, " "); verb {
	case "both":
		s.source.Exec(rest)
		s.target.Exec(rest)
	case "source":
		s.source.Exec(rest)
	case "target":
		s.target.Exec(rest)
		s.in = new(Transaction) // the cache is asked once in a transaction
	case "statement":
		s.resolver.AfterStatement()
	case "unchecked", "checked":
		s.unchecked = verb == "unchecked"
	case "reopen":
		s.source.Reopen(rest)
	default:
		s.event(line, gather)
	}
}

func (s *scenario) event(line string, gather bool) {
	if s.resolver.groups == nil {
		s.resolver.groups = newGroups(false)
		for _, table := range s.target.Tables() {
			for _, key := range table.ForeignKeys {
				s.resolver.groups.addForeignKey(writeset.ForeignKey{
					Child: table.Name, Parent: key.Parent, Columns: key.Columns, ParentColumns: key.ParentColumns, OnDelete: key.OnDelete != "", OnUpdate: key.OnUpdate != "",
				})
			}
		}
	}
	rows := s.source.Event(line)
	s.rows += uint64(rows.Count)
	if s.unchecked {
		rows.Flags |= binlog.FlagNoForeignKeyChecks
	}
	route, counter, err := s.resolver.Resolve(s.t.Context(), rows, s.in)
	stop, stops := errors.AsType[*errclass.Error](err)
	switch {
	case stops:
		fmt.Fprintf(&s.out, "%s: stops: %s: %s\n", line, stop.Subject, stop.Cause)
	case err != nil:
		fmt.Fprintf(&s.out, "%s: %v\n", line, err)
	case route == nil:
		fmt.Fprintf(&s.out, "%s: left out\n", line)
	case gather && s.gatherer.Continues(route, rows, s.in):
		s.gatherer.Add(rows, counter, checkpoint.Point{Seq: s.rows})
	default:
		s.flush()
		c := route.Change(rows, s.in, counter)
		s.routed, s.lines = append(s.routed, c), append(s.lines, line)
		fmt.Fprintf(&s.out, "%s: %s\n", line, describe(c))
	}
}

func (s *scenario) dependencies() string {
	var out strings.Builder
	for i, c := range s.routed {
		_, probes, ok := c.Work.Ties(nil, nil)
		var after []int
		for j, earlier := range s.routed[:i] {
			if marks, _, known := earlier.Work.Ties(nil, nil); known && slices.ContainsFunc(marks, func(mark uint64) bool { return slices.Contains(probes, mark) }) {
				after = append(after, j+1)
			}
		}
		if ok {
			fmt.Fprintf(&out, "%d %s: after %v\n", i+1, s.lines[i], after)
		} else {
			fmt.Fprintf(&out, "%d %s: serial\n", i+1, s.lines[i])
		}
	}
	return out.String()
}

func (s *scenario) flush() {
	for _, c := range s.gatherer.Flush() {
		fmt.Fprintf(&s.out, "gathered rows %v:", c.Only)
		for row := range c.Work.Rows.All() {
			fmt.Fprint(&s.out, " ", rowtest.Show(c.Work.Rows.Table, row.After))
		}
		fmt.Fprintf(&s.out, ": %s\n", describe(c))
	}
}

func describe(c Change) string {
	writer := "binlog"
	if c.Work.Route.Binlog == nil {
		writer = "sql"
	}
	text := fmt.Sprintf("%s writer, group %d, lane %d", writer, c.Group, c.Old)
	if c.New != c.Old {
		text += fmt.Sprint(" to ", c.New)
	}
	text += ", " + map[scheduler.Kind]string{scheduler.Serial: "serial", scheduler.Scan: "scan", scheduler.Keyed: "keyed", scheduler.Insert: "insert"}[c.Kind]
	if c.LocksGaps {
		text += ", locks gaps"
	}
	if c.Work.Route.Compared {
		text += ", compared"
	}
	return text
}

func (s *scenario) Table(name schema.Name) *schema.Table { return s.source.Table(name.Table) }

func (s *scenario) Destination(_ context.Context, name schema.Name) (schema.Name, bool, error) {
	return name, name.Table != "skipped", nil
}

func (s *scenario) CreateStatement(context.Context, schema.Name) string { return "" }

func (s *scenario) Reopened(context.Context, schema.Name) error { return nil }

func (s *scenario) Contradicted(_ context.Context, name schema.Name, reason string) error {
	return fmt.Errorf("the layout of %s is contradicted: %s", name, reason)
}

func (s *scenario) Lookup(_ context.Context, name schema.Name) (*schema.Table, error) {
	if table := s.target.Table(name.Table); table != nil {
		return table, nil
	}
	return nil, schema.ErrNoTable
}

func (*scenario) Dispatch() {}

func (s *scenario) DrainGroup(_ context.Context, group scheduler.Group) error {
	fmt.Fprintf(&s.out, "drain group %d\n", group)
	return nil
}
