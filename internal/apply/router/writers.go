package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/binlogwriter"
	"github.com/partwise/partwise/internal/apply/sqlwriter"
	"github.com/partwise/partwise/internal/apply/writeset"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/table/compat"
	"github.com/partwise/partwise/internal/table/computed"
	"github.com/partwise/partwise/schema"
)

// Writers chooses each table's writer. It holds what was found on connecting to the target, so a reconnect needs a new
// one. The zero value allows the binlog writer and logs nothing. Goroutines may share it.
type Writers struct {
	// MaxPacket is the target's max_allowed_packet.
	MaxPacket int
	// Origins must be set before the first route is made.
	Origins *computed.Origins

	// binlogOnly means that --writer binlog was given.
	binlogOnly bool
	// refusal says why no table can have the binlog writer; it is nil if they can.
	refusal *errclass.Error
	logger  *slog.Logger

	mu sync.Mutex
	// reasons holds why a table has the sql writer, or "" for the binlog writer.
	reasons map[schema.Name]string
}

// NewWriters asks the target what it allows. choice is the value of --writer: "auto", "binlog" or "sql".
func NewWriters(ctx context.Context, target *db.Conn, choice string, logger *slog.Logger) (*Writers, error) {
	packet, err := sqlwriter.MaxPacket(ctx, target)
	if err != nil {
		return nil, err
	}
	w := &Writers{MaxPacket: packet, binlogOnly: choice == "binlog", logger: logger}
	if choice == "sql" {
		w.refusal = &errclass.Error{Cause: "--writer sql was given", Advice: advice.Run("--writer", "auto")}
		return w, nil
	}
	err = binlogwriter.Check(ctx, target)
	if refusal, refused := errors.AsType[*errclass.Error](err); refused && !w.binlogOnly {
		w.refusal = refusal
		return w, nil
	}
	return w, err
}

// BinlogRequired reports whether --writer binlog was given, so that no table can have the sql writer.
func (w *Writers) BinlogRequired() bool { return w.binlogOnly }

// BinlogAllowed reports whether any table can have the binlog writer.
func (w *Writers) BinlogAllowed() bool { return w.refusal == nil }

// UsesSQL predicts, without a table map, whether a table's rows go through the sql writer. source is the dictionary's
// table, or nil.
func (w *Writers) UsesSQL(ctx context.Context, source *schema.Table, name schema.Name, cache *schema.Cache) (bool, error) {
	switch {
	case !w.BinlogAllowed():
		return true, nil
	case w.binlogOnly:
		return false, nil
	case source == nil || source.ColumnsUnknown:
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.reasons[name] != "", nil
	}
	target, err := cache.Lookup(ctx, name)
	if errors.Is(err, schema.ErrNoTable) {
		return false, nil
	}
	if err != nil || len(target.Columns) < len(source.Columns) {
		return err == nil, err
	}
	return !slices.EqualFunc(source.Columns, target.Columns[:len(source.Columns)], func(a, b schema.Column) bool {
		return strings.EqualFold(a.Name, b.Name) && compat.Describe(&a) == compat.Describe(&b)
	}), nil
}

// CopyRoute returns a route for copied rows, which carry no partition id and bypass the scheduler. Its writer keeps
// their order, and uses the source's global time zone and sql_mode.
func (w *Writers) CopyRoute(ctx context.Context, logged *binlog.TableMap, source, target *schema.Table) (*Route, error) {
	r := newRoute(logged, source, target)
	r.copying = true
	if err := w.choose(ctx, r, func() string { return "" }); err != nil {
		return nil, err
	}
	if r.Binlog != nil {
		r.Binlog = binlogwriter.NewTable(logged, target, nil)
	}
	if r.Expressions.Any || r.Expressions.Subtracts {
		origin, err := w.Origins.Default(ctx, r.Expressions.Zoned)
		if err != nil {
			return nil, r.withSubject(err)
		}
		r.copied = &origin
		r.noteOrigin(origin)
	}
	return r, nil
}

// choose picks a route's writer and prepares it, or refuses the table. definition is Dictionary.CreateStatement for it.
func (w *Writers) choose(ctx context.Context, r *Route, definition func() string) (err error) {
	subject := r.Source.Name.String()
	if r.Target.ColumnsUnknown {
		return &errclass.Error{Class: errclass.NeedsPerson, Subject: subject, Cause: "partwise cannot read the definition of the target's table",
			Advice: advice.LeaveOut(subject).Note("please report the table's SHOW CREATE TABLE as a fault of partwise")}
	}
	if err := RefuseDiscarding(r.Source, r.Target); err != nil {
		return err
	}
	if _, err := compat.Columns(r.Logged, r.Source); errors.Is(err, compat.ErrStaleDictionary) {
		// Columns changed under sql_log_bin=0. The log's own description has to do, as it does for a native replica.
		r.Source = &schema.Table{Name: r.Source.Name, ColumnsUnknown: true, Layout: r.Source.Layout, LayoutUnknown: r.Source.LayoutUnknown}
		r.partitionLanes = false
	}
	reason := ""
	if !w.BinlogAllowed() {
		reason = w.refusal.Cause
	} else if mismatch := compat.Positional(r.Logged, r.Source, r.Target); mismatch != nil && w.binlogOnly {
		return &errclass.Error{Class: errclass.NeedsPerson, Subject: subject, Cause: "the binlog writer cannot write the target's table", Err: mismatch,
			Advice: advice.Run("--writer", "auto").Or(sameColumns)}
	} else if mismatch != nil {
		reason = mismatch.Error()
	}
	if r.Positions, err = compat.Positions(r.Logged, r.Source, r.Target); err != nil {
		return r.unwritable(err, definition())
	}
	r.keys, r.SQL = writeset.New(r.Logged, r.Positions, r.Target), r.plan()
	r.Finder = sync.OnceValues(func() (*sqlwriter.Finder, error) { return sqlwriter.NewFinder(r.Logged, r.Source, r.Target) })
	if reason == "" {
		keys := r.keys
		if r.serial() {
			keys = nil
		}
		r.Binlog = binlogwriter.NewTable(r.Logged, r.Target, keys)
	} else if len(r.Target.Triggers) > 0 {
		return refuseTriggers(r.Target, reason, w.toBinlogWriter())
	} else if _, err := r.SQL(); err != nil {
		return r.unwritable(err, definition())
	}
	r.noteLocalTimeDefaults()
	r.chooseLookup()
	w.report(ctx, r.Target.Name, reason)
	return nil
}

// toBinlogWriter is the way to the binlog writer for a table that has the sql writer.
func (w *Writers) toBinlogWriter() advice.Advice {
	if w.BinlogAllowed() {
		return sameColumns
	}
	return w.refusal.Advice.Except("sql")
}

// RefuseTriggers refuses a table with triggers, which the sql writer would fire
// although their effects are in the log. reason says why that writer is needed.
func RefuseTriggers(target *schema.Table, reason string) error {
	if len(target.Triggers) == 0 {
		return nil
	}
	return refuseTriggers(target, reason, advice.Words("remove that need, so that the binlog writer takes the table, which fires no trigger"))
}

func refuseTriggers(target *schema.Table, reason string, toBinlogWriter advice.Advice) error {
	return &errclass.Error{
		Class: errclass.Precondition, Subject: target.Name.String(),
		Cause: fmt.Sprintf("the target's table has triggers (%s), which the sql writer would fire a second time; that writer is needed because %s",
			strings.Join(target.Triggers, ", "), reason),
		Advice: toBinlogWriter.Or(dropTriggers(target)),
	}
}

// report logs a table's writer when it is first chosen and when it changes.
func (w *Writers) report(ctx context.Context, table schema.Name, reason string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last, seen := w.reasons[table]; seen && last == reason {
		return
	}
	if w.reasons == nil {
		w.reasons = map[schema.Name]string{}
	}
	w.reasons[table] = reason
	writer := "sql"
	if reason == "" {
		writer, reason = "binlog", "the target accepts BINLOG and has the source's columns"
	}
	if w.logger != nil {
		w.logger.InfoContext(ctx, "writer chosen", "table", table.String(), "writer", writer, "why", reason)
	}
}

// RefuseDiscarding refuses a target table whose engine accepts rows and stores none, unless
// the source server does not store that table's rows either. An unknown source table is taken to store them.
func RefuseDiscarding(source, target *schema.Table) error {
	if !discardsRows(target) || discardsRows(source) || strings.EqualFold(source.Engine, "FEDERATED") {
		return nil
	}
	return &errclass.Error{
		Class: errclass.NeedsPerson, Subject: source.Name.String(),
		Cause:  fmt.Sprintf("the target's table is %s, which would discard the rows that the source keeps", target.Engine),
		Advice: alter(target, "ENGINE="+cmp.Or(source.Engine, "InnoDB")).Then(advice.Repair(), advice.Retry()).Or(advice.LeaveOut(source.Name.String())),
	}
}

func discardsRows(t *schema.Table) bool {
	return strings.EqualFold(t.Engine, "BLACKHOLE") || strings.EqualFold(t.Engine, "EXAMPLE")
}
