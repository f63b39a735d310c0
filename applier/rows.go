package applier

import (
	"context"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/internal/route"
	"github.com/partwise/partwise/internal/schedule"
	"github.com/partwise/partwise/internal/state"
	"github.com/partwise/partwise/schema"
)

// addRows queues the rows of an event that no earlier run has committed.
func (r *reader) addRows(ctx context.Context, rows *binlog.Rows) error {
	to := r.feed.At()
	span := progress.Span{From: to.Seq - uint64(rows.Count), To: to.Seq}
	// Queued rows pin the buffers that they came in, with all else that those hold.
	read := max(int(r.feed.Bytes()-r.counted), len(rows.Images))
	r.counted = r.feed.Bytes()
	missing := progress.Set{span}
	if span.From < r.from.Horizon.Seq {
		missing = r.from.Done.Missing(span)
	}
	if r.files != nil && rows.Table.DB == state.Schema {
		if err := r.refuseStaleJobs(ctx, rows); err != nil {
			return r.at(rows.Position, err)
		}
	}
	r.writers.Origins.Note(r.feed.Session())
	pending, err := r.copier.Takes(ctx, rows)
	if err != nil {
		return err
	}
	var way *route.Route
	var tally *route.Tally
	if len(missing) > 0 && !r.in.leftOut && !pending {
		if way, tally, err = r.resolver.Resolve(ctx, rows, &r.in.Transaction); err != nil {
			return r.at(rows.Position, err)
		}
		if err := r.prepare(ctx, way); err != nil {
			return r.at(rows.Position, err)
		}
	}
	// A second try names the very event that fails, so it gathers nothing.
	if r.gatherer.Continues(way, rows, &r.in.Transaction) && way != nil && missing[0] == span && r.in.Number != r.suspect && r.budget.Gathers(way, rows) {
		if r.noteRows(way, to); r.gatherer.Add(rows, tally, to) < r.mostGathered {
			return nil
		}
		return r.flush(ctx)
	}
	if err := r.flush(ctx); err != nil {
		return err
	}
	if way == nil {
		return r.crew.Pass(ctx, to, read)
	}
	if err := r.noteNonTransactional(ctx, way); err != nil {
		return err
	}
	if err := r.keepOrder(ctx, way); err != nil {
		return err
	}
	r.noteRows(way, to)
	for _, part := range r.budget.Slices(way, rows, missing) {
		piece, digest := rows, to.Digest
		if part != span {
			piece, digest = rows.Slice(int(part.From-span.From), int(part.To-span.From)), r.feed.DigestWithin(rows, int(part.To-span.From))
		}
		change := way.Change(piece, &r.in.Transaction, tally)
		change.Rows, change.Digest = part, digest
		change.Memory += read - len(rows.Images)
		if err := r.add(ctx, change); err != nil {
			return err
		}
	}
	if missing[len(missing)-1].To != to.Seq {
		return r.crew.Pass(ctx, to, 0)
	}
	return nil
}

// prepare readies the open transaction's rows for their route, which is nil for rows that are left out.
func (r *reader) prepare(ctx context.Context, way *route.Route) error {
	if way == nil {
		return nil
	}
	if err := r.refuseUnfit(way); err != nil {
		return err
	}
	if way.Source.ColumnsUnknown {
		// The source's account may not see the table, so no other job knows of it yet.
		if err := r.guard.Rows(ctx, way.Source.Name, r.barrier.Dictionary()); err != nil {
			return err
		}
	}
	return r.writers.Prepare(ctx, way, &r.in.Transaction, r.feed.Session())
}

func (r *reader) noteRows(way *route.Route, to progress.Point) {
	if way.Source.Engine == "InnoDB" || way.Source.ColumnsUnknown && way.Transactional {
		r.in.guarded = to.Seq
	}
	// Rows that cannot roll back are there for good, so their transaction has to be finished.
	r.in.split = r.in.split || r.mode == schedule.Split || !way.Transactional
}

// flush queues the gathered rows. It comes before anything else reaches the crew.
func (r *reader) flush(ctx context.Context) error { return r.add(ctx, r.gatherer.Flush()...) }

func (r *reader) add(ctx context.Context, changes ...route.Change) error {
	r.weigh(changes)
	return r.crew.Add(ctx, changes...)
}

// keepOrder keeps the changes of a MERGE table, whose rows are those of other
// tables, from overtaking theirs or being overtaken. Only lanes could do that.
func (r *reader) keepOrder(ctx context.Context, way *route.Route) error {
	var merged schema.Name
	if way.Merges() {
		merged = way.Target.Name
	}
	if r.merged == merged || way.Transactional || r.mode != schedule.Split {
		return nil
	}
	r.merged = merged
	return r.crew.Drain(ctx)
}
