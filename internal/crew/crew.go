// Package crew runs workers around the scheduler: it is the scheduler's lock,
// clock and goroutines.
package crew

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/partwise/partwise/internal/meter"
	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/internal/route"
	"github.com/partwise/partwise/internal/schedule"
	"github.com/partwise/partwise/internal/tune"
	"github.com/partwise/partwise/internal/worker"
)

// Config sets a crew up.
type Config struct {
	From progress.Progress
	// Limits are the most that is allowed. The number of workers is tuned between LeastWorkers and theirs.
	Limits       schedule.Limits
	LeastWorkers int
	// RowsPerSecond, unless 0, limits the rate of writing until Hurry is closed.
	RowsPerSecond int
	Hurry         <-chan struct{}
	Worker        worker.Config
	// Meter may be nil.
	Meter *meter.Meter
	// OnCommit is told the furthest saved mark and how many rows a commit added.
	OnCommit func(saved progress.Mark, rows uint64)
}

// Crew takes changes from one goroutine, the reader. A worker's failure ends
// the errgroup, and with it every wait here.
type Crew struct {
	config Config
	// start runs a batch in the errgroup.
	start func(*route.Batch, time.Time)

	mu sync.Mutex
	// changed is broadcast after every acknowledgement.
	changed   sync.Cond
	scheduler *schedule.Scheduler[route.Work]
	seats     []seat
	tuner     *tune.Tuner
	nextSlot  time.Time
	saved     progress.Mark
	// queued counts the rows that were added and are not committed.
	queued meter.Counts
	// unannounced is the weight added since workers were last offered work.
	unannounced int
	// alone says that the scheduler counts a statement that is not yet committed.
	alone    bool
	lastDone time.Time
}

// seat is a worker's place. Its connection is opened for its first batch.
type seat struct {
	worker *worker.Worker
	busy   bool
	// written counts the rows of its last batch, and uncommitted those of its open transaction.
	written, uncommitted meter.Counts
}

// New returns a crew whose workers run in group, under its context.
func New(ctx context.Context, group *errgroup.Group, config Config) *Crew {
	config = config.under(ctx)
	config.Meter = cmp.Or(config.Meter, new(meter.Meter))
	c := &Crew{
		config: config, scheduler: schedule.New[route.Work](config.From, config.Limits),
		seats: make([]seat, config.Limits.Workers), saved: config.From.Mark,
		tuner: tune.New(config.LeastWorkers, config.Limits.Workers), queued: meter.Counts{},
	}
	c.scheduler.SetLimits(c.limits())
	c.changed.L = &c.mu
	c.start = func(b *route.Batch, slot time.Time) { group.Go(func() error { return c.run(ctx, b, slot) }) }
	return c
}

// Add queues changes all at once, and waits while the queues are full.
func (c *Crew) Add(ctx context.Context, changes ...route.Change) error {
	if len(changes) == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range changes {
		c.queued[changes[i].Work.Tally] += uint64(changes[i].Work.Rows.Count)
		c.scheduler.Add(&changes[i])
		c.unannounced += changes[i].Weight
	}
	if c.unannounced >= 4*c.config.Limits.MinBatch {
		c.dispatch()
	}
	return c.awaitRoom(ctx)
}

// Queued counts the rows that were added and are not committed.
func (c *Crew) Queued() meter.Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.queued)
}

// Pass moves over rows that need no writing.
func (c *Crew) Pass(ctx context.Context, to progress.Point, memory int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.Pass(to, memory)
	return c.awaitRoom(ctx)
}

// End notes a transaction boundary.
func (c *Crew) End(ctx context.Context, end schedule.End) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.End(end)
	return c.awaitRoom(ctx)
}

func (c *Crew) awaitRoom(ctx context.Context) error {
	if !c.scheduler.Full() {
		return nil
	}
	return c.await(ctx, func() bool { return !c.scheduler.Full() })
}

// Cut allows a commit here, inside a transaction.
func (c *Crew) Cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.Cut()
}

// Offer hands what is queued to free workers. The reader calls it before it waits.
func (c *Crew) Offer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dispatch()
}

// Save has the mark recorded, if it moved with no rows to carry it.
func (c *Crew) Save() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.Save()
	c.dispatch()
}

// Drain commits all that was added, even if that ends inside a transaction.
func (c *Crew) Drain(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.drain(ctx)
}

func (c *Crew) drain(ctx context.Context) error {
	c.scheduler.Cut()
	return c.await(ctx, c.scheduler.Empty)
}

// DrainGroup waits until a group's lanes are empty.
func (c *Crew) DrainGroup(ctx context.Context, group schedule.Group) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.await(ctx, func() bool { return !c.scheduler.Busy(group) })
}

// Settle waits until the last boundary is on the target. It leaves a transaction
// that is being kept whole uncommitted.
func (c *Crew) Settle(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.Save()
	return c.await(ctx, func() bool { return c.alone || c.scheduler.Settled() })
}

// SetMode drains, and changes the mode. Call it between transactions.
func (c *Crew) SetMode(ctx context.Context, mode schedule.Mode) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.drain(ctx); err != nil {
		return err
	}
	c.scheduler.SetMode(mode)
	return nil
}

// Alone drains, and has apply run the statement that ends at to and commit the
// given progress. end is the boundary that follows it at once, if one does.
// After an error the crew starts nothing more.
func (c *Crew) Alone(ctx context.Context, to progress.Point, end *schedule.End, apply func(progress.Progress) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.drain(ctx); err != nil {
		return err
	}
	after := c.scheduler.Alone(to, end)
	c.alone = true
	c.mu.Unlock()
	err := apply(after)
	c.mu.Lock()
	if err == nil {
		c.alone = false
		c.committed(0)
	}
	return err
}

// await offers work, then waits until done holds. The lock is held.
func (c *Crew) await(ctx context.Context, done func() bool) error {
	if c.dispatch(); done() {
		return nil
	}
	defer context.AfterFunc(ctx, c.wake)()
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.changed.Wait()
	}
	return nil
}

func (c *Crew) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed.Broadcast()
}
