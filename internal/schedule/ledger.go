package schedule

import (
	"maps"
	"slices"
	"time"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/progress"
)

// End is a transaction boundary.
type End struct {
	// Transaction is false where the log moved on without one, as at a rotation.
	Transaction bool
	GTID        binlog.GTID
	Time        time.Time
	// Server and Next say where the following transaction starts.
	Server string
	Next   binlog.Position
}

// Apply moves a mark over the boundary, which lies at the given point. It
// changes the mark's GTID set in place.
func (e End) Apply(mark *progress.Mark, at progress.Point) {
	mark.Point, mark.Server, mark.Next = at, e.Server, e.Next
	mark.Moves++
	if !e.Transaction {
		return
	}
	mark.Transactions++
	mark.Time = e.Time
	if e.GTID != (binlog.GTID{}) {
		mark.GTIDs.Add(e.GTID)
	}
}

// endMemory is about what a pending boundary costs.
const endMemory = 256

// noWorker commits what runs alone.
const noWorker = -1

type boundary struct {
	End
	at progress.Point
}

// commit is what one target transaction adds.
type commit struct {
	// rows may leave out rows that have nothing uncommitted before them.
	rows progress.Set
	last progress.Point
	// tables gives, per table, the end of its last row.
	tables map[string]uint64
}

// ledger turns commits, in any order, into progress records.
//
// A worker's record replaces its earlier one, so it repeats that worker's rows
// until everything before them is committed. The others' rows stay in theirs.
type ledger struct {
	// head is the end of what was read, and reach the end of the furthest committed row.
	head, reach progress.Point
	// below is the first row that is not committed.
	below uint64
	// low is the last boundary with nothing uncommitted before it, and ends are those after it.
	low  progress.Mark
	ends []boundary
	// saved is the furthest mark on the target.
	saved  progress.Mark
	own    map[int]progress.Set
	tables map[string]uint64
}

func newLedger(start progress.Progress) ledger {
	return ledger{
		head: start.Mark.Point, reach: start.Horizon, low: cloneMark(start.Mark), saved: start.Mark,
		own: map[int]progress.Set{}, tables: map[string]uint64{},
	}
}

func cloneMark(mark progress.Mark) progress.Mark {
	mark.GTIDs = mark.GTIDs.Clone()
	return mark
}

func (l *ledger) end(end End) { l.ends = append(l.ends, boundary{end, l.head}) }

// fold moves mark over the boundaries at or before row number below, and counts them.
func (l *ledger) fold(mark *progress.Mark, below uint64) int {
	for i := range l.ends {
		if l.ends[i].at.Seq > below {
			return i
		}
		l.ends[i].Apply(mark, l.ends[i].at)
	}
	return len(l.ends)
}

// advance notes that every row before below is committed.
func (l *ledger) advance(below uint64) {
	l.below = below
	if n := l.fold(&l.low, below); n == len(l.ends) {
		l.ends = l.ends[:0]
	} else {
		l.ends = l.ends[n:]
	}
}

// record is the progress that holds once c commits, given that c completes every row before below.
func (l *ledger) record(worker int, below uint64, c commit) progress.Progress {
	record := progress.Progress{Mark: cloneMark(l.low)}
	l.fold(&record.Mark, below)
	horizon := l.reach
	if c.last.Seq > horizon.Seq {
		horizon = c.last
	}
	// Rows that were only passed over would make a prefix look partial, so stop at the horizon.
	prefix := progress.Set{}.Append(progress.Span{From: record.Mark.Seq, To: min(below, horizon.Seq)})
	record.Done = prefix.Union(l.own[worker].Union(c.rows).From(below))
	if len(record.Done) == 0 {
		record.Done = nil
		return record
	}
	record.Horizon = horizon
	for _, tables := range []map[string]uint64{l.tables, c.tables} {
		for table, end := range tables {
			if end > record.Mark.Seq {
				record.Partial = append(record.Partial, table)
			}
		}
	}
	slices.Sort(record.Partial)
	record.Partial = slices.Compact(record.Partial)
	return record
}

func (l *ledger) committed(worker int, c commit, mark progress.Mark) {
	l.own[worker] = l.own[worker].Union(c.rows).From(l.below)
	if c.last.Seq > l.reach.Seq {
		l.reach = c.last
	}
	if mark.Moves > l.saved.Moves {
		l.saved = mark
	}
	for table, end := range c.tables {
		l.tables[table] = max(l.tables[table], end)
	}
	maps.DeleteFunc(l.tables, func(_ string, end uint64) bool { return end <= l.saved.Seq })
}

// needsSave reports whether a batch without rows should record the mark: at
// once where the target looks more partial than it is, otherwise when wanted.
func (l *ledger) needsSave(wanted bool) bool {
	return l.low.Moves > l.saved.Moves && (wanted || l.reach.Seq > l.saved.Seq)
}
