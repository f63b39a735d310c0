package schema

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"
)

const (
	// roundSize bounds the tables that are refreshed together, as one round, and so how long a lookup waits behind others.
	roundSize = 256
	// expectedAtOnce bounds a round of tables that are read before their lookups. It keeps them well within the
	// server's definition cache until they are written. maxExpected bounds the list of such tables.
	expectedAtOnce, maxExpected = 128, 1 << 16
	// leasesInUse is for how many leases after its last request a table counts as in use, and is renewed along with others.
	leasesInUse = 10
	// maxLoaders bounds the connections that load tables at once.
	maxLoaders = 4
	// roundTimeout ends a round on a connection that has gone silent.
	roundTimeout = 2 * time.Minute
)

// A task is the refresh of one table.
type task struct {
	slot  *slot
	epoch uint64
	old   *cachedTable // nil before the first read
	new   cachedTable
	err   error
	// created is the slot's. oneOfMany says that the table is unread, and that many have been looked up.
	created   time.Time
	oneOfMany bool
	// noTriggers says that the table's triggers need not be asked for.
	noTriggers bool
}

// renews reports that the task follows a read that nobody has invalidated.
func (t *task) renews() bool { return t.old != nil && !t.old.invalid }

// Run is the refresher: it serves lookups until ctx ends, then returns nil. A
// failed read fails the lookups that wait for it, not Run. Call it once.
func (c *Cache) Run(ctx context.Context) error {
	r := refresher{cache: c, conns: make([]Conn, maxLoaders)}
	defer r.closeAll()
	defer c.stop()
	for ctx.Err() == nil {
		if tasks, epoch := c.nextRound(); len(tasks) > 0 {
			r.round(ctx, tasks, epoch)
			continue
		}
		select {
		case <-c.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

func (c *Cache) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	for _, s := range c.queue {
		s.finish(ErrCacheStopped, 0)
	}
	c.queue = nil
}

func (s *slot) finish(err error, elapsed time.Duration) {
	s.pending.err, s.pending.elapsed = err, elapsed
	close(s.pending.done)
	s.pending = nil
}

// nextRound takes tables from the queue. A round that renews a lease also takes
// other tables in use whose renewal is due, so that thousands of tables cost a
// few version checks a lease and not one each.
func (c *Cache) nextRound() (tasks []*task, epoch uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	add := func(s *slot) {
		tasks = append(tasks, &task{slot: s, epoch: s.epoch, old: s.current.Load(), created: s.created, oneOfMany: s.unread() && c.firstLookups > manyTables})
	}
	n, renews := min(len(c.queue), roundSize), false
	for _, s := range c.queue[:n] {
		add(s)
		renews = renews || c.due(s)
	}
	c.queue = c.queue[n:]
	if !renews {
		return tasks, c.epoch
	}
	for s := range c.allSlots {
		if len(tasks) == roundSize {
			break
		}
		if s.pending == nil && c.due(s) && time.Since(s.lastRequested)/leasesInUse < c.config.Lease {
			s.pending = &request{done: make(chan struct{})}
			add(s)
		}
	}
	return tasks, c.epoch
}

// due reports whether more than half of the slot's lease has passed.
func (c *Cache) due(s *slot) bool {
	r := s.current.Load()
	return r != nil && !r.invalid && c.age(r) > c.config.Lease/2
}

// publish ends a round. A table that was invalidated meanwhile stays invalid,
// and its lookups ask again.
func (c *Cache) publish(tasks []*task, elapsed time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range tasks {
		if t.err == nil && t.epoch == t.slot.epoch {
			stored := t.new
			t.slot.current.Store(&stored)
			t.slot.renewing.Store(false)
		}
	}
	// Wake the lookups only after all tables are stored, or one could ask again for a table of this round.
	for _, t := range tasks {
		t.slot.finish(t.err, elapsed)
	}
}

// refresher is the private state of Run.
type refresher struct {
	cache *Cache
	// conns has a place for each loader, nil until it is needed. The first also checks versions.
	conns []Conn
	// triggers is nil until a task is oneOfMany.
	triggers *triggerList
}

// round compares versions, loads the tables that changed, and publishes both.
func (r *refresher) round(ctx context.Context, tasks []*task, epoch uint64) {
	ctx, cancel := context.WithTimeoutCause(ctx, roundTimeout, fmt.Errorf("no answer in %v: %w", roundTimeout, context.DeadlineExceeded))
	defer cancel()
	start := time.Now()
	err := r.withConn(ctx, 0, func(conn Conn) error { return r.checkVersions(ctx, conn, tasks, epoch) })
	if err == nil {
		r.loadChanged(ctx, tasks)
	} else {
		err = fmt.Errorf("check the target's table definitions: %w", err)
		r.cache.config.Logger.DebugContext(ctx, "schema lease not renewed", "error", err)
		for _, t := range tasks {
			t.err = err
		}
	}
	r.cache.publish(tasks, time.Since(start))
}

// checkVersions begins each task's lease, and reads the versions of the tables that are being renewed.
func (r *refresher) checkVersions(ctx context.Context, conn Conn, tasks []*task, epoch uint64) error {
	tasks, err := r.useTriggerList(ctx, conn, tasks, epoch)
	if err != nil || len(tasks) == 0 {
		return err
	}
	issued, err := r.readClock(ctx, conn)
	if err != nil {
		return err
	}
	var names []Name
	for _, t := range tasks {
		if t.renews() {
			names = append(names, t.slot.name)
		}
	}
	var versions map[Name]version
	if names != nil {
		versions, err = r.cache.reader.versions(ctx, conn, names)
	}
	for _, t := range tasks {
		t.new = cachedTable{version: versions[t.slot.name], issued: issued}
	}
	return err
}

func (r *refresher) readClock(ctx context.Context, conn Conn) (time.Time, error) {
	asked := time.Now()
	now, err := r.cache.reader.clock(ctx, conn)
	if err == nil {
		r.cache.clock.set(asked, now)
	}
	return now, err
}

// loadChanged loads, in parallel, the tables whose version moved. Since the
// version was read first, a change during the load shows in the next check.
func (r *refresher) loadChanged(ctx context.Context, tasks []*task) {
	changed := make(chan *task, len(tasks))
	for _, t := range tasks {
		if t.old != nil && t.old.version != noVersion && t.old.version == t.new.version {
			t.new.table = t.old.table
		} else {
			changed <- t
		}
	}
	close(changed)
	var loaders sync.WaitGroup
	for i := range min(len(r.conns), len(changed)) {
		loaders.Go(func() {
			if i > 0 && r.connect(ctx, i) != nil {
				return // the server may allow no more connections, and the first loader does the work
			}
			for t := range changed {
				if err := r.withConn(ctx, i, func(conn Conn) error { return r.load(ctx, conn, t) }); err != nil {
					t.err = fmt.Errorf("read %s on the target: %w", t.slot.name, err)
				}
			}
		})
	}
	loaders.Wait()
}

func (r *refresher) load(ctx context.Context, conn Conn, t *task) error {
	options := loadOptions{noTriggers: t.noTriggers}
	if t.renews() {
		options.known = t.old.table
	}
	table, err := r.cache.reader.table(ctx, conn, t.slot.name, options)
	if errors.Is(err, ErrNoTable) {
		t.new.version = noVersion // it may be missing only for a moment, as during a RENAME swap
		return nil
	}
	if err == nil && t.old != nil && reflect.DeepEqual(table, t.old.table) {
		table = t.old.table
	}
	t.new.table = table
	return err
}

// withConn runs a read on connection i. The server may have closed a connection that
// was idle, so a failure on one is retried once on a new connection.
func (r *refresher) withConn(ctx context.Context, i int, read func(Conn) error) error {
	for {
		reused := r.conns[i] != nil
		if err := r.connect(ctx, i); err != nil {
			return err
		}
		err := read(r.conns[i])
		if err == nil {
			return nil
		}
		_ = r.conns[i].Close() // the read's error is the one to report
		r.conns[i] = nil
		if !reused || ctx.Err() != nil {
			return err
		}
	}
}

func (r *refresher) connect(ctx context.Context, i int) error {
	if r.conns[i] != nil {
		return nil
	}
	conn, err := r.cache.config.Dial(ctx)
	if err == nil {
		r.conns[i] = &ownConn{Conn: conn}
	}
	return err
}

func (r *refresher) closeAll() {
	for _, conn := range r.conns {
		if conn != nil {
			_ = conn.Close() // nothing was written on it
		}
	}
}
