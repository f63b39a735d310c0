package worker

import (
	"slices"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/apply/scheduler"
)

// No change passes a cascade in byTable, so frequent ones would cut a batch into many short statements. A delete that
// cascades only to its table's children is therefore moved behind the changes that can neither be reached by it nor
// need a row that it reaches: inserts that do not refer to its rows, and updates of tables that are no one's child.
//
// The log does not show the children's own keys. An insert that reuses one now fails as a duplicate, and so the batch is
// written again with its cascades in their places.

// cascadesLast returns grouped changes in that order.
func cascadesLast(changes []router.Change) []router.Change {
	if !slices.ContainsFunc(changes, func(c router.Change) bool { return c.Work.Rows.Op == binlog.Delete && c.Work.Route.HasForeignKeys() }) {
		return changes
	}
	var (
		sorted = make([]router.Change, 0, len(changes))
		// waiting are the cascades that are being moved, and held their keys.
		waiting     []router.Change
		held        = map[uint64]bool{}
		keys, marks []uint64
	)
	isHeld := func(key uint64) bool { return held[key] }
	passes := func(c *router.Change) (ok bool) {
		if !isBeyondCascades(c) {
			return false
		}
		if keys, ok = c.Work.Keys(keys[:0]); ok {
			marks, keys, ok = c.Work.Ties(marks[:0], keys)
		}
		return ok && !slices.ContainsFunc(keys, isHeld)
	}
	for i := range changes {
		c := &changes[i]
		var cascades bool
		keys, cascades = c.Work.Cascade(keys[:0])
		if len(waiting) > 0 && (c.Group != waiting[0].Group || !cascades && !passes(c)) {
			sorted, waiting = append(sorted, waiting...), waiting[:0]
			clear(held)
		}
		if !cascades {
			sorted = append(sorted, *c)
			continue
		}
		waiting = append(waiting, *c)
		for _, key := range keys {
			held[key] = true
		}
	}
	return append(sorted, waiting...)
}

// isBeyondCascades reports that a change finds no row that a cascade may have changed, and that the target checks its keys.
func isBeyondCascades(c *router.Change) bool {
	rows := c.Work.Rows
	return (c.Kind == scheduler.Keyed || c.Kind == scheduler.Insert) && rows.Flags&binlog.FlagNoUniqueChecks == 0 &&
		(rows.Op == binlog.Insert || rows.Op == binlog.Update && len(c.Work.Route.Target.ForeignKeys) == 0)
}
