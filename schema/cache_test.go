package schema

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// leaseWorld stands behind the cache's catalog, so that leases can be tested under a fake clock.
type leaseWorld struct {
	Querier
	mu            sync.Mutex
	versions      map[Name]version
	skew          time.Duration // of the target's clock
	checkTakes    time.Duration
	loadTakes     time.Duration
	failure       error
	checks, loads int
}

func (w *leaseWorld) Close() error { return nil }

func (w *leaseWorld) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *leaseWorld) alter(name Name) { w.with(func() { w.versions[name]++ }) }

func (w *leaseWorld) catalog() targetReader {
	return targetReader{
		clock: func(context.Context, Querier) (now time.Time, err error) {
			w.with(func() { now, err = time.Now().Add(w.skew), w.failure })
			return now, err
		},
		versions: func(_ context.Context, _ Querier, names []Name) (map[Name]version, error) {
			found := map[Name]version{}
			w.with(func() {
				w.checks++
				for _, name := range names {
					found[name] = w.versions[name]
				}
			})
			time.Sleep(w.checkTakes)
			return found, nil
		},
		triggered: func(context.Context, Querier) (map[Name]bool, error) { return nil, nil },
		table: func(_ context.Context, _ Querier, name Name, _ loadOptions) (*Table, error) {
			var v version
			w.with(func() { w.loads++; v = w.versions[name] })
			time.Sleep(w.loadTakes)
			if v == noVersion {
				return nil, ErrNoTable
			}
			return &Table{Name: name, Definition: strconv.Itoa(int(v))}, nil
		},
	}
}

var leased = Name{DB: "d", Table: "t"}

func leaseTest(t *testing.T, config CacheConfig, test func(*testing.T, *Cache, *leaseWorld)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &leaseWorld{versions: map[Name]version{leased: 1}, skew: -37 * time.Hour}
		config.Dial = func(context.Context) (Conn, error) { return w, nil }
		c := NewCache(config)
		c.reader = w.catalog()
		go func() { _ = c.Run(t.Context()) }()
		test(t, c, w)
	})
}

func wantDefinition(t *testing.T, c *Cache, name Name, want string) *Table {
	t.Helper()
	table, err := c.Lookup(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	if table.Definition != want {
		t.Fatalf("definition %s, want %s", table.Definition, want)
	}
	return table
}

func TestLeaseBoundsStaleness(t *testing.T) {
	leaseTest(t, CacheConfig{}, func(t *testing.T, c *Cache, w *leaseWorld) {
		wantDefinition(t, c, leased, "1")
		w.alter(leased)
		time.Sleep(DefaultLease / 2)
		wantDefinition(t, c, leased, "1")
		time.Sleep(DefaultLease / 2)
		wantDefinition(t, c, leased, "2")
	})
}

func TestLeaseIsRenewedWithoutWaitingOrLoading(t *testing.T) {
	leaseTest(t, CacheConfig{}, func(t *testing.T, c *Cache, w *leaseWorld) {
		w.checkTakes = time.Second
		first := wantDefinition(t, c, leased, "1")
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			before := time.Now()
			if wantDefinition(t, c, leased, "1") != first || time.Since(before) != 0 {
				t.Fatal("a lookup waited or gave another pointer")
			}
		}
		time.Sleep(time.Minute)
		checks := w.checks
		time.Sleep(24 * time.Hour)
		// The first renewal has no version to compare with.
		if w.loads != 2 || checks > 14 || w.checks != checks {
			t.Errorf("%d loads, %d checks while busy, %d while idle", w.loads, checks, w.checks-checks)
		}
		if n := testing.AllocsPerRun(100, func() { _, _ = c.Lookup(t.Context(), leased) }); n != 0 {
			t.Errorf("a valid lookup allocates %v times", n)
		}
	})
}

func TestLeaseRunsOnTheTargetsClock(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		leaseTest(t, CacheConfig{}, func(t *testing.T, c *Cache, w *leaseWorld) {
			wantDefinition(t, c, leased, "1")
			other := Name{DB: "d", Table: "other"}
			w.alter(other)
			w.alter(leased)
			w.with(func() { w.skew += step })
			wantDefinition(t, c, other, "1")
			wantDefinition(t, c, leased, "2")
		})
	}
}

func TestLeaseInvalidateDropsAReadInFlight(t *testing.T) {
	for _, invalidate := range []func(*Cache){
		func(c *Cache) { c.Invalidate(leased) },
		func(c *Cache) { c.InvalidateDatabase(leased.DB) },
		(*Cache).InvalidateAll,
	} {
		leaseTest(t, CacheConfig{}, func(t *testing.T, c *Cache, w *leaseWorld) {
			w.loadTakes = time.Second
			go func() { _, _ = c.Lookup(t.Context(), leased) }()
			synctest.Wait()
			w.alter(leased)
			invalidate(c)
			second := wantDefinition(t, c, leased, "2")
			if fresh, err := c.Fresh(t.Context(), leased); fresh != second || w.loads != 3 {
				t.Errorf("Fresh gave %p, %v after %d loads; want %p after 3", fresh, err, w.loads, second)
			}
		})
	}
}

func TestLeaseManyTablesShareChecks(t *testing.T) {
	leaseTest(t, CacheConfig{}, func(t *testing.T, c *Cache, w *leaseWorld) {
		const tables = 2000
		name := func(i int) Name { return Name{DB: "d", Table: strconv.Itoa(i)} }
		w.loadTakes = time.Millisecond
		start := time.Now()
		var lookups sync.WaitGroup
		for i := range tables {
			w.alter(name(i))
			lookups.Go(func() { _, _ = c.Lookup(t.Context(), name(i)) })
		}
		lookups.Wait()
		if took := time.Since(start); took > tables*w.loadTakes*2/3 {
			t.Errorf("loads took %v, so they did not run in parallel", took)
		}
		if w.checks != 0 || w.loads != tables {
			t.Errorf("the first reads took %d checks and %d loads", w.checks, w.loads)
		}
		time.Sleep(DefaultLease)
		for i := range tables {
			wantDefinition(t, c, name(i), "1")
		}
		synctest.Wait()
		w.checks, w.loads = 0, 0
		w.alter(name(7))
		time.Sleep(DefaultLease)
		for i := range tables {
			wantDefinition(t, c, name(i), map[bool]string{false: "1", true: "2"}[i == 7])
		}
		if w.checks > tables/roundSize+1 || w.loads != 1 {
			t.Errorf("%d checks and %d loads", w.checks, w.loads)
		}
	})
}

func TestExpectedTablesAreReadInRoundsOnceManyWereLookedUp(t *testing.T) {
	leaseTest(t, CacheConfig{}, func(t *testing.T, c *Cache, w *leaseWorld) {
		const tables = 1000
		w.loadTakes = time.Millisecond
		name := func(i int) Name { return Name{DB: "d", Table: strconv.Itoa(i)} }
		for i := range tables {
			w.alter(name(i))
			c.Expect(name(i))
		}
		waits := 0
		for i := range tables {
			before := time.Now()
			wantDefinition(t, c, name(i), "1")
			if time.Since(before) > 0 {
				waits++
			}
			if ahead := w.loads - i - 1; ahead >= expectedAtOnce || i < manyTables && ahead > 0 {
				t.Fatalf("%d tables are read at lookup %d", w.loads, i+1)
			}
		}
		if most := manyTables + tables/expectedAtOnce + 1; waits > most || w.loads != tables {
			t.Errorf("%d lookups have waited, want at most %d; %d loads", waits, most, w.loads)
		}
	})
}

func TestLeaseShorterThanARead(t *testing.T) {
	leaseTest(t, CacheConfig{Lease: time.Second}, func(t *testing.T, c *Cache, w *leaseWorld) {
		w.checkTakes, w.loadTakes = 2*time.Second, 2*time.Second
		if _, err := c.Lookup(t.Context(), leased); !errors.Is(err, ErrLeaseTooShort) {
			t.Errorf("got %v", err)
		}
	})
	leaseTest(t, CacheConfig{Lease: time.Second}, func(t *testing.T, c *Cache, w *leaseWorld) {
		w.loadTakes = 2 * time.Second // a quick check after it proves the load current
		wantDefinition(t, c, leased, "1")
	})
}

func TestLeaseOff(t *testing.T) {
	leaseTest(t, CacheConfig{NoLease: true}, func(t *testing.T, c *Cache, w *leaseWorld) {
		wantDefinition(t, c, leased, "1")
		w.alter(leased)
		time.Sleep(time.Hour)
		wantDefinition(t, c, leased, "1")
		c.Invalidate(leased)
		wantDefinition(t, c, leased, "2")
	})
}

func TestLeaseErrorsReachTheLookup(t *testing.T) {
	leaseTest(t, CacheConfig{}, func(t *testing.T, c *Cache, w *leaseWorld) {
		wantDefinition(t, c, leased, "1")
		down := errors.New("down")
		w.with(func() { w.failure = down })
		time.Sleep(DefaultLease * 3 / 4)
		wantDefinition(t, c, leased, "1")
		time.Sleep(DefaultLease / 4)
		if _, err := c.Lookup(t.Context(), leased); !errors.Is(err, down) {
			t.Errorf("got %v", err)
		}
		w.with(func() { w.failure = nil })
		wantDefinition(t, c, leased, "1")
		if _, err := c.Lookup(t.Context(), Name{DB: "d", Table: "absent"}); !errors.Is(err, ErrNoTable) {
			t.Errorf("got %v", err)
		}
	})
}

func TestLeaseLookupAfterRun(t *testing.T) {
	c := NewCache(CacheConfig{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Lookup(ctx, leased); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if err := c.Run(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Lookup(t.Context(), leased); !errors.Is(err, ErrCacheStopped) {
		t.Errorf("got %v", err)
	}
}
