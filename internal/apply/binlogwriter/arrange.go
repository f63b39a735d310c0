package binlogwriter

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/writeset"
	"github.com/partwise/partwise/internal/table/binlogenc"
)

// run is rows that go to the target as one event, or as several if they are many.
type run struct {
	// like is an event with the run's table, operation, flags and logged columns.
	like *binlog.Rows
	rows []rowBytes
}

// rowBytes is one row's before and after images. For rows that must stay together, before holds all their images.
type rowBytes struct {
	before, after []byte
	// rank approximates the row's place in primary key order. It is 0 if that is not known.
	rank int64
}

func alike(a, b *binlog.Rows) bool {
	return a.Table == b.Table && a.Op == b.Op && a.Partial == b.Partial && binlogenc.SameFlags(a, b) && bytes.Equal(a.Present, b.Present)
}

// inOrder keeps the events' order. It merges only inserts: where the target
// scans for rows, it applies an event's changes in the order that it finds them.
func inOrder(events []*binlog.Rows) []run {
	var runs []run
	for _, event := range events {
		// An insert that logs no column has an empty image, so two of them in one event would read as one.
		if n := len(runs); n == 0 || event.Op != binlog.Insert || len(event.Images) == 0 || !alike(runs[n-1].like, event) {
			runs = append(runs, run{like: event})
		}
		last := &runs[len(runs)-1]
		last.rows = append(last.rows, rowBytes{before: event.Images})
	}
	return runs
}

// arranger sorts one table's changes into levels. The changes of a level do not
// depend on each other, so each kind of them can be one event, and on a table
// without a key one scan.
type arranger struct {
	table   *Table
	reader  writeset.Reader
	changes []change
	// levels counts the levels. floor is the lowest that a new change may get: the one after the last change with an
	// unknown writeset.
	levels, floor int
	// inserted is the level of the last insert.
	inserted int
	// last maps each writeset key to the last change that has it.
	last map[uint64]int32
	keys []uint64
	// update is the like of the updates that replace a delete followed by an insert.
	update *binlog.Rows
}

type change struct {
	like *binlog.Rows
	rowBytes
	level int
}

// arrange returns runs with the same effect as the events in their order.
func arrange(events []*binlog.Rows, t *Table) []run {
	if t.nullableUnique {
		events = singleUpdates(events)
	}
	if t.keys != nil && t.primary != nil && len(events) > 0 && isBulk(events) {
		return []run{asOneRun(events)}
	}
	if t.keys == nil || len(events) == 1 || !slices.ContainsFunc(events, binlogenc.NotInsert) {
		return inOrder(events)
	}
	a := arranger{table: t, changes: make([]change, 0, len(events)), last: make(map[uint64]int32, len(events))}
	for _, event := range events {
		if t.keys.Identified() && len(event.Images) > 0 {
			a.addRows(event)
		} else {
			a.addEvent(event)
		}
	}
	levels := make([][]run, a.levels)
	for _, c := range a.changes {
		runs := &levels[c.level]
		i := slices.IndexFunc(*runs, func(r run) bool { return alike(r.like, c.like) })
		if i < 0 {
			i, *runs = len(*runs), append(*runs, run{like: c.like})
		}
		(*runs)[i].rows = append((*runs)[i].rows, c.rowBytes)
	}
	runs := slices.Concat(levels...)
	byRank := func(a, b rowBytes) int { return cmp.Compare(a.rank, b.rank) }
	for _, r := range runs {
		// In key order, one row after another finds its pages in the target's caches.
		// Rows without a key have no rank, and so keep their order.
		if !slices.IsSortedFunc(r.rows, byRank) {
			slices.SortFunc(r.rows, byRank)
		}
	}
	return runs
}

// isBulk reports whether events are large updates or deletes of one source statement, with every column logged. A
// statement changes a row once and mostly in index order, so arranging its rows would gain nothing.
func isBulk(events []*binlog.Rows) bool {
	// A source ends a row event at twice this size by default.
	const bulkEvent = 4 << 10
	first, size := events[0], 0
	for i, event := range events {
		if !alike(first, event) || event.Flags&binlog.FlagStatementEnd != 0 && i < len(events)-1 {
			return false
		}
		size += len(event.Images)
	}
	return first.Op != binlog.Insert && !first.Partial && logsAll(first) && size >= bulkEvent*len(events)
}

func asOneRun(events []*binlog.Rows) run {
	r := run{like: events[0], rows: make([]rowBytes, len(events))}
	for i, event := range events {
		r.rows[i].before = event.Images
	}
	return r
}

// singleUpdates gives each updated row an event of its own. Without a key that identifies rows, the target applies an
// event's rows in scan order, and one row may need a unique value that a later one frees.
func singleUpdates(events []*binlog.Rows) (single []*binlog.Rows) {
	for _, event := range events {
		if event.Op != binlog.Update || event.Count == 1 {
			single = append(single, event)
			continue
		}
		single = slices.AppendSeq(single, binlogenc.SingleRows(event))
	}
	return single
}

// addEvent adds an event of a table without a key. Its rows stay together, as a native replica gets them: taken apart,
// UPDATE t SET n = n + 1 would cost one scan for each row.
func (a *arranger) addEvent(event *binlog.Rows) {
	var ok bool
	a.keys, ok = a.table.keys.Keys(a.keys[:0], event)
	if !ok || len(event.Images) == 0 {
		a.addAlone(event, event.Images)
		return
	}
	level := a.firstFreeLevel()
	if event.Op == binlog.Insert {
		// Rows without a key are stored in the order in which they arrive.
		level = max(level, a.inserted)
		a.inserted = level
	}
	a.put(change{event, rowBytes{before: event.Images}, level})
}

func (a *arranger) addRows(event *binlog.Rows) {
	done := 0
	for row := range event.All() {
		var ok bool
		a.keys, ok = a.reader.Keys(a.keys[:0], a.table.keys, event.Op, row)
		if !ok {
			a.addAlone(event, event.Images[done:])
			return
		}
		done += len(row.Raw)
		images := rowBytes{row.Before.Bytes(), row.After.Bytes(), a.reader.Rank(a.table.keys, event.Op)}
		if merged := a.compact(event, images); !merged {
			a.put(change{event, images, a.firstFreeLevel()})
		}
	}
}

// addAlone puts rows after all earlier changes and before all later ones.
func (a *arranger) addAlone(event *binlog.Rows, images []byte) {
	a.keys = a.keys[:0]
	a.put(change{event, rowBytes{before: images}, a.levels})
	a.floor = a.levels
}

func (a *arranger) firstFreeLevel() int {
	level := a.floor
	for _, key := range a.keys {
		if i, seen := a.last[key]; seen {
			level = max(level, a.changes[i].level+1)
		}
	}
	return level
}

func (a *arranger) put(c change) {
	for _, key := range a.keys {
		a.last[key] = int32(len(a.changes))
	}
	a.changes, a.levels = append(a.changes, c), max(a.levels, c.level+1)
}

// compact merges a change into the previous change of the same row, if both log every column and nothing between them
// shares a key. The merged change must still hit any drift (a missing row or a duplicate) that the earlier one would,
// so an insert and its delete are never merged.
func (a *arranger) compact(event *binlog.Rows, images rowBytes) bool {
	earlier := a.earlier()
	if earlier == nil || !foldable(earlier.like, event) {
		return false
	}
	sameRow := earlier.like.Op != binlog.Delete && bytes.Equal(earlier.after, images.before)
	switch {
	case event.Op == binlog.Update && sameRow:
	case event.Op == binlog.Delete && sameRow && earlier.like.Op == binlog.Update:
		earlier.like = event
	case event.Op == binlog.Insert && earlier.like.Op == binlog.Delete && a.table.sameColumns:
		if a.update == nil || !foldable(a.update, event) {
			a.update = &binlog.Rows{Table: event.Table, Op: binlog.Update, Flags: event.Flags, Present: bytes.Repeat(event.Present, 2)}
		}
		earlier.like = a.update
	default:
		return false
	}
	earlier.after = images.after
	return true
}

// earlier returns the change that was the last to have each of a.keys, or nil if no single change was.
func (a *arranger) earlier() *change {
	if len(a.keys) == 0 {
		return nil
	}
	i, seen := a.last[a.keys[0]]
	if !seen || a.changes[i].level < a.floor {
		return nil
	}
	for _, key := range a.keys[1:] {
		if other, seen := a.last[key]; !seen || other != i {
			return nil
		}
	}
	return &a.changes[i]
}

func foldable(a, b *binlog.Rows) bool {
	return a.Table == b.Table && !a.Partial && !b.Partial && binlogenc.SameFlags(a, b) && logsAll(a) && logsAll(b)
}

// logsAll reports whether each image of the event has every column.
func logsAll(event *binlog.Rows) bool {
	columns := len(event.Table.Columns)
	for bitmap := range slices.Chunk(event.Present, (columns+7)/8) {
		for column := range columns {
			if bitmap[column/8]&(1<<(column%8)) == 0 {
				return false
			}
		}
	}
	return true
}
