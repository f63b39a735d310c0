package replay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/ddl/bootstrap"
	"github.com/partwise/partwise/internal/ddl/unlogged"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/state/checkpoint"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/schema"
)

// Partition DDL under sql_log_bin=0 makes the dictionary's layout wrong, so layouts are checked against the live
// source. Rows replay under any layout, so a check on their behalf may be put off. The one before a partition
// statement may not.
var (
	// checkTimeout is how long rows wait for a check. Tests prolong it.
	checkTimeout = 3 * time.Second
	// checkPause is how long rows get no further check after one that failed or timed out.
	checkPause = 30 * time.Second
)

// layoutChecks is what this run has verified of the source's layouts.
type layoutChecks struct {
	tables      map[schema.Name]layoutCheck
	pausedUntil time.Time
}

type layoutCheck struct {
	// seen means that rows have come under an id since the table's last logged DDL.
	seen bool
	// through is a transaction in server's log up to which the logged DDL explains the table's layout.
	through bootstrap.Transaction
	server  string
}

// statementRan keeps only what still holds for the table that now has each name.
func (c *layoutChecks) statementRan(s *schema.Statement) {
	if s.Kind == schema.Unknown || s.Kind == schema.DropDatabase {
		clear(c.tables)
	}
	for _, o := range s.Objects {
		if t, ok := c.tables[o.Name]; ok && s.Kind == schema.AlterTable && len(s.Renames) == 0 {
			t.seen = false
			c.tables[o.Name] = t
		} else {
			delete(c.tables, o.Name)
		}
	}
}

// Reopened checks the dictionary against the live source when a table's rows
// come under an id not seen before, which is all that unlogged DDL leaves in the
// log. at is the start of the rows' transaction. Afterwards Table may give
// another layout, for this table and for others. Trouble with the source is no error.
func (b *Barrier) Reopened(ctx context.Context, name schema.Name, at checkpoint.Watermark) error {
	if err := b.applyDeferred(ctx, at.Next.String(), func(l deferredEntry) bool { return unlogged.Passed(at, l.After) }); err != nil {
		return err
	}
	t, c := b.Table(name), b.checks.tables[name]
	b.checks.tables[name] = layoutCheck{seen: true, through: c.through, server: c.server}
	explained := c.through != bootstrap.Transaction{} && !unlogged.Passed(at, c.through)
	if b.live == nil || t == nil || explained || b.awaitsDeferred(t) || time.Now().Before(b.checks.pausedUntil) {
		return nil
	}
	budget, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	f, err := b.compareLayout(budget, t, t, at)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		b.checks.pausedUntil = time.Now().Add(checkPause)
		b.config.OnWait("")
		b.config.Logger.Info("could not compare a layout with the source's; that is done before its next partition statement", "table", name, "error", err)
		return nil
	case f.Explained:
		return nil
	}
	// Without an earlier id, the rows may as well be older than the change.
	return b.recordMismatch(ctx, t, f, f.NoLaterChange && c.seen, at.Next.String())
}

// awaitsDeferred reports that the live source has nothing to add before the table's deferred entry falls due.
func (b *Barrier) awaitsDeferred(t *schema.Table) bool {
	l, ok := b.deferred[tableObject(t.Name)]
	return l.Supplied || ok && !l.Unlogged && t.LayoutUnknown
}

// compareLayout compares a table as of a watermark with the live source. The log is read only if the live layout
// is not the one expected.
func (b *Barrier) compareLayout(ctx context.Context, t, expected *schema.Table, at checkpoint.Watermark) (unlogged.Comparison, error) {
	same, err := b.live.HasLayout(ctx, t.Name, expected)
	if err != nil || same {
		return unlogged.Comparison{Explained: true}, err
	}
	f, err := b.live.Compare(ctx, t, at)
	if err == nil && f.Explained {
		b.checks.tables[t.Name] = layoutCheck{seen: b.checks.tables[t.Name].seen, through: f.Through, server: f.Server}
	}
	return f, err
}

// confirmLayout checks the dictionary before a partition statement, which may
// follow unlogged DDL with no row between them.
func (r *statementRun) confirmLayout(ctx context.Context) error {
	before, after := r.before(), r.after()
	if r.live == nil || before == nil || before.LayoutUnknown || r.awaitsDeferred(before) {
		return nil
	}
	if c := r.checks.tables[before.Name]; c.server == r.watermark.Server && c.through.Position.Compare(r.logged.Position) > 0 {
		return nil
	}
	atWatermark := before
	if r.passed {
		atWatermark = after
	}
	f, err := r.compareLayout(ctx, atWatermark, after, r.watermark)
	switch {
	case errclass.Denied(err):
		r.config.Logger.Warn("cannot compare a layout with the source's, so unlogged partition DDL would go unnoticed", "table", before.Name, "error", err)
		return nil
	case err != nil:
		return fmt.Errorf("compare the layout of %s with the source's: %w", before.Name, err)
	case f.Explained:
		return nil
	}
	if err := r.recordMismatch(ctx, before, f, false, r.at); err != nil {
		return err
	}
	return r.plan(ctx)
}

// recordMismatch handles a live layout that the logged DDL does not lead to. It takes that layout over if it is
// known to be valid here (holdsNow), and otherwise makes the layout unknown until it is.
func (b *Barrier) recordMismatch(ctx context.Context, t *schema.Table, f unlogged.Comparison, holdsNow bool, at string) error {
	e := newEdit()
	if f.Live != nil && f.Stable {
		live := *f.Live
		live.Definition = ""
		entry := schema.Entry{Table: &live}
		e.deferred[entry.Object()] = deferredEntry{After: f.Through, Entry: entry, Server: f.Server, Unlogged: true, Early: f.ThroughRows}
	}
	why := "the source's layout is not what its log leads to, as after partition DDL under sql_log_bin=0"
	switch {
	case holdsNow && f.Live != nil:
		e.changes = append(e.changes, tableChange(t, withLayoutOf(filledIn(t, f.Live), f.Live)))
		if t.LayoutUnknown {
			why = "the layout is known again from the live source"
		}
		b.config.Logger.Warn(why+"; following it", "table", t.Name, "at", at, "layout", f.Live.Layout.Summary())
	case !t.LayoutUnknown:
		e.changes = append(e.changes, tableChange(t, withoutLayout(t, f.Live)))
		b.config.Logger.Warn(why+"; the layout is unknown here", "table", t.Name, "at", at)
	}
	return b.commitEdit(ctx, e, at, why)
}

// withoutLayout makes a layout unknown, and its partitioning columns too unless the live table has the same.
func withoutLayout(t, live *schema.Table) *schema.Table {
	unknown := t.WithUnknownLayout()
	if live == nil || !slices.Equal(unknown.PartitionColumns, live.Layout.Columns()) {
		unknown.PartitionColumns = nil
	}
	return unknown
}

// Contradicted marks a table's layout unknown, because rows have disproved it.
func (b *Barrier) Contradicted(ctx context.Context, name schema.Name, reason string) error {
	t := b.Table(name)
	if t == nil || t.LayoutUnknown && t.PartitionColumns == nil {
		return nil
	}
	b.config.Logger.Warn("rows contradict the source's layout as it was known; the layout is unknown here", "table", name, "reason", reason)
	b.checks.tables[name] = layoutCheck{seen: true}
	return b.commitEdit(ctx, newEdit(tableChange(t, withoutLayout(t, nil))), "", reason)
}

// dueBefore picks the deferred entries that are valid just before the statement. A watermark that has passed the
// statement cannot tell its transaction from earlier ones.
func (r *statementRun) dueBefore(l deferredEntry) bool {
	return unlogged.Passed(r.watermark, l.After) && (!r.passed || l.Early || r.previous.File != "" && l.precedes(r.watermark.Server, r.previous))
}

// dueAfter picks the deferred entries that are valid just after the statement.
func (r *statementRun) dueAfter(l deferredEntry) bool {
	return unlogged.Passed(r.watermark, l.After) || l.precedes(r.watermark.Server, r.logged.Position)
}

// precedes reports that l's transaction starts before a position in a server's log.
func (l deferredEntry) precedes(server string, p binlog.Position) bool {
	return l.Server == server && l.After.Position.Compare(p) < 0
}

// applyDeferred moves the deferred entries that are due into the dictionary.
func (b *Barrier) applyDeferred(ctx context.Context, at string, due func(deferredEntry) bool) error {
	return b.commitEdit(ctx, b.deferredEdit(due), at, whyDeferred)
}

// applyDeferredAfter does the same once the statement is recorded, with no commit of its own if the record has none.
func (r *statementRun) applyDeferredAfter(ctx context.Context) error {
	return r.storeEdit(r.deferredEdit(r.dueAfter), r.at, whyDeferred, func(fill func(*jobstore.Tx) error) error { return r.task.Amend(ctx, fill) })
}

const whyDeferred = "taken from the live source, whose log has no further DDL for it"

func (b *Barrier) deferredEdit(due func(deferredEntry) bool) *stateEdit {
	e := newEdit()
	for o, l := range b.deferred {
		if !due(l) {
			continue
		}
		e.deferred[o] = deferredEntry{}
		old := b.dictionary.Get(o)
		if entry := l.mergedInto(old); entry != old {
			e.changes = append(e.changes, schema.Change{Object: o, Old: old, New: entry})
		}
	}
	return e
}

// mergedInto returns the dictionary's entry as it is once l is valid.
func (l deferredEntry) mergedInto(old schema.Entry) schema.Entry {
	live := l.Entry.Table
	switch {
	case old.IsZero() && !l.Unlogged:
		return l.Entry
	case live == nil || old.Table == nil:
		return old
	}
	t := filledIn(old.Table, live)
	if l.Unlogged && !unlogged.SameLayout(t, live) {
		t = withLayoutOf(t, live)
	}
	if !l.Unlogged && !slices.Equal(t.Triggers, live.Triggers) {
		u := *t
		u.Triggers, t = live.Triggers, &u
	}
	return schema.Entry{Table: t}
}
