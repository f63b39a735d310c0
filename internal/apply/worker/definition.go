package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/schema"
)

// maxJoined is below the server's limit of 61 tables in a join.
const maxJoined = 50

// maxShown bounds the definitions that are read in one round trip, each of which may list 8,192 partitions.
const maxShown = 32

// ConfirmDefinitions makes sure that the routes' tables still have the definitions that the routes were made for, and
// holds their metadata locks until the open transaction ends. Otherwise it returns router.ErrTargetChanged.
//
// That mostly takes one statement, however many tables there are. DDL drops a table from the server's definition
// cache, so the next use of the table adds to the global counter Opened_table_definitions. While that stands still, no
// definition needs to be read.
func (w *Worker) ConfirmDefinitions(ctx context.Context, routes ...*router.Route) error {
	if len(routes) == 0 {
		return nil
	}
	opened, err := w.lockDefinitions(ctx, routes)
	if isRefusal(ctx, err) {
		return w.explainLock(ctx, routes, err)
	} else if err != nil {
		return err
	}
	unconfirmed := slices.DeleteFunc(slices.Clone(routes), func(r *router.Route) bool { return r.Confirmed.At(opened) })
	return w.compareDefinitions(ctx, unconfirmed, opened)
}

// lockDefinitions takes the metadata locks that writing the tables takes, opens
// them, and then reads Opened_table_definitions.
func (w *Worker) lockDefinitions(ctx context.Context, routes []*router.Route) (opened uint64, err error) {
	var query strings.Builder
	query.WriteString("SELECT ")
	var hints []string
	if w.lockWait > 0 {
		hints = append(hints, fmt.Sprintf("SET_VAR(lock_wait_timeout = %d)", w.lockWait))
	}
	// The sql_mode of the session that opens a table decides whether its expressions subtract as signed.
	if slices.ContainsFunc(routes, (*router.Route).SubtractsSigned) {
		hints = append(hints, "SET_VAR(sql_mode = 'NO_UNSIGNED_SUBTRACTION')")
	}
	if hints != nil {
		query.WriteString("/*+ " + strings.Join(hints, " ") + " */ ")
	}
	query.WriteString("VARIABLE_VALUE")
	for joined := range slices.Chunk(routes, maxJoined) {
		separator := ", (SELECT 1 FROM "
		for i, r := range joined {
			query.WriteString(separator + db.Ident(r.Target.Name.DB, r.Target.Name.Table) + " t" + strconv.Itoa(i))
			separator = ","
		}
		query.WriteString(" WHERE FALSE FOR UPDATE)")
	}
	query.WriteString(" FROM performance_schema.global_status WHERE VARIABLE_NAME = 'Opened_table_definitions'")
	value, err := w.conn.QueryValue(ctx, query.String())
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(value, 10, 64)
}

// explainLock finds out why tables cannot be locked: one is gone, has another engine, or is not granted.
func (w *Worker) explainLock(ctx context.Context, routes []*router.Route, cause error) error {
	if code := db.Code(cause); code == mysql.ER_NO_SUCH_TABLE || code == mysql.ER_BAD_DB_ERROR {
		return fmt.Errorf("%w: %w", router.ErrTargetChanged, cause)
	}
	if err := w.compareDefinitions(ctx, routes, 0); errors.Is(err, router.ErrTargetChanged) || errclass.Transient(err) {
		return err
	}
	for _, r := range routes {
		if _, err := w.lockDefinitions(ctx, []*router.Route{r}); errclass.Denied(err) {
			f := Explain(r, 0, err)
			f.Subject = r.Source.Name.String()
			return f
		}
	}
	return &errclass.Error{
		Class: errclass.NeedsPerson, Cause: "the target cannot open a table for writing", Err: cause,
		Advice: advice.Words("repair or restore on the target the table that this error names").Then(advice.Retry()),
	}
}

// compareDefinitions reads the tables' definitions, and marks those that still fit their routes as confirmed at
// opened, a value of Opened_table_definitions.
func (w *Worker) compareDefinitions(ctx context.Context, routes []*router.Route, opened uint64) error {
	for len(routes) > 0 {
		texts, triggered, err := w.readDefinitions(ctx, routes[:min(len(routes), maxShown)])
		if err != nil {
			return err
		}
		for i, text := range texts {
			r := routes[i]
			if !r.Confirmed.Knows(text) || triggered[folded(r.Target.Name)] && len(r.Target.Triggers) == 0 {
				if err := w.compareParsed(ctx, r); err != nil {
					return err
				}
			}
			r.Confirmed.Set(text, opened)
		}
		routes = routes[len(texts):]
	}
	return nil
}

// readDefinitions asks in one round trip which of the routes would now fire triggers, by their tables' folded names, and
// for the SHOW CREATE TABLE of each. The texts end with "" at the first table that the target refuses to show.
func (w *Worker) readDefinitions(ctx context.Context, routes []*router.Route) (texts []string, triggered map[schema.Name]bool, _ error) {
	tables := map[string][]string{}
	for _, r := range routes {
		if r.WouldFireTriggers() {
			tables[r.Target.Name.DB] = append(tables[r.Target.Name.DB], db.Text(r.Target.Name.Table))
		}
	}
	databases := slices.Collect(maps.Keys(tables))
	var queries []string
	for _, database := range databases {
		queries = append(queries, "SELECT EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = "+
			db.Text(database)+" AND EVENT_OBJECT_TABLE IN ("+strings.Join(tables[database], ",")+")")
	}
	for _, r := range routes {
		queries = append(queries, "SHOW CREATE TABLE "+db.Ident(r.Target.Name.DB, r.Target.Name.Table))
	}
	answers, err := w.conn.RunMultiple(ctx, strings.Join(queries, ";"))
	if err != nil && (!isRefusal(ctx, err) || len(answers) < len(databases)) {
		return nil, nil, err
	}
	triggered = map[schema.Name]bool{}
	for i, database := range databases {
		for _, row := range answers[i].Rows {
			triggered[folded(schema.Name{DB: database, Table: row[0].String})] = true
		}
	}
	for _, answer := range answers[len(databases):] {
		texts = append(texts, answer.Rows[0][1].String)
	}
	if err != nil {
		texts = append(texts, "")
	}
	return texts, triggered, nil
}

// compareParsed decides whether a table whose SHOW CREATE TABLE has changed still fits its route. A new plain index or
// comment does no harm.
func (w *Worker) compareParsed(ctx context.Context, r *router.Route) error {
	now, err := schema.LoadTable(ctx, w.conn, r.Target.Name)
	if errors.Is(err, schema.ErrNoTable) || err == nil && !r.Fits(now) {
		return fmt.Errorf("%w: %s", router.ErrTargetChanged, r.Target.Name)
	}
	return err
}

// folded lowers a table's name, which the target may spell in another case. Confusing two tables costs only a needless
// comparison.
func folded(name schema.Name) schema.Name {
	return schema.Name{DB: name.DB, Table: strings.ToLower(name.Table)}
}

// routesOf lists the routes of some changes, each once.
func routesOf(changes []router.Change) (routes []*router.Route) {
	seen := map[*router.Route]bool{}
	for i := range changes {
		if r := changes[i].Work.Route; (i == 0 || r != changes[i-1].Work.Route) && !seen[r] {
			seen[r], routes = true, append(routes, r)
		}
	}
	return routes
}
