package control

import (
	"context"
	"errors"
	"time"

	"github.com/partwise/partwise/internal/clock"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/gate"
	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/internal/state"
)

const (
	orderHold = "hold"
	orderHeld = "held"
	// holdLife is the longest that a job stands still for one order, if whoever gave it has died.
	holdLife = 5 * time.Second
)

// ErrNotHeld says that no leader answered a hold in time. The job may be far behind, paused or not running.
var ErrNotHeld = errors.New("the job did not stop where it was asked to")

// holdOrder asks the leader to stand still, after going on to a cut if there is one.
type holdOrder struct {
	ID    string    `json:"id"`
	Until *gate.Cut `json:"until,omitempty"`
}

type holdAnswer struct {
	ID string `json:"id"`
	// Mark is set in the answer to an order with a cut.
	Mark *progress.Mark `json:"mark,omitempty"`
}

// remoteHold is a gate.Hold from another process. Nothing binds the leader to
// it, so the holder must read the job's progress in whatever snapshot it takes of the target.
type remoteHold struct {
	conn    *db.Conn
	job, id string
}

// Hold has the job's leader stop between two transactions. conn serves the hold until its release.
func Hold(ctx context.Context, conn *db.Conn, job string) (gate.Hold, error) {
	h := &remoteHold{conn: conn, job: job, id: newStamp().ID}
	if _, err := h.ask(ctx, nil); err != nil {
		h.Release()
		return nil, err
	}
	return h, nil
}

func (h *remoteHold) Advance(ctx context.Context, cut gate.Cut) (progress.Mark, error) {
	answer, err := h.ask(ctx, &cut)
	if err != nil {
		return progress.Mark{}, err
	}
	return *answer.Mark, nil
}

func (h *remoteHold) ask(ctx context.Context, until *gate.Cut) (*holdAnswer, error) {
	if err := put(ctx, h.conn, h.job, orderHold, holdOrder{ID: h.id, Until: until}, holdLife); err != nil {
		return nil, err
	}
	for {
		orders, err := Read(ctx, h.conn, h.job)
		switch {
		case err != nil:
			return nil, err
		case orders.hold == nil || orders.hold.ID != h.id:
			return nil, ErrNotHeld
		case orders.held != nil && orders.held.ID == h.id && (until == nil || orders.held.Mark != nil):
			return orders.held, nil
		}
		if err := clock.Sleep(ctx, hurry); err != nil {
			return nil, err
		}
	}
}

func (h *remoteHold) Release() {
	ctx, cancel := context.WithTimeout(context.Background(), holdLife)
	defer cancel()
	_ = state.DeleteOrder(ctx, h.conn, h.job, orderHold) // it expires anyway
}
