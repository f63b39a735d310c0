package pipeline

import (
	"context"
	"log/slog"

	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/apply/scheduler"
	"github.com/partwise/partwise/internal/apply/txnsize"
	"github.com/partwise/partwise/internal/mysql/grouprepl"
	"github.com/partwise/partwise/internal/state/checkpoint"
	"github.com/partwise/partwise/schema"
)

// Dispatcher is a *dispatcher.Dispatcher, where each method is described.
type Dispatcher interface {
	Add(context.Context, ...router.Change) error
	Advance(ctx context.Context, to checkpoint.Point, memory int) error
	End(context.Context, checkpoint.End) error
	AllowCommit()
	Dispatch()
	FlushCheckpoint()
	Drain(context.Context) error
	DrainGroup(context.Context, scheduler.Group) error
	AwaitCheckpoint(context.Context) error
	SecureCheckpoint(context.Context) error
	SetMode(context.Context, scheduler.Mode) error
	RunBarrier(ctx context.Context, to checkpoint.Point, end *checkpoint.End, apply func(checkpoint.Progress) error) error
	ForgetDropped(find func(schema.Name) *schema.Table)
	Weight() int
}

// maxGathered is the weight at which gathered rows go to the dispatcher: a quarter of the largest batch.
const maxGathered = 2 << 20

// Queue is the last stage before the dispatcher. It gathers runs of small inserts
// into larger changes, and keeps each commit within a group's size limit.
type Queue struct {
	Dispatcher Dispatcher
	SizeLimit  *txnsize.Budget
	// MaySplit lets a transaction that exceeds the size limit be committed in parts.
	MaySplit bool
	// RateLimited keeps changes small, so that --max-rows-per-second can spread them.
	RateLimited bool
	Logger      *slog.Logger

	mode     scheduler.Mode
	gatherer router.Gatherer
	// gatheredIn is the transaction whose rows the gatherer holds.
	gatheredIn *Transaction
}

// Mode is the scheduler's mode for the open transaction.
func (q *Queue) Mode() scheduler.Mode { return q.mode }

func (q *Queue) setMode(ctx context.Context, mode scheduler.Mode) error {
	q.mode = mode
	return q.Dispatcher.SetMode(ctx, mode)
}

// Drain commits all that has been read, even if that ends inside a transaction.
func (q *Queue) Drain(ctx context.Context) error {
	if err := q.flush(ctx); err != nil {
		return err
	}
	return q.Dispatcher.Drain(ctx)
}

// Dispatch hands what has reached the dispatcher to free workers.
func (q *Queue) Dispatch() { q.Dispatcher.Dispatch() }

// DrainGroup waits until all that has been read for a group of tables is committed.
func (q *Queue) DrainGroup(ctx context.Context, group scheduler.Group) error {
	if err := q.flush(ctx); err != nil {
		return err
	}
	return q.Dispatcher.DrainGroup(ctx, group)
}

// gather holds an event back to join it with the next ones, and reports whether it has.
// It must see every row event, to know where a run of them ends.
func (q *Queue) gather(ctx context.Context, e *RowEvent, counter *router.Counter, to checkpoint.Point, allowed bool) (bool, error) {
	continues := q.gatherer.Continues(e.Route, e.Rows, &e.Transaction.Transaction)
	if !continues || !allowed || e.Route == nil || e.missing[0] != e.span || !q.SizeLimit.MayGather(e.Route, e.Rows) {
		return false, q.flush(ctx)
	}
	q.gatheredIn = e.Transaction
	weight := q.gatherer.Add(e.Rows, counter, to)
	if q.RateLimited || weight >= q.SizeLimit.GatherLimit(maxGathered) {
		return true, q.flush(ctx)
	}
	return true, nil
}

// flush hands the gathered rows over. It must come before anything later reaches the dispatcher.
func (q *Queue) flush(ctx context.Context) error {
	return q.add(ctx, q.gatheredIn, q.gatherer.Flush()...)
}

func (q *Queue) add(ctx context.Context, txn *Transaction, changes ...router.Change) error {
	if len(changes) == 0 {
		return nil
	}
	overLimit := q.SizeLimit.SetSizes(changes)
	if overLimit && q.mode == scheduler.Whole && q.MaySplit {
		if !txn.Split {
			q.Logger.Info("taking a transaction apart: it may exceed the target's "+grouprepl.LimitVariable, "at", txn.Begin.Position.String())
		}
		txn.Split = true
		q.Dispatcher.AllowCommit()
	}
	return q.Dispatcher.Add(ctx, changes...)
}
