package worker

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/schema"
)

// Rows of non-transactional tables, such as MyISAM, are written last in their batch, so that a retry of the other rows
// does not repeat them. They go through a second session: under GTIDs one transaction cannot write both kinds, and the
// batch's other rows must still commit together.
//
// Before such a table is written, it is recorded on the target as an open write. The batch's commit removes that
// record, so one that is found after a crash names a table that needs a repair.

// nonTxnLockWait bounds the seconds that the second session waits for a metadata lock while the first holds locks.
// Behind a pending ALTER TABLE, that can be a deadlock which the server cannot see.
const nonTxnLockWait = 10

// batch is the scheduler's batch, with its changes divided by whether their table is transactional. The
// non-transactional ones are never among the Ahead changes, since they are Irreversible.
type batch struct {
	*router.Batch
	transactional, nonTransactional []router.Change
	// rest are the transactional changes after the Ahead ones, put in writing order before the batch's turn.
	rest []router.Change
}

func splitBatch(b *router.Batch) *batch {
	if !slices.ContainsFunc(b.Changes, func(c router.Change) bool { return !c.Work.Route.Transactional }) {
		return &batch{Batch: b, transactional: b.Changes}
	}
	sorted := &batch{Batch: b}
	for _, c := range b.Changes {
		if c.Work.Route.Transactional {
			sorted.transactional = append(sorted.transactional, c)
		} else {
			sorted.nonTransactional = append(sorted.nonTransactional, c)
		}
	}
	return sorted
}

func (w *Worker) writeNonTransactional(ctx context.Context, changes []router.Change) error {
	if len(changes) == 0 {
		return nil
	}
	if w.nonTxn == nil {
		nonTxn, err := Open(ctx, w.config)
		if err != nil {
			return err
		}
		w.nonTxn = nonTxn
	}
	w.nonTxn.lockWait = 0
	if w.holdsLocks {
		w.nonTxn.lockWait = nonTxnLockWait
	}
	routes := routesOf(changes)
	if err := w.nonTxn.ConfirmDefinitions(ctx, routes...); err != nil {
		return errors.Join(err, w.nonTxn.conn.ExecAll(ctx, "ROLLBACK"))
	}
	if err := w.recordOpen(ctx, routes); err != nil {
		return err
	}
	// A MERGE table writes to other tables, so with one in the batch the changes must keep the log's order.
	if !slices.ContainsFunc(routes, (*router.Route).IsMerge) {
		changes = grouped(changes)
	}
	for run := range byRoute(changes) {
		if err := stopIfFull(run[0].Work.Route, w.nonTxn.write(ctx, run)); isRefusal(ctx, err) {
			return nonTransactionalError(run[0].Work, err)
		} else if err != nil {
			return err
		}
	}
	if err := w.nonTxn.conflicts.record(ctx, w.config.Store, w.nonTxn.conn); err != nil {
		return err
	}
	w.nonTxn.conflicts.committed(ctx, w.config.Logger)
	return w.nonTxn.conn.ExecAll(ctx, "COMMIT")
}

func (w *Worker) recordOpen(ctx context.Context, routes []*router.Route) error {
	var tables []schema.Name
	for _, r := range routes {
		if !slices.Contains(w.openWrites, r.Source.Name) {
			tables = append(tables, r.Source.Name)
		}
	}
	w.openWrites = append(w.openWrites, tables...)
	return w.config.Store.OpenWrites(ctx, tables)
}

// stopIfFull turns "table is full", which is otherwise retried, into a stop for a non-transactional table. Waiting
// gives a MEMORY table no room, and each try would need another repair.
func stopIfFull(r *router.Route, err error) error {
	if r.Transactional || db.Code(err) != mysql.ER_RECORD_FILE_FULL {
		return err
	}
	next := advice.SQL(advice.Target, "ALTER TABLE "+db.Ident(r.Target.Name.DB, r.Target.Name.Table)+" ENGINE=InnoDB")
	if strings.EqualFold(r.Target.Engine, "MEMORY") {
		next = advice.Words("raise the target's max_heap_table_size, and rebuild the table in a new session").Or(next)
	} else {
		next = advice.Words("free disk space on the target, or give the table a larger MAX_ROWS").Or(next)
	}
	return &errclass.Error{Class: errclass.NeedsPerson, Cause: "the target's table is full (MySQL error 1114)", Advice: next.Then(advice.Retry())}
}

// nonTransactionalError explains a failed write that began with first. The exact row cannot be searched for, since
// that would write other rows twice.
func nonTransactionalError(first router.Work, cause error) error {
	f := *Explain(first.Route, first.Rows.Op, cause)
	f.Subject, f.At = first.Route.Subject(binlog.NoPartition), "or after "+logPosition(first)
	f.Cause += "; the table cannot roll back, so some rows from this position on may be written and not recorded"
	if isDrift(cause) {
		f.Advice = advice.Retry()
	}
	f.Advice = f.Advice.Note("the job then first repairs the table from the live source")
	return &RowError{Transaction: first.Transaction.Number, Table: first.Route.Source.Name, Drift: isDrift(cause), NonTransactional: true, Stop: &f}
}
