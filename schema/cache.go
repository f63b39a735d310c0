package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// DefaultLease is the lease of a cache whose configuration names none.
const DefaultLease = 10 * time.Second

var (
	// ErrLeaseTooShort says that reading a table took longer than the lease
	// several times in a row, so that no read of it was ever valid.
	ErrLeaseTooShort = errors.New("the schema lease is shorter than a read of the target's tables")
	// ErrCacheStopped says that a lookup needed the refresher after Run had returned.
	ErrCacheStopped = errors.New("the cache of the target's tables has stopped")
)

// Conn is a session that its user closes.
type Conn interface {
	Querier
	Close() error
}

// CacheConfig configures a Cache. Only Dial is required.
type CacheConfig struct {
	// Dial connects to the target.
	Dial func(context.Context) (Conn, error)
	// Lease bounds how long a change by someone else goes unnoticed. Zero means DefaultLease.
	Lease time.Duration
	// NoLease keeps every read valid until Invalidate or Fresh. It suits a
	// first import, during which nobody else changes the target.
	NoLease bool
	// Logger gets a debug line for each failed renewal, whose error may reach no lookup.
	Logger *slog.Logger
}

// Cache holds the definitions of a server's tables that have been looked up. Each is
// trusted for one lease, and then checked again. The lease locks nothing on the
// server: it only bounds how stale a definition can be.
//
// [Cache.Run] does the reading, and only in answer to lookups, so an idle cache
// costs nothing. The methods may be called from any goroutine.
type Cache struct {
	config CacheConfig
	reader targetReader
	clock  targetClock
	slots  sync.Map // Name to *slot
	wake   chan struct{}

	// mu guards the fields below and each slot's. Nobody waits while holding it.
	mu      sync.Mutex
	queue   []*slot
	stopped bool
	// expected are the tables given to Expect, in that order. firstLookups counts the tables that were asked for unread.
	expected     []*slot
	firstLookups int
	// epoch counts the invalidations that cover tables without a slot.
	epoch uint64
}

// A cachedTable is the immutable result of one read of a table.
type cachedTable struct {
	table *Table // nil if the target has no such table
	// version is read only by a renewal, since it costs more than a load of a table with few partitions.
	version version
	// issued is the target's time before any of this was read.
	issued time.Time
	// invalid marks an invalidated read. It is kept only so that an unchanged table keeps its pointer.
	invalid bool
}

// A slot is the place of one table in the cache.
type slot struct {
	name    Name
	current atomic.Pointer[cachedTable]
	// renewing is set by the one lookup that asks for the current lease to be renewed.
	renewing atomic.Bool

	// epoch counts invalidations. A read that began in an earlier epoch is dropped.
	epoch uint64
	// pending is the read that is queued or under way, if any.
	pending *request
	// created is the target's time at Created, unless an invalidation has followed.
	created time.Time
	// lastRequested is when a lookup last asked for a read or a renewal.
	lastRequested time.Time
}

// A request is how lookups wait for a read. Its fields are set before done is closed.
type request struct {
	done    chan struct{}
	err     error
	elapsed time.Duration
}

// NewCache returns an empty cache. It connects when a table is first looked up.
func NewCache(config CacheConfig) *Cache {
	if config.Lease <= 0 {
		config.Lease = DefaultLease
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	return &Cache{
		config: config,
		reader: targetReader{clock: readClock, versions: readVersions, triggered: readTriggered, table: loadTable},
		clock:  targetClock{start: time.Now()},
		wake:   make(chan struct{}, 1),
	}
}

// Lookup returns a table as it was at most one lease ago, and no earlier than
// the last Invalidate that covered it. The pointer stays the same while the
// definition does. A missing table is ErrNoTable.
//
// Without a valid lease Lookup waits for Run, and returns its error if the
// read fails.
func (c *Cache) Lookup(ctx context.Context, name Name) (*Table, error) {
	s := c.slot(name)
	if r := s.current.Load(); r != nil && !r.invalid {
		if age := c.age(r); age < c.config.Lease {
			if age > c.config.Lease/2 && !s.renewing.Load() {
				c.renew(s)
			}
			return r.result(name)
		}
	}
	return c.await(ctx, s)
}

// renew asks for a new lease in the background, unless another lookup already has.
func (c *Cache) renew(s *slot) {
	if asked := s.renewing.Swap(true); !asked {
		c.request(s)
	}
}

// Expect says that a table will be looked up after those expected before. It reads nothing: once many tables have
// been looked up, a lookup that has to wait takes the next expected ones along.
func (c *Cache) Expect(name Name) {
	if _, known := c.slots.Load(name); known {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.expected) < maxExpected {
		c.expected = append(c.expected, c.slot(name))
	}
}

// Fresh reads a table now. Like Lookup it needs Run.
func (c *Cache) Fresh(ctx context.Context, name Name) (*Table, error) {
	c.Invalidate(name)
	return c.Lookup(ctx, name)
}

// Invalidate makes every later Lookup of these tables see a read that began
// after this call.
func (c *Cache) Invalidate(names ...Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		c.slot(name).invalidate()
	}
}

// Created is Invalidate for a table that the caller has created just now, and that so has no trigger.
func (c *Cache) Created(name Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slot(name)
	s.invalidate()
	s.created = c.clock.now()
}

// InvalidateDatabase is Invalidate for every table of a database.
func (c *Cache) InvalidateDatabase(database string) {
	c.invalidateIf(func(name Name) bool { return name.DB == database })
}

// InvalidateAll is Invalidate for every table.
func (c *Cache) InvalidateAll() {
	c.invalidateIf(func(Name) bool { return true })
}

func (c *Cache) invalidateIf(match func(Name) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.epoch++
	for s := range c.allSlots {
		if match(s.name) {
			s.invalidate()
		}
	}
}

// unread reports that the table has been neither read nor invalidated. mu is held.
func (s *slot) unread() bool { return s.epoch == 0 && s.current.Load() == nil }

func (s *slot) invalidate() {
	s.epoch, s.created = s.epoch+1, time.Time{}
	if r := s.current.Load(); r != nil && !r.invalid {
		s.current.Store(&cachedTable{table: r.table, invalid: true})
	}
}

func (c *Cache) slot(name Name) *slot {
	s, ok := c.slots.Load(name)
	if !ok {
		s, _ = c.slots.LoadOrStore(name, &slot{name: name})
	}
	return s.(*slot)
}

func (c *Cache) allSlots(yield func(*slot) bool) {
	c.slots.Range(func(_, s any) bool { return yield(s.(*slot)) })
}

// age is how much of a lease has passed on the target's clock.
func (c *Cache) age(r *cachedTable) time.Duration {
	if c.config.NoLease {
		return 0
	}
	return c.clock.now().Sub(r.issued).Abs() // a clock that was set back ends leases too
}

// await waits until the slot holds a valid read.
func (c *Cache) await(ctx context.Context, s *slot) (*Table, error) {
	// One read that comes back expired may be a stall; several mean that the lease is too short.
	const maxExpired = 3
	for expired := 0; ; {
		req := c.request(s)
		select {
		case <-req.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if req.err != nil {
			return nil, req.err
		}
		r := s.current.Load()
		if r == nil || r.invalid {
			continue
		}
		if c.age(r) < c.config.Lease {
			return r.result(s.name)
		}
		expired++
		if expired == maxExpired {
			return nil, fmt.Errorf("%w: reading %s took %v and the lease is %v; lengthen the lease, or turn it off for a first import",
				ErrLeaseTooShort, s.name, req.elapsed.Round(time.Microsecond), c.config.Lease)
		}
	}
}

// request queues a read of the slot unless one is pending.
func (c *Cache) request(s *slot) *request {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.lastRequested = time.Now()
	if s.pending != nil {
		return s.pending
	}
	req := &request{done: make(chan struct{})}
	if c.stopped {
		req.err = ErrCacheStopped
		close(req.done)
		return req
	}
	s.pending = req
	c.queue = append(c.queue, s)
	if s.unread() {
		c.requestExpected()
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
	return req
}

// requestExpected queues expected tables behind an unread one. mu is held.
func (c *Cache) requestExpected() {
	c.firstLookups++
	for ; c.firstLookups > manyTables && len(c.expected) > 0 && len(c.queue) < expectedAtOnce; c.expected = c.expected[1:] {
		if s := c.expected[0]; s.pending == nil && s.unread() {
			s.pending = &request{done: make(chan struct{})}
			c.queue = append(c.queue, s)
		}
	}
}

func (r *cachedTable) result(name Name) (*Table, error) {
	if r.table == nil {
		return nil, fmt.Errorf("%s: %w", name, ErrNoTable)
	}
	return r.table, nil
}

// targetClock estimates the target's time without a query: the last time that it reported, plus
// the monotonic time since that query was sent. The estimate is never early, so leases never
// run long. This machine's wall clock plays no part.
type targetClock struct {
	start time.Time
	// atStart is the target's time at start, in Unix nanoseconds.
	atStart atomic.Int64
}

func (c *targetClock) now() time.Time {
	return time.Unix(0, c.atStart.Load()+int64(time.Since(c.start)))
}

func (c *targetClock) set(asked, answer time.Time) {
	c.atStart.Store(answer.UnixNano() - int64(asked.Sub(c.start)))
}
