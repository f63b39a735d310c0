package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/apply/sqlwriter"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/source/sequencer"
	"github.com/partwise/partwise/internal/table/binlogenc"
	"github.com/partwise/partwise/schema"
)

// RowError is a row that the target refused. Nothing of its batch is committed, except rows of non-transactional
// tables.
type RowError struct {
	// Transaction is the number of the source's transaction that holds the row.
	Transaction uint64
	// Table is the source's name for the row's table.
	Table schema.Name
	// Drift means that the target's rows differ from the source's, which a repair can correct.
	Drift bool
	// NonTransactional means that the row's table cannot roll back, so the row must not be tried again.
	NonTransactional bool
	Stop             *errclass.Error
}

func (e *RowError) Error() string { return e.Stop.Error() }
func (e *RowError) Unwrap() error { return e.Stop }

// diagnose finds the row that made a batch fail, by rolling back and writing the batch again in halves. It returns
// nil, with the batch written, if every half goes through or each failing row is overwritten.
func (w *Worker) diagnose(ctx context.Context, b *batch) error {
	undo := "ROLLBACK"
	if b.Continues {
		undo = "ROLLBACK TO batch"
	}
	b.Ahead, w.hasDiagnosed = 0, true
	if err := w.conn.ExecAll(ctx, undo); err != nil {
		return err
	}
	// A rollback gives up the locks on the definitions.
	if err := w.ConfirmDefinitions(ctx, routesOf(b.transactional)...); err != nil {
		return err
	}
	return (&bisector{Worker: w}).bisect(ctx, b.transactional)
}

// fewRows is the number of rows below which writing them one by one is quicker than halving again.
const fewRows = 16

// bisector writes changes that failed together.
type bisector struct {
	*Worker
	// inDrift means that the last few rows had a conflict. The next probably do too, so they are not tried together.
	inDrift bool
}

func (h *bisector) bisect(ctx context.Context, changes []router.Change) error {
	rows := 0
	for i := range changes {
		rows += changes[i].Work.Rows.Count
	}
	if rows <= fewRows {
		return h.oneByOne(ctx, changes)
	}
	if len(changes) == 1 {
		halves := binlogenc.Halves(changes[0].Work.Rows)
		changes = []router.Change{changes[0], changes[0]}
		changes[0].Work.Rows, changes[1].Work.Rows = halves[0], halves[1]
	}
	if err := h.tryHalf(ctx, changes[:len(changes)/2]); err != nil {
		return err
	}
	return h.tryHalf(ctx, changes[len(changes)/2:])
}

func (h *bisector) tryHalf(ctx context.Context, changes []router.Change) error {
	if h.inDrift {
		return h.bisect(ctx, changes)
	}
	if err := h.conn.ExecAll(ctx, "SAVEPOINT half"); err != nil {
		return err
	}
	if err := h.write(ctx, h.inWritingOrder(changes)); !isRefusal(ctx, err) {
		return err
	}
	if err := h.conn.ExecAll(ctx, "ROLLBACK TO half"); err != nil {
		return err
	}
	return h.bisect(ctx, changes)
}

func (h *bisector) oneByOne(ctx context.Context, changes []router.Change) error {
	before := h.conflicts.total
	for work := range singleRows(changes) {
		if err := h.writeRow(ctx, work); isRefusal(ctx, err) {
			return h.rowError(ctx, work, err)
		} else if err != nil {
			return err
		}
	}
	h.inDrift = h.conflicts.total > before
	return nil
}

func logPosition(work router.Work) string {
	return sequencer.FormatPosition(work.Transaction.GTID, work.Rows.Position)
}

func (w *Worker) rowError(ctx context.Context, work router.Work, cause error) error {
	r, rows := work.Route, work.Rows
	if db.Code(cause) == mysql.ER_UNKNOWN_ERROR {
		// A BINLOG statement reports a missing privilege as an unknown error.
		if err := w.probePrivilege(ctx, r, rows.Op); errclass.Denied(err) {
			cause = err
		}
	}
	f := Explain(r, rows.Op, cause)
	partition := rows.Partition
	if rows.Op == binlog.Update && (isRowMissing(cause) || isRowChanged(cause)) {
		partition = rows.OldPartition
	}
	f.Subject, f.Key, f.At = r.Subject(partition), r.Key(rows), logPosition(work)
	switch {
	case !isDrift(cause):
	case r.Rules.TwoWay:
		f.Cause = fmt.Sprintf("conflict between the source %s and the target %s: %s", r.Rules.Source, r.Rules.Target, f.Cause)
		f.Advice = settleConflict(r.Rules, !w.config.SourceWins && !breaksForeignKey(cause))
	case !f.Advice.Uses("--repair"):
		f.Advice = advice.Repair().Then(advice.Retry()).Or(f.Advice)
	}
	if f.Class == errclass.NeedsPerson && !f.Advice.Uses("skip") {
		f.Advice = f.Advice.Or(advice.Skip().To("leave this whole transaction out").Then(advice.Retry()))
	}
	return &RowError{Transaction: work.Transaction.Number, Table: r.Source.Name, Drift: isDrift(cause), Stop: f}
}

// probePrivilege prepares a statement like the row's, which checks the privileges and changes nothing.
func (w *Worker) probePrivilege(ctx context.Context, r *router.Route, op binlog.Op) error {
	table, column := db.Ident(r.Target.Name.DB, r.Target.Name.Table), db.Ident(r.Target.Columns[0].Name)
	statement := map[binlog.Op]string{
		binlog.Insert: "INSERT INTO " + table + " () VALUES ()",
		binlog.Update: "UPDATE " + table + " SET " + column + " = DEFAULT",
		binlog.Delete: "DELETE FROM " + table,
	}[op]
	return w.conn.ExecAll(ctx, "PREPARE probe FROM "+db.Text(statement))
}

func isRowMissing(err error) bool {
	return errors.Is(err, sqlwriter.ErrRowMissing) || db.Code(err) == mysql.ER_KEY_NOT_FOUND || db.Code(err) == errEndOfFile
}

func breaksForeignKey(err error) bool {
	return slices.Contains([]uint16{
		mysql.ER_NO_REFERENCED_ROW, mysql.ER_NO_REFERENCED_ROW_2, mysql.ER_ROW_IS_REFERENCED, mysql.ER_ROW_IS_REFERENCED_2,
	}, db.Code(err))
}

func isDrift(err error) bool {
	_, beyondOverwriting := errors.AsType[*driftError](err)
	return isRowMissing(err) || errclass.Duplicate(err) || isRowChanged(err) || breaksForeignKey(err) || beyondOverwriting
}

const (
	// errEndOfFile is the storage engine's own number for a scan that found no row.
	errEndOfFile     = 137
	errCheckViolated = 3819
)
