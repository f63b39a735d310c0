package applier

import (
	"context"

	"github.com/partwise/partwise/internal/schedule"
)

// The thresholds of ConsistencyAuto, in bytes of the source's log.
const (
	// largeTransaction is worth taking apart.
	largeTransaction = 1 << 20
	// farBehind is how much must be received and unapplied before small transactions are taken
	// apart too, and nearlyThere how little must be left before they are whole again.
	farBehind   = 8 << 20
	nearlyThere = 256 << 10
)

// chooseMode sets the scheduler's mode for the transaction that has just begun.
func (r *reader) chooseMode(ctx, waitCtx context.Context) error {
	mode, why := r.mode, ""
	switch {
	case r.Consistency == ConsistencyTransaction:
	case r.Consistency == ConsistencyPartition || r.recovering:
		mode = schedule.Split
	case r.files != nil:
		mode, why = r.filesMode()
	case r.spool != nil:
		var err error
		if mode, why, err = r.autoMode(ctx, waitCtx); err != nil {
			return err
		}
	}
	if r.in.Number == r.suspect {
		mode, why = schedule.Whole, ""
		if err := r.crew.Settle(ctx); err != nil {
			return err
		}
	}
	if mode == r.mode {
		return nil
	}
	r.mode = mode
	if err := r.crew.SetMode(ctx, mode); err != nil || why == "" {
		return err
	}
	now := map[schedule.Mode]Consistency{schedule.Whole: ConsistencyTransaction, schedule.Split: ConsistencyPartition}[mode]
	r.Logger.Info("consistency switched", "to", now, "why", why, "at", r.in.begin.Position.String())
	return nil
}

// autoMode takes a transaction apart only once the spool has all of it, so that
// losing the source cannot leave half of one on the target.
func (r *reader) autoMode(ctx, waitCtx context.Context) (mode schedule.Mode, why string, err error) {
	whole := r.spool.Whole()
	if !whole && int64(r.in.begin.Length) < r.SpoolSize {
		// Room in the spool comes from saving the mark.
		r.crew.Save()
		if whole, err = r.spool.AwaitEnd(waitCtx); err != nil {
			return mode, "", err
		}
	}
	if !whole {
		// No mark can be saved while it is open, and the spool needs the room of all before it.
		r.Logger.Info("applying a transaction whole: it does not fit in the spool", "at", r.in.begin.Position.String())
		return schedule.Whole, "the transaction does not fit in the spool", r.crew.Settle(ctx)
	}
	mode, why = r.modeFor(r.spool.Ahead() + int64(r.crew.Weight()))
	return mode, why, nil
}

// modeFor chooses for a transaction that is at hand whole, with so many bytes received and unapplied.
func (r *reader) modeFor(ahead int64) (mode schedule.Mode, why string) {
	switch {
	case r.in.begin.Length >= largeTransaction:
		return schedule.Split, "a large transaction"
	case ahead >= farBehind:
		return schedule.Split, "far behind"
	case r.mode == schedule.Split && ahead <= nearlyThere:
		return schedule.Whole, "nearly caught up"
	}
	return r.mode, ""
}
