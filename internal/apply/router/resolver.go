package router

import (
	"context"
	"errors"
	"fmt"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/scheduler"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/table/computed"
	"github.com/partwise/partwise/internal/table/ownership"
	"github.com/partwise/partwise/internal/table/share"
	"github.com/partwise/partwise/partition"
	"github.com/partwise/partwise/schema"
)

// ErrTargetChanged says that someone else changed a table on the target, so the
// changes in the queues were routed under assumptions that may not hold.
var ErrTargetChanged = errors.New("a table was changed on the target")

// Dictionary is the source's tables at the position being read.
type Dictionary interface {
	// Table returns nil for a table that it does not have.
	Table(schema.Name) *schema.Table
	// Destination returns the name of a table on the target, and whether the job replays it. The answer holds until
	// the next statement.
	Destination(ctx context.Context, name schema.Name) (to schema.Name, replayed bool, err error)
	// Reopened checks the layout of a table that has a new table id, which may be the only sign of unlogged DDL.
	Reopened(ctx context.Context, name schema.Name) error
	// Contradicted makes a table's layout unknown, because the log's partition ids disprove it.
	Contradicted(ctx context.Context, name schema.Name, reason string) error
	// CreateStatement returns the CREATE TABLE, on one line, that gives the target a source table as it is at this
	// position. It is "" if that is not known.
	CreateStatement(ctx context.Context, name schema.Name) string
}

// Config is what a Resolver consults.
type Config struct {
	Dictionary Dictionary
	// Cache is the *schema.Cache of the target's tables, and Target a connection for reading its foreign keys.
	Cache interface {
		Lookup(context.Context, schema.Name) (*schema.Table, error)
	}
	Target   schema.Querier
	Writers  *Writers
	Counters *Counters
	Rules    ownership.Rules
	// Share returns the job's share of a source table. It may be nil.
	Share func(schema.Name) *share.Share
	// Undescribed, unless nil, may refuse a route for rows whose columns the dictionary does not describe.
	Undescribed func(context.Context, *binlog.TableMap) error
	Lanes       interface {
		// DrainGroup waits until all changes that were read for a group of tables are committed.
		DrainGroup(context.Context, scheduler.Group) error
		// Dispatch hands what is queued to free workers.
		Dispatch()
	}
}

// Resolver finds the route of each row event. It is for one goroutine.
type Resolver struct {
	config Config
	tables map[schema.Name]*table
	// groups is loaded on first use after each statement, which may have changed foreign keys.
	groups *groups
	// barriers counts the statements that have run, from 1.
	barriers int
	// last is the previous event's table, and lastIn its transaction. Within a transaction it needs no second lookup.
	last   *table
	lastIn *Transaction
}

type table struct {
	name, target schema.Name
	replayed     bool
	// resolvedAt is the value of Resolver.barriers when target and replayed were looked up.
	resolvedAt int
	logged     *binlog.TableMap
	route      *Route
	// groups is the Resolver's when route was made. If that has changed, a statement has run since.
	groups *groups
	// indexed is the last definition that was found to be the route's with more plain indexes.
	indexed *schema.Table
}

// changedTo reports whether a definition of the target's table needs another route.
func (t *table) changedTo(now *schema.Table) bool {
	if now == t.route.Target || now == t.indexed {
		return false
	}
	if !t.route.onlyGainedIndexes(now) {
		return true
	}
	t.indexed = now
	return false
}

// NewResolver returns a resolver that has seen no table.
func NewResolver(config Config) *Resolver {
	return &Resolver{config: config, tables: map[schema.Name]*table{}, barriers: 1}
}

// AfterStatement drops what a statement may have made stale. Nothing may be queued.
func (r *Resolver) AfterStatement() {
	r.groups, r.last = nil, nil
	r.barriers++
	// Tables come and go; forgetting one costs only a check of its next table id.
	if len(r.tables) > maxTables {
		clear(r.tables)
	}
}

// AfterPlainStatement is AfterStatement for a statement that leaves the target's foreign keys as they are.
func (r *Resolver) AfterPlainStatement() {
	kept := r.groups
	r.AfterStatement()
	if kept != nil {
		r.groups = new(*kept) // another pointer, so that each table gets a new route
	}
}

const (
	maxTables = 1 << 16
	// dispatchEvery is the number of new tables after which the queued changes go to the workers.
	dispatchEvery = 64
)

// Resolve returns an event's route and its partition's counter, or nil if the job leaves the table out. It fails for
// an event that the Rules do not allow.
func (r *Resolver) Resolve(ctx context.Context, rows *binlog.Rows, in *Transaction) (*Route, *Counter, error) {
	t := r.last
	if t == nil || t.logged != rows.Table || r.lastIn != in {
		name := schema.Name{DB: rows.Table.DB, Table: rows.Table.Name}
		if r.tables[name] == nil {
			r.tables[name] = &table{name: name}
		}
		t = r.tables[name]
		if err := r.refresh(ctx, t, rows); err != nil {
			return nil, nil, err
		}
		r.last, r.lastIn = t, in
	}
	if !t.replayed {
		return nil, nil, nil
	}
	if counter := t.route.counters[rows.Partition]; counter != nil {
		return t.route, counter, t.route.checkRules(rows)
	}
	if reason := contradiction(t.route.Source, rows); reason != "" {
		if err := r.config.Dictionary.Contradicted(ctx, t.name, reason); err != nil {
			return nil, nil, err
		}
		if err := r.reroute(ctx, t, rows, t.route.Target); err != nil {
			return nil, nil, err
		}
	}
	counter := r.config.Counters.of(t.route.partition(rows.Partition))
	t.route.counters[rows.Partition] = counter
	return t.route, counter, t.route.checkRules(rows)
}

// refresh gives the table a new route if its table map has changed or a statement has run. It returns ErrTargetChanged
// if the target's definition has changed without one.
func (r *Resolver) refresh(ctx context.Context, t *table, rows *binlog.Rows) (err error) {
	if t.resolvedAt != r.barriers {
		if t.target, t.replayed, err = r.config.Dictionary.Destination(ctx, t.name); err != nil {
			return err
		}
		t.resolvedAt = r.barriers
	}
	if !t.replayed {
		t.logged = rows.Table
		return nil
	}
	if r.groups == nil {
		if r.groups, err = loadGroups(ctx, r.config.Target); err != nil {
			return err
		}
	}
	// A table's first lookup opens it on the target. Its rows should follow before the server closes it again.
	if t.route == nil && len(r.tables)%dispatchEvery == 0 {
		r.config.Lanes.Dispatch()
	}
	target, err := r.config.Cache.Lookup(ctx, t.target)
	switch {
	case errors.Is(err, schema.ErrNoTable):
		return &errclass.Error{
			Class: errclass.NeedsPerson, Subject: t.name.String(), Cause: fmt.Sprintf("the target has no table %s for these rows", t.target),
			Advice: createTable(t.name, t.target, r.config.Dictionary.CreateStatement(ctx, t.name)),
		}
	case err != nil:
		return fmt.Errorf("read %s on the target: %w", t.target, err)
	case t.groups == r.groups && t.changedTo(target):
		return fmt.Errorf("%w: %s", ErrTargetChanged, t.target)
	case t.groups == r.groups && t.logged == rows.Table:
		return nil
	}
	if t.logged != rows.Table && (rows.Partition != binlog.NoPartition || r.source(t.name).Layout != nil) {
		if err := r.config.Dictionary.Reopened(ctx, t.name); err != nil {
			return err
		}
	}
	return r.reroute(ctx, t, rows, target)
}

func (r *Resolver) source(name schema.Name) *schema.Table {
	if table := r.config.Dictionary.Table(name); table != nil {
		return table
	}
	return schema.UnknownTable(name)
}

func (r *Resolver) reroute(ctx context.Context, t *table, rows *binlog.Rows, target *schema.Table) error {
	route, err := r.newRoute(rows.Table, r.source(t.name), target)
	if err != nil {
		return err
	}
	route.group, route.hasForeignKeys = r.groups.of(target.Name)
	if err := r.followCascades(ctx, route); err != nil {
		return err
	}
	route.partitionLanes = rows.Partition != binlog.NoPartition && !route.hasForeignKeys && route.Transactional && independentPartitions(route.Source, target)
	old := t.route
	if old != nil && old.Source == route.Source && old.Target == target {
		route.layout = old.layout
	} else if !route.Source.LayoutUnknown && !target.LayoutUnknown {
		route.layout = partition.NewMap(route.Source.Layout, target.Layout)
	}
	definition := func() string { return r.config.Dictionary.CreateStatement(ctx, t.name) }
	if err := r.config.Writers.choose(ctx, route, definition); err != nil {
		return err
	}
	if route.Source.ColumnsUnknown && r.config.Undescribed != nil {
		if err := r.config.Undescribed(ctx, rows.Table); err != nil {
			return err
		}
	}
	r.groups.tie(route)
	if err := route.applyRules(r.config.Rules, rows.Partition != binlog.NoPartition); err != nil {
		return err
	}
	// DDL under sql_log_bin=0 renumbers partitions with no other sign than a new
	// table map, and one row's changes must not wait in two lanes.
	if t.groups == r.groups && (old.partitionLanes || route.partitionLanes || old.Source != route.Source) {
		if err := r.config.Lanes.DrainGroup(ctx, route.group); err != nil {
			return err
		}
	}
	t.logged, t.route, t.groups, t.indexed = rows.Table, route, r.groups, nil
	return nil
}

// followCascades adapts a route to the tables that its changes cascade to: it keeps their order, and takes the
// source's time zone if an index of such a table depends on that.
func (r *Resolver) followCascades(ctx context.Context, route *Route) error {
	for _, name := range r.groups.cascades(route.Target.Name) {
		route.ordered = true
		child, err := r.config.Cache.Lookup(ctx, name)
		if errors.Is(err, schema.ErrNoTable) || errclass.Denied(err) {
			continue
		} else if err != nil {
			return fmt.Errorf("read %s on the target: %w", name, err)
		}
		if computed.Of(child).ZonedIndex {
			route.cascadesToZoned, route.Expressions.Any, route.Expressions.Zoned = true, true, true
		}
	}
	return nil
}

// contradiction says how an event's partition id disproves the dictionary, if it does.
func contradiction(source *schema.Table, rows *binlog.Rows) string {
	const firstWithIDs = 80016
	switch {
	case source.LayoutUnknown:
	case rows.Partition != binlog.NoPartition && (source.Layout == nil || int(rows.Partition) >= source.Layout.Len()):
		return fmt.Sprintf("the log has rows in partition #%d, which the dictionary does not know", rows.Partition)
	case rows.Partition == binlog.NoPartition && source.Layout != nil && schema.ParseVersion(rows.Table.Format.ServerVersion) >= firstWithIDs:
		return "the log has rows without a partition"
	}
	return ""
}
