package worker

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/apply/scheduler"
	"github.com/partwise/partwise/internal/apply/sqlwriter"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/table/binlogenc"
	"github.com/partwise/partwise/internal/table/computed"
	"github.com/partwise/partwise/schema"
)

// grouped sorts changes by their group of tables, keeping the order within each group. All workers then lock the
// groups in the same order, which avoids some deadlocks.
func grouped(changes []router.Change) []router.Change {
	if slices.IsSortedFunc(changes, func(a, b router.Change) int { return cmp.Compare(a.Group, b.Group) }) {
		return changes
	}
	next := map[scheduler.Group]int{}
	for i := range changes {
		next[changes[i].Group]++
	}
	start := 0
	for _, group := range slices.Sorted(maps.Keys(next)) {
		next[group], start = start, start+next[group]
	}
	sorted := make([]router.Change, len(changes))
	for i := range changes {
		group := changes[i].Group
		sorted[next[group]] = changes[i]
		next[group]++
	}
	return sorted
}

// byRoute yields the runs of consecutive changes that have one route.
func byRoute(changes []router.Change) iter.Seq[[]router.Change] {
	return func(yield func([]router.Change) bool) {
		for len(changes) > 0 {
			n := 1
			for n < len(changes) && changes[n].Work.Route == changes[0].Work.Route {
				n++
			}
			if !yield(changes[:n]) {
				return
			}
			changes = changes[n:]
		}
	}
}

// writeTable hands changes of one route to its writer.
func (w *Worker) writeTable(ctx context.Context, changes []router.Change) error {
	r := changes[0].Work.Route
	if !r.Transactional && (r.Compared || w.config.SourceWins || w.repairs(r)) {
		// A failed write cannot be rolled back and bisected, so each row is written and checked alone.
		for work := range singleRows(changes) {
			if err := w.writeRow(ctx, work); err != nil {
				return err
			}
		}
		return nil
	}
	events := make([]*binlog.Rows, len(changes))
	for i := range changes {
		events[i] = changes[i].Work.Rows
	}
	if err := w.guardEvents(ctx, r, events); err != nil {
		return err
	}
	// An expression whose result is not stored, such as a CHECK, can only refuse a row. The retry of that row then
	// uses the source's session settings.
	if x := &r.Expressions; !r.Compared && (!x.Any || !x.Persisted && !x.Zoned && r.Transactional) {
		return w.writeEvents(ctx, r, events, changes[len(changes)-1].Work.Transaction.Time, nil)
	}
	for from, to := 0, 0; from < len(changes); from = to {
		for to < len(changes) && sameOrigin(changes[from].Work, changes[to].Work) {
			to++
		}
		if err := w.writeCompared(ctx, r, events[from:to], changes[to-1].Work.Transaction); err != nil {
			return err
		}
	}
	return nil
}

func sameOrigin(a, b router.Work) bool {
	return !a.Route.Expressions.Any || a.Route.Origin(a.Transaction) == a.Route.Origin(b.Transaction)
}

// singleRows yields each row of the changes as an event of its own.
func singleRows(changes []router.Change) iter.Seq[router.Work] {
	return func(yield func(router.Work) bool) {
		for i := range changes {
			work := changes[i].Work
			for work.Rows = range binlogenc.SingleRows(work.Rows) {
				if !yield(work) {
					return
				}
			}
		}
	}
}

// writeRow writes one row. Under --on-drift source-wins or a repair, it overwrites any drift that it meets.
func (w *Worker) writeRow(ctx context.Context, work router.Work) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	if err := w.guardEvents(ctx, work.Route, []*binlog.Rows{work.Rows}); err != nil {
		return err
	}
	cause := w.flushAfter(ctx, w.writeCompared(ctx, work.Route, []*binlog.Rows{work.Rows}, work.Transaction))
	if isRowChanged(cause) {
		cause = w.missingOrChanged(ctx, work)
	}
	repairs := w.repairs(work.Route)
	if !w.config.SourceWins && !repairs || !isRowMissing(cause) && !errclass.Duplicate(cause) && !isRowChanged(cause) {
		return cause
	}
	finder, err := work.Route.Finder()
	if err != nil {
		return cause
	}
	if work.Rows.Op != binlog.Delete {
		if err := w.guardRows(ctx, work.Route, w.exposedShare(work.Route), [][]binlog.Cell{overlay(binlogenc.FirstRow(work.Rows))}); err != nil {
			return err
		}
	}
	o := overwrite{Worker: w, work: work, finder: finder}
	if err := o.run(ctx, cause); err != nil {
		return err
	}
	if repairs {
		w.conflicts.addRepair(&o, cause)
	}
	if w.config.SourceWins {
		w.conflicts.add(work, cause, len(o.evicted))
	}
	return nil
}

func (w *Worker) repairs(r *router.Route) bool {
	return w.config.Repairs != nil && w.config.Repairs(r.Source.Name)
}

// Write applies copied rows of one route inside the open transaction, with no checkpoint and no conflict resolution.
// It returns router.ErrTargetChanged, or an error to pass to Explain.
func (w *Worker) Write(ctx context.Context, r *router.Route, events []*binlog.Rows) error {
	if err := w.ConfirmDefinitions(ctx, r); err != nil {
		return err
	}
	return stopIfFull(r, w.flushAfter(ctx, w.writeComputed(ctx, r, events, &router.Transaction{Time: time.Now()})))
}

// writeEvents hands events to their writer, splitting those that exceed max_allowed_packet. session is the
// connection's current settings, or nil for those of sqlwriter.SetUp.
func (w *Worker) writeEvents(ctx context.Context, r *router.Route, events []*binlog.Rows, when time.Time, session *computed.Session) error {
	if r.TakesSQL(events, session) {
		return w.writeSQL(ctx, r, events, session)
	}
	for len(events) > 0 {
		n := slices.IndexFunc(events, func(e *binlog.Rows) bool { return r.Binlog.PacketFor(e) > w.config.MaxPacket })
		if n < 0 {
			return w.binlogWriter.Write(ctx, r.Binlog, events, when)
		}
		if err := w.binlogWriter.Write(ctx, r.Binlog, events[:n], when); err != nil {
			return err
		}
		large := events[n]
		events = events[n+1:]
		if large.Count > 1 {
			events = append(binlogenc.Halves(large), events...)
		} else if err := w.writeLarge(ctx, r, large, session); err != nil {
			return err
		}
	}
	return nil
}

func (w *Worker) writeSQL(ctx context.Context, r *router.Route, events []*binlog.Rows, session *computed.Session) error {
	// The binlog writer may have buffered the parents of these rows.
	if err := w.flush(ctx); err != nil {
		return err
	}
	plan, err := r.SQL()
	if err != nil {
		return err
	}
	if session != nil {
		plan = plan.In(*session)
	}
	return plan.Write(ctx, w.conn, events)
}

// writeLarge writes a row whose base64 would not fit in a packet. The sql writer sends long values in pieces, so it
// can write whatever the target's columns can hold.
func (w *Worker) writeLarge(ctx context.Context, r *router.Route, row *binlog.Rows, session *computed.Session) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	// Nothing else looks for new triggers on a table that has the binlog writer.
	now, err := schema.LoadTable(ctx, w.conn, r.Target.Name)
	if err != nil {
		return err
	}
	if _, err := r.SQL(); err == nil && len(now.Triggers) == 0 {
		return w.writeSQL(ctx, r, []*binlog.Rows{row}, session)
	}
	return &errclass.Error{
		Class: errclass.NeedsPerson, Cause: fmt.Sprintf("a row of %d bytes does not fit in the target's max_allowed_packet of %d", len(row.Images), w.config.MaxPacket),
		Advice: raisePacket((r.Binlog.PacketFor(row)>>20 + 1) << 20),
	}
}

// writeCompared writes events of one route. If the route needs it (--two-way), it first makes sure that the target's
// rows equal the before images, since both writers find a row by its key alone.
func (w *Worker) writeCompared(ctx context.Context, r *router.Route, events []*binlog.Rows, in *router.Transaction) error {
	if !r.Compared || !slices.ContainsFunc(events, binlogenc.NotInsert) {
		return w.writeComputed(ctx, r, events, in)
	}
	finder, err := r.Finder()
	if err != nil {
		return err
	}
	for len(events) > 0 {
		n, expected := expectedRows(finder, events)
		if err := w.flush(ctx); err != nil {
			return err
		}
		if err := finder.Compare(ctx, w.conn, expected); err != nil {
			return err
		}
		if err := w.writeComputed(ctx, r, events[:n], in); err != nil {
			return err
		}
		events = events[n:]
	}
	return nil
}

// expectedRows returns the rows that the target must have before the first n events: their before images, except those
// that the events themselves produce. The events after n must be checked once those are written.
//
// If a row changes in a way that its images do not show, as through a cascade, this expects too much. The batch then
// fails and its rows are compared one by one, which is exact.
func expectedRows(finder *sqlwriter.Finder, events []*binlog.Rows) (n int, expected []binlog.Image) {
	produced, opaque := map[string]bool{}, false
	for i, event := range events {
		if opaque && event.Op != binlog.Insert {
			return i, expected
		}
		size := (len(event.Table.Columns) + 7) / 8
		opaque = opaque || event.Partial || !finder.HasAllColumns(event.Present[len(event.Present)-size:])
		for row := range event.All() {
			if before := row.Before.Bytes(); event.Op != binlog.Insert && !produced[string(before)] {
				expected = append(expected, row.Before)
			}
			if !opaque {
				produced[string(row.After.Bytes())] = true
			}
		}
	}
	return len(events), expected
}

// missingOrChanged tells why no row equals a before image: sqlwriter.ErrRowDiffers if one has its key, else
// ErrRowMissing.
func (w *Worker) missingOrChanged(ctx context.Context, work router.Work) error {
	finder, err := work.Route.Finder()
	if err != nil {
		return err
	}
	before, _ := binlogenc.FirstRow(work.Rows)
	if key := finder.Key(before); key != nil {
		holder, err := finder.FindDuplicate(ctx, w.conn, key, nil, nil)
		if err != nil {
			return err
		}
		if holder != nil {
			return sqlwriter.ErrRowDiffers
		}
	}
	return sqlwriter.ErrRowMissing
}
