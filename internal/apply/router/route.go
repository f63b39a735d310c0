// Package router decides, for each table in the log, where its rows go on the
// target, which writer takes them, and how far they may be reordered.
package router

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/binlogwriter"
	"github.com/partwise/partwise/internal/apply/scheduler"
	"github.com/partwise/partwise/internal/apply/sqlwriter"
	"github.com/partwise/partwise/internal/apply/writeset"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/table/binlogenc"
	"github.com/partwise/partwise/internal/table/computed"
	"github.com/partwise/partwise/internal/table/ownership"
	"github.com/partwise/partwise/internal/table/rowkey"
	"github.com/partwise/partwise/internal/table/share"
	"github.com/partwise/partwise/partition"
	"github.com/partwise/partwise/schema"
)

// Route says how the rows of one table map are written to one definition of the target's table. Its exported fields
// never change.
type Route struct {
	Logged *binlog.TableMap
	// Source is the dictionary's table, which may be unknown but is never nil.
	Source, Target *schema.Table
	// projector is nil unless the job adds or excludes columns. Logged and Source then have the projected ones.
	projector *share.Projector
	// Positions gives the logged column of each of the target's, or -1.
	Positions []int
	// Binlog is the binlog writer's table, or nil if the sql writer takes the rows.
	Binlog *binlogwriter.Table
	// SQL returns the sql writer's plan. Routes with the binlog writer use it for rows too large for a BINLOG
	// statement.
	SQL func() (*sqlwriter.Plan, error)
	// Transactional says that the target's table can roll back.
	Transactional bool
	// Finder looks for logged rows on the target.
	Finder func() (*sqlwriter.Finder, error)
	// Rules are the job's rules for two sites. Compared means that each before image must be compared with the
	// target's row.
	Rules    ownership.Rules
	Compared bool
	// Expressions are those that writing a row evaluates.
	Expressions computed.Expressions
	// Confirmed records when a worker last found Target to be the table's definition on the server.
	Confirmed Confirmation

	name   string
	layout *partition.Map // nil if the source's layout is unknown
	keys   *writeset.Table
	group  scheduler.Group
	// numbering is different for each route, since a new table map may have other partition ids.
	numbering scheduler.Numbering
	// partitionLanes means that the source's partitions are independent on the target, so each has its own lane.
	partitionLanes bool
	// ordered says that a writer must keep the changes' order although they share no unique key, and fullText that the
	// scheduler must too.
	ordered, fullText bool
	// hasForeignKeys means that the table is the child or the parent of a foreign key.
	hasForeignKeys bool
	// cascadesOnce means that it cascades to children, and none of those any further.
	cascadesOnce bool
	// mayLackParent lists the operations that skip foreign key checks, because a row's parent may lie outside its share.
	mayLackParent [3]bool
	// ties is nil unless it has foreign keys whose values can be compared.
	ties      *writeset.Ties
	locksGaps bool
	counters  map[binlog.PartitionID]*Counter
	// copying marks a CopyRoute. If its table has expressions, copied is the time zone and sql_mode for all its rows.
	copying bool
	copied  *computed.Origin
	// cascadesToZoned says that a foreign key passes changes on to a table whose index entries depend on the time zone.
	cascadesToZoned bool
	// A BINLOG statement may be unable to find this table's rows (see findsByZoned). findsBySQL means that updates and
	// deletes therefore use the sql writer, and computesBefore that they should but cannot.
	findsBySQL, computesBefore bool
	// signed is set once a source session with NO_UNSIGNED_SUBTRACTION has written a table whose expressions subtract.
	signed atomic.Bool
	// homed means that the table has a --home, so the source may write only the partitions marked in owned.
	homed bool
	owned []bool
}

// routesMade gives each route its numbering.
var routesMade atomic.Uint32

func newRoute(logged *binlog.TableMap, source, target *schema.Table) *Route {
	r := &Route{
		Logged: logged, Source: source, Target: target, Transactional: strings.EqualFold(target.Engine, "InnoDB"),
		Expressions: computed.Of(target), name: target.Name.String(), locksGaps: locksGaps(target), counters: map[binlog.PartitionID]*Counter{},
		// InnoDB takes the ids of a full-text index's documents only in ascending order.
		fullText: target.ColumnIndex("FTS_DOC_ID") >= 0, numbering: scheduler.Numbering(routesMade.Add(1)),
	}
	r.ordered = r.fullText
	r.Confirmed.Set(target.Definition, 0)
	return r
}

// HasForeignKeys reports whether the target's table is the child or the parent of a foreign key.
func (r *Route) HasForeignKeys() bool { return r.hasForeignKeys }

// WouldFireTriggers reports whether SQL statements write the table, which unlike BINLOG ones fire any trigger on it.
func (r *Route) WouldFireTriggers() bool { return r.Binlog == nil || r.findsBySQL || r.copying }

// IsMerge reports whether the target's table is a MERGE table.
func (r *Route) IsMerge() bool { return strings.EqualFold(r.Target.Engine, "MRG_MyISAM") }

// Transaction is what the changes of one source transaction share.
type Transaction struct {
	// Number counts transactions from the job's start, from 1.
	Number uint64
	GTID   binlog.GTID
	Time   time.Time
	// The source session's sql_mode, without and with its time zone. Each is set before the first change that needs it
	// is queued.
	origin, zonedOrigin *computed.Origin
}

// Work is the content of a change.
type Work struct {
	Rows        *binlog.Rows
	Route       *Route
	Transaction *Transaction
	// Counter is that of the rows' partition; for an update, of the new one.
	Counter *Counter
}

// Keys implements scheduler.Work.
func (w Work) Keys(keys []uint64) ([]uint64, bool) { return w.Route.keys.Keys(keys, w.Rows) }

// Ties implements scheduler.Work.
func (w Work) Ties(marks, probes []uint64) (_, _ []uint64, ok bool) {
	if w.Route.ties == nil {
		return marks, probes, !w.Route.hasForeignKeys
	}
	return w.Route.ties.Append(marks, probes, w.Rows)
}

// Cascade appends the writeset of a delete whose cascades end at its table's children, and the marks of the values by
// which it finds those. ok is false for any other change.
func (w Work) Cascade(keys []uint64) (_ []uint64, ok bool) {
	r := w.Route
	if w.Rows.Op != binlog.Delete || w.Rows.Flags&binlog.FlagNoForeignKeyChecks != 0 || !r.cascadesOnce || r.kind(w.Rows) != scheduler.Keyed {
		return keys, false
	}
	if keys, ok = w.Keys(keys); !ok {
		return keys, false
	}
	return r.ties.AppendHeld(keys, w.Rows)
}

// Change is the scheduler's change for Work.
type Change = scheduler.Change[Work]

// Batch is the scheduler's batch for Work.
type Batch = scheduler.Batch[Work]

const (
	// eventMemory is what an event costs in queues and batches beyond its bytes.
	eventMemory = 400
	// RowWeight is the target's fixed cost for a row, expressed as the bytes of row images that cost as much to write.
	RowWeight = 100
	// flagCascadesLogged marks rows whose cascades have row events of their own, from MySQL 9.6 on.
	flagCascadesLogged = 0x10
)

// Change describes an event to the scheduler; the caller numbers its rows.
func (r *Route) Change(rows *binlog.Rows, in *Transaction, counter *Counter) Change {
	if rows.Flags&flagCascadesLogged != 0 || r.mayLackParent[rows.Op] {
		// Where cascades are logged, the target must not cascade too: it would then not find the rows of those events.
		unchecked := *rows
		unchecked.Flags = rows.Flags&^flagCascadesLogged | binlog.FlagNoForeignKeyChecks
		rows = &unchecked
	}
	c := Change{
		Work:  Work{Rows: rows, Route: r, Transaction: in, Counter: counter},
		Table: r.name, Group: r.group, Numbering: r.numbering, Kind: r.kind(rows), LocksGaps: r.locksGaps, Irreversible: !r.Transactional,
		Memory: len(rows.Images) + eventMemory, Weight: len(rows.Images) + RowWeight*rows.Count,
	}
	if r.partitionLanes && !r.fullText {
		c.Old, c.New = int32(rows.Partition), int32(rows.Partition)
		if rows.Op == binlog.Update {
			c.Old = int32(rows.OldPartition)
		}
	}
	return c
}

// serial reports whether a writer must keep the order of the table's changes. Foreign keys to other tables do not
// matter, since those stand still meanwhile.
func (r *Route) serial() bool {
	return r.ordered || !r.Transactional || r.hasForeignKeys && slices.ContainsFunc(r.Target.ForeignKeys, func(f schema.ForeignKey) bool {
		return strings.EqualFold(f.Parent.Table, r.Target.Name.Table)
	})
}

func (r *Route) kind(rows *binlog.Rows) scheduler.Kind {
	switch inserts := rows.Op == binlog.Insert; {
	case r.fullText || !r.Transactional || r.hasForeignKeys && (r.ties == nil || !r.keys.Identified()):
		return scheduler.Serial
	case !r.keys.Identified() && inserts:
		// Without a key, rows are stored in the order in which they arrive. Keep the source's.
		return scheduler.Serial
	case !r.keys.Identified():
		return scheduler.Scan
	case inserts && (len(r.Target.ForeignKeys) == 0 || rows.Flags&binlog.FlagNoForeignKeyChecks != 0):
		// An insert that is checked depends on that of its parent.
		return scheduler.Insert
	}
	return scheduler.Keyed
}

// independentPartitions reports whether rows in different source partitions can
// never meet in a unique key of the target. That holds if each such key has the
// source's partitioning columns, whole and compared as the source compares them.
func independentPartitions(source, target *schema.Table) bool {
	columns := source.PartitionColumns
	if !source.LayoutUnknown {
		columns = source.Layout.Columns()
	}
	for _, key := range target.Keys {
		if !key.Unique {
			continue
		}
		if len(columns) == 0 {
			return false
		}
		for _, name := range columns {
			from, to := source.ColumnIndex(name), target.ColumnIndex(name)
			if from < 0 || to < 0 || source.Columns[from].Collation != target.Columns[to].Collation ||
				!slices.ContainsFunc(key.Parts, func(p schema.KeyPart) bool { return p.Prefix == 0 && strings.EqualFold(p.Column, name) }) {
				return false
			}
		}
	}
	return true
}

// locksGaps reports whether writing a row can lock others, as the check of a
// secondary unique key does even under READ COMMITTED.
func locksGaps(target *schema.Table) bool {
	unique := 0
	for _, key := range target.Keys {
		if key.Unique {
			unique++
		}
	}
	return unique > 1
}

// Subject names the table and one of its partitions, for the beginning of an error message.
func (r *Route) Subject(id binlog.PartitionID) string {
	subject := r.Source.Name.String()
	if r.Target.Name != r.Source.Name {
		subject += fmt.Sprintf(" (%s on the target)", r.Target.Name)
	}
	if id == binlog.NoPartition {
		return subject
	}
	p := r.partition(id)
	switch {
	case p.Name == "":
		return fmt.Sprintf("%s, partition #%d of the source", subject, id)
	case p.Targets == "" || p.Targets == p.Name:
		return fmt.Sprintf("%s, partition %s (source #%d)", subject, p.Name, id)
	}
	return fmt.Sprintf("%s, partition %s (source #%d, target %s)", subject, p.Name, id, p.Targets)
}

// withSubject sets the table as the subject of an *errclass.Error.
func (r *Route) withSubject(err error) error {
	if stop, ok := errors.AsType[*errclass.Error](err); ok {
		stop.Subject = r.Subject(binlog.NoPartition)
	}
	return err
}

// maxTargets bounds the names shown for a partition that is spread over many.
const maxTargets = 8

func (r *Route) partition(id binlog.PartitionID) Partition {
	p := Partition{Table: r.Source.Name, Number: id}
	name, known := r.Source.Layout.Name(int(id))
	if !known {
		return p
	}
	targets := r.layout.Entry(int(id)).Targets
	if n := len(targets); n > maxTargets {
		targets = []string{targets[0], fmt.Sprintf("(%d more)", n-2), targets[n-1]}
	}
	p.Name, p.Targets = name, strings.Join(targets, ",")
	return p
}

func (r *Route) plan() func() (*sqlwriter.Plan, error) {
	return sync.OnceValues(func() (*sqlwriter.Plan, error) {
		plan, err := sqlwriter.NewPlan(r.Logged, r.Source, r.Target, r.layout)
		if err == nil && r.ordered {
			plan.KeepOrder()
		}
		return plan, err
	})
}

// Key formats the key of an event's first row for a message. Other values are never shown.
func (r *Route) Key(rows *binlog.Rows) string {
	text, _ := r.formatKey(rows)
	return text
}

// formatKey also reports whether the event has a value for each column of the key.
func (r *Route) formatKey(rows *binlog.Rows) (text string, complete bool) {
	key := r.Target.RowKey()
	if key == nil {
		return "none; partwise decode shows the row", true
	}
	cells, after := binlogenc.FirstRow(rows)
	if rows.Op == binlog.Insert {
		cells = after
	}
	var parts []string
	for _, part := range key.Parts {
		i := r.Target.ColumnIndex(part.Column)
		if at := r.Positions[i]; at >= 0 && cells[at].State == binlog.Set {
			parts = append(parts, part.Column+"="+rowkey.ShowCell(&r.Logged.Columns[at], r.Target.Columns[i], cells[at]))
		}
	}
	return strings.Join(parts, ", "), len(parts) == len(key.Parts)
}

// DuplicateKey names the row that remove deletes because it shares a unique value with the row of another event.
// If remove finds it by a secondary key, whose values are not shown, it is named after that other row.
func (r *Route) DuplicateKey(remove, other *binlog.Rows) string {
	if text, complete := r.formatKey(remove); complete {
		return text
	}
	return "the row that shared a unique key with " + r.Key(other)
}
