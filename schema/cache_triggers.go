package schema

import (
	"context"
	"sync"
	"time"
)

// manyTables is how many tables a cache is asked for before it lists those that have triggers, and reads expected ones.
const manyTables = 16

// A triggerList names the tables that had triggers at one time. Asking for a table's triggers costs the server more
// than its definition does, and few tables have any.
type triggerList struct {
	// tables holds the names in lower case.
	tables map[Name]bool
	// issued is the target's time just before the list was read, and epoch the cache's then.
	issued time.Time
	epoch  uint64
}

// rulesOut reports that a table had no trigger. Only for ASCII is it certain how a server folds a name.
func (l *triggerList) rulesOut(name Name) bool {
	return isASCII(name.DB+name.Table) && !l.tables[name.Lower()]
}

func readTriggered(ctx context.Context, q Querier) (map[Name]bool, error) {
	rows, err := q.Query(ctx, "SELECT DISTINCT CAST(EVENT_OBJECT_SCHEMA AS BINARY), CAST(EVENT_OBJECT_TABLE AS BINARY) FROM information_schema.TRIGGERS")
	tables := map[Name]bool{}
	for _, row := range rows {
		tables[Name{row[0].String, row[1].String}.Lower()] = true
	}
	return tables, err
}

// useTriggerList lets the list serve those tables that have been neither read nor invalidated, and returns the other
// tasks. Such a table's lease begins when the list was read. A table that has just been created needs no list, and its
// lease begins then. epoch is the cache's when the tasks were taken.
func (r *refresher) useTriggerList(ctx context.Context, conn Conn, tasks []*task, epoch uint64) (others []*task, _ error) {
	renew := sync.OnceValue(func() error { return r.renewTriggerList(ctx, conn, epoch) })
	for _, t := range tasks {
		if !t.renews() && r.cache.isRecent(t.created) {
			t.new.issued, t.noTriggers = t.created, true
			continue
		}
		if !t.oneOfMany {
			others = append(others, t)
			continue
		}
		if err := renew(); err != nil {
			return nil, err
		}
		t.new.issued, t.noTriggers = r.triggers.issued, r.triggers.rulesOut(t.slot.name)
	}
	return others, nil
}

// isRecent reports whether a lease that began at a time has three quarters left.
func (c *Cache) isRecent(at time.Time) bool { return c.clock.now().Sub(at).Abs() < c.config.Lease/4 }

// renewTriggerList reads the list unless it is recent.
func (r *refresher) renewTriggerList(ctx context.Context, conn Conn, epoch uint64) error {
	c := r.cache
	if l := r.triggers; l != nil && l.epoch == epoch && c.isRecent(l.issued) {
		return nil
	}
	issued, err := r.readClock(ctx, conn)
	if err != nil {
		return err
	}
	tables, err := c.reader.triggered(ctx, conn)
	if err == nil {
		r.triggers = &triggerList{tables, issued, epoch}
	}
	return err
}
