package applier

import (
	"context"
	"encoding/json"
	"slices"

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
		if err := r.refuseUnfit(way); err != nil {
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
	if err := r.keepApart(ctx, way); err != nil {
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

func (r *reader) noteRows(way *route.Route, to progress.Point) {
	if way.Source.Engine == "InnoDB" || way.Source.ColumnsUnknown && way.Transactional {
		r.in.guarded = to.Seq
	}
	r.in.split = r.in.split || r.mode == schedule.Split || r.unguarded
}

// flush queues the gathered rows. It comes before anything else reaches the crew.
func (r *reader) flush(ctx context.Context) error { return r.add(ctx, r.gatherer.Flush()...) }

func (r *reader) add(ctx context.Context, changes ...route.Change) error {
	r.weigh(changes)
	err := r.crew.Add(ctx, changes...)
	if r.unguarded && len(changes) > 0 {
		r.crew.Cut()
	}
	return err
}

// keepApart gives tables that cannot roll back batches of their own. Then no
// retry of other rows writes them twice, and no GTID covers both kinds.
func (r *reader) keepApart(ctx context.Context, way *route.Route) error {
	if !way.Transactional {
		if err := r.noteUnguarded(ctx, way.Target.Name.String()); err != nil {
			return err
		}
	}
	// A MERGE table's rows are those of other tables, so neither's changes may overtake the other's.
	var merged schema.Name
	if way.Target.Engine == "MRG_MyISAM" {
		merged = way.Target.Name
	}
	if r.unguarded != way.Transactional && r.merged == merged {
		return nil
	}
	r.unguarded, r.merged = !way.Transactional, merged
	return r.crew.Drain(ctx)
}

// noteUnguarded records, before its first row, a table that exactly-once does not cover.
func (r *reader) noteUnguarded(ctx context.Context, table string) error {
	if r.noted[table] {
		return nil
	}
	r.noted[table] = true
	r.Logger.Warn("the target's table cannot roll back: a crash or a lost connection while it is written may repeat rows", "table", table)
	var tables []string
	note, err := r.store.Note(ctx, state.NoteNonTransactional)
	if err == nil && note != nil {
		err = json.Unmarshal(note, &tables)
	}
	if err != nil || slices.Contains(tables, table) {
		return err
	}
	if note, err = json.Marshal(append(tables, table)); err != nil {
		return err
	}
	return r.store.Update(ctx, nil, func(tx *state.Tx) error { tx.PutNote(state.NoteNonTransactional, note); return nil })
}
