// Package worker writes batches to the target on one connection, and commits each together with its checkpoint. When
// the target refuses a batch, it finds the row at fault, and either overwrites the drift or explains the stop.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/partwise/partwise/internal/apply/binlogwriter"
	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/apply/sqlwriter"
	"github.com/partwise/partwise/internal/apply/txnsize"
	"github.com/partwise/partwise/internal/base/retry"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/source/spool"
	"github.com/partwise/partwise/internal/state/checkpoint"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/internal/table/computed"
	"github.com/partwise/partwise/internal/table/share"
	"github.com/partwise/partwise/schema"
)

// Config is what the workers of a job share.
type Config struct {
	Store *jobstore.Store
	// BinlogWriter means that some tables may use the binlog writer.
	BinlogWriter bool
	// MaxPacket is the target's max_allowed_packet.
	MaxPacket int
	// Unfinished, DirtyKeys and Spool each have a step before a commit (see commit.go). Any of them may be nil.
	Unfinished *checkpoint.Unfinished
	DirtyKeys  interface{ Save(context.Context) error }
	Spool      *spool.Spool
	// OnWait is told what a worker waits for, and "" when it no longer does.
	OnWait func(reason string)
	// SourceWins overwrites drift instead of stopping at it. Logger is then told of each conflict.
	SourceWins bool
	Logger     *slog.Logger
	// Repairs, if not nil, reports whether a repair covers a source table. Its drift is then overwritten, and recorded in the job's history.
	Repairs func(schema.Name) bool
	// Share, unless nil, returns the job's share of a source table. GuardsShare is then asked about a change that may
	// reach a row outside it, and reports whether that stops the job.
	Share       func(schema.Name) *share.Share
	GuardsShare func(context.Context, schema.Name) (bool, error)
	// Altering, unless nil, reports whether a statement is running in the background on a table of the target.
	Altering func(schema.Name) bool
	// ReadAhead, unless nil, has write called with consecutive parts of changes, and meanwhile has the target read the
	// pages that the next part needs. conn is the session that write uses.
	ReadAhead func(ctx context.Context, conn *db.Conn, changes []router.Change, write func([]router.Change) error) error
}

// Turn tells a worker when its batch may commit.
type Turn interface {
	// Await waits until the batch may go on, mostly because all earlier ones have committed, and returns true. With
	// withTimeout, it returns false if the oldest of them stands still for some seconds.
	Await(ctx context.Context, b *router.Batch, withTimeout bool) (bool, error)
}

// ErrRolledBack says that a large transaction was rolled back before its turn, and must be written again from its
// first batch. The worker can still be used.
var ErrRolledBack = errors.New("rolled back before its turn")

// Worker is one connection to the target.
type Worker struct {
	config       Config
	conn         *db.Conn
	binlogWriter *binlogwriter.Writer
	// nonTxn is a second session, for non-transactional tables. It is nil until one is written.
	nonTxn *Worker
	// openWrites names the non-transactional tables that were written since the last commit.
	openWrites []schema.Name
	// holdsLocks means that conn may have locked tables since the last commit.
	holdsLocks bool
	// hasDiagnosed means that the target has refused a batch, perhaps for the order of cascadesLast.
	hasDiagnosed bool
	// lockWait, unless 0, is the lock_wait_timeout of ConfirmDefinitions.
	lockWait int

	// fallbacks remembers the session settings that gave the logged values where the assumed ones did not.
	fallbacks map[assumption]computed.Session

	conflicts conflicts
	// references caches the foreign keys that refer to the table of one route, referenced.
	referenced *router.Route
	references []sqlwriter.Reference
}

// Open connects a worker.
func Open(ctx context.Context, config Config) (*Worker, error) {
	conn, err := config.Store.Dial(ctx)
	if err != nil {
		return nil, err
	}
	w := &Worker{config: config, conn: conn}
	if config.BinlogWriter {
		if w.binlogWriter, err = binlogwriter.Open(ctx, conn, config.MaxPacket); err != nil {
			return nil, err
		}
	}
	if err := sqlwriter.SetUp(ctx, conn); err != nil {
		return nil, err
	}
	// READ COMMITTED takes no gap locks where it can help it, so independent changes rarely meet.
	// A wait for a table lock does not time out, since a table that cannot roll back cannot be retried.
	return w, conn.ExecAll(ctx, `SET autocommit = 0, completion_type = 'NO_CHAIN', transaction_isolation = 'READ-COMMITTED',
		innodb_lock_wait_timeout = 10, lock_wait_timeout = 31536000`)
}

// Close drops the worker's connections.
func (w *Worker) Close() {
	_ = w.conn.Close() // which rolls back
	if w.nonTxn != nil {
		w.nonTxn.Close()
	}
}

// Conn is the worker's session, on which the caller of Write commits.
func (w *Worker) Conn() *db.Conn { return w.conn }

// Waiting returns the session's id and, if it is waiting for the target, since when. Any goroutine may call it.
func (w *Worker) Waiting() (session uint32, since time.Time, waiting bool) {
	since, waiting = w.conn.Waiting()
	return w.conn.ID(), since, waiting
}

// Apply writes a batch and, unless it is Open, commits it. It retries after a deadlock or a lock
// wait timeout. After an error other than ErrRolledBack the worker is of no use, and whether the batch committed may be unknown.
func (w *Worker) Apply(ctx context.Context, b *router.Batch, turn Turn) error {
	if err := w.apply(ctx, splitBatch(b), turn); err != nil {
		return txnsize.Explain(ctx, w.conn, b, err)
	}
	return nil
}

func (w *Worker) apply(ctx context.Context, b *batch, turn Turn) error {
	w.holdsLocks = w.holdsLocks || len(b.transactional) > 0
	if err := w.writeAhead(ctx, b, turn); err != nil {
		return err
	}
	for backoff := retry.NewJitteredBackoff(time.Millisecond, time.Second); ; {
		err := w.writeRest(ctx, b)
		// A rollback would lose the earlier batches of an open transaction, which are gone from
		// memory, and a retry would repeat the rows of non-transactional tables.
		if !errclass.LockConflict(err) || b.Continues || len(w.openWrites) > 0 {
			if backoff.Retried() {
				w.config.OnWait("")
			}
			return err
		}
		w.config.OnWait(fmt.Sprintf("a lock on the target (%v)", err))
		if err := w.rollBack(ctx, b); err != nil {
			return err
		}
		b.rest = w.inWritingOrder(b.transactional)
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// writeAhead writes the batch's first Ahead changes while earlier batches are still open, and then waits for its turn.
// If that fails or takes too long, it rolls back, sets Ahead to 0, and waits with no lock held. If the rollback takes
// earlier batches with it, it returns ErrRolledBack instead.
func (w *Worker) writeAhead(ctx context.Context, b *batch, turn Turn) error {
	// An online ALTER would wait for this batch's metadata lock, and an earlier batch behind the ALTER.
	if b.Ahead > 0 && w.config.Altering != nil &&
		slices.ContainsFunc(routesOf(b.transactional), func(r *router.Route) bool { return w.config.Altering(r.Target.Name) }) {
		b.Ahead = 0
	}
	if b.Ahead > 0 || b.Early && b.Continues {
		_, err := w.writeConfirmed(ctx, w.inWritingOrder(b.transactional[:b.Ahead]))
		// An earlier batch may have caused that error, so it counts only if it recurs at this batch's turn.
		if err == nil {
			b.rest = w.inWritingOrder(b.transactional[b.Ahead:])
			if came, err := turn.Await(ctx, b.Batch, true); came || err != nil {
				return err
			}
		}
		if err := w.rollBack(ctx, b); err != nil {
			return err
		}
		if b.Continues {
			return ErrRolledBack
		}
	}
	b.rest = w.inWritingOrder(b.transactional)
	_, err := turn.Await(ctx, b.Batch, false)
	return err
}

func (w *Worker) rollBack(ctx context.Context, b *batch) error {
	b.Ahead, w.conflicts = 0, conflicts{}
	return w.conn.ExecAll(ctx, "ROLLBACK")
}

// writeRest writes what writeAhead has left and, unless the batch is Open, commits.
func (w *Worker) writeRest(ctx context.Context, b *batch) error {
	if b.Continues && len(b.rest) > 0 {
		if err := w.conn.ExecAll(ctx, "SAVEPOINT batch"); err != nil {
			return err
		}
	}
	refused, err := w.writeConfirmed(ctx, b.rest)
	if refused {
		err = w.diagnose(ctx, b)
	}
	if err != nil {
		return err
	}
	if err := w.writeNonTransactional(ctx, b.nonTransactional); err != nil || b.Open {
		return err
	}
	return w.commit(ctx, b)
}

// isRefusal reports whether the target or a writer rejected a row, as opposed to a transient error or a cancellation.
func isRefusal(ctx context.Context, err error) bool {
	return err != nil && !errclass.Transient(err) && ctx.Err() == nil
}

// inWritingOrder arranges changes for write, with the same effect. They go group by group, since groups do not depend
// on each other.
func (w *Worker) inWritingOrder(changes []router.Change) []router.Change {
	changes = grouped(changes)
	if !w.hasDiagnosed {
		changes = cascadesLast(changes)
	}
	return byTable(changes)
}

// write applies changes in their order.
func (w *Worker) write(ctx context.Context, changes []router.Change) error {
	writePart := func(part []router.Change) error {
		for run := range byRoute(part) {
			if err := w.writeTable(ctx, run); err != nil {
				return w.flushAfter(ctx, err)
			}
		}
		return w.flush(ctx)
	}
	if w.config.ReadAhead == nil {
		return writePart(changes)
	}
	return w.config.ReadAhead(ctx, w.conn, changes, writePart)
}

// flushAfter completes a write that has returned err, so that the result covers its buffered rows too. After an error
// those are dropped.
func (w *Worker) flushAfter(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return w.flush(ctx)
	case w.binlogWriter != nil:
		return cmp.Or(w.binlogWriter.Discard(), err)
	}
	return err
}

// flush sends the rows that the binlog writer has buffered.
func (w *Worker) flush(ctx context.Context) error {
	if w.binlogWriter == nil {
		return nil
	}
	return w.binlogWriter.Flush(ctx)
}
