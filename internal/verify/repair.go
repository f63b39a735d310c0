package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/partwise/partwise/internal/control"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/state"
	"github.com/partwise/partwise/schema"
)

// Instance is one that can lead the job.
type Instance interface {
	Run(context.Context) error
	Stop()
}

// Repair makes the target match, and reports what it has mended and what still differs.
//
// The job's leader does the writing, since only it knows which changes in the log a
// repair has brought over. instance stands by, and leads if no other does.
func Repair(ctx context.Context, request Request, instance Instance) (report *Report, err error) {
	v, err := open(ctx, request)
	if err != nil {
		return nil, err
	}
	defer v.close()
	if err := v.withHand(ctx, func(h *hand) error { return h.refuseRepair(ctx) }); err != nil {
		return nil, err
	}
	conn, err := state.Connect(ctx, v.Target)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := control.BeginRepair(ctx, conn, v.Job); err != nil {
		return nil, err
	}
	v.repairing = true
	group, ctx := errgroup.WithContext(ctx)
	repairing, done := context.WithCancel(ctx)
	defer done()
	group.Go(func() error { return control.KeepRepairing(repairing, conn, v.Job) })
	group.Go(func() error {
		err := instance.Run(ctx)
		if err == nil && repairing.Err() == nil {
			err = errors.New("the job ended before the repair did")
		}
		return err
	})
	group.Go(func() (err error) {
		if report, err = v.repair(ctx); err == nil {
			done()
			instance.Stop()
		}
		return err
	})
	return report, group.Wait()
}

func (h *hand) refuseRepair(ctx context.Context) error {
	refuse := func(cause, next string) error {
		return &fault.Error{Class: fault.Precondition, Subject: fmt.Sprintf("job %q", h.Job), Cause: cause, Next: next}
	}
	if h.job == nil {
		return refuse("the target has no such job, and a repair needs one to keep its place in the source's log",
			"if nothing else replicates to this target, create it with partwise run --from now --until caught-up, and repair again")
	}
	switch s, err := h.standing(ctx); {
	case err != nil:
		return err
	case s.Sealed:
		return control.ErrSealed(h.Job)
	case s.orders.Paused:
		return refuse("it is paused, and a repair brings the target to the source's present", "run partwise resume first")
	case s.orders.Delay > 0:
		return refuse("it runs with --delay, and a repair brings the target to the source's present", "run the job once with --delay 0 first")
	case h.job.Sites.TwoWay:
		return refuse("it is two-way, so a repair would undo the target's own changes", "settle the rows on one site by hand, or use --on-drift source-wins on one job")
	}
	return nil
}

func (v *verifier) repair(ctx context.Context) (*Report, error) {
	// A job that had stopped on a row mends that table on its way.
	catchUp := func(h *hand) error {
		running, err := h.awaitJob(ctx)
		if err == nil && !running {
			err = h.refuseRepair(ctx)
		}
		return err
	}
	if err := v.withHand(ctx, catchUp); err != nil {
		return nil, err
	}
	report, err := v.compare(ctx, v.names)
	if err != nil {
		return nil, err
	}
	var mended []schema.Name
	found := report.Differences
	report.Differences = []Difference{}
	for _, d := range found {
		if d.Problem != "" {
			report.Differences = append(report.Differences, d)
			continue
		}
		report.Repaired, mended = append(report.Repaired, d), append(mended, d.name)
	}
	if mended == nil {
		return report, nil
	}
	err = v.withHand(ctx, func(h *hand) error {
		if err := h.onControl(ctx, func(conn *db.Conn) error { return orderMends(ctx, conn, v.Job, report.Repaired) }); err != nil {
			return err
		}
		return catchUp(h)
	})
	if err != nil {
		return nil, err
	}
	again, err := v.compare(ctx, slices.Compact(mended))
	if err != nil {
		return nil, err
	}
	report.Differences = append(report.Differences, again.Differences...)
	report.Equal, report.Notes = len(report.Differences) == 0, again.Notes
	return report, nil
}

// orderMends gives one order for each table, so that a row which stands in another's way is mended with it.
func orderMends(ctx context.Context, conn *db.Conn, job string, differences []Difference) error {
	const mostKeyBytes = 256 << 10
	var mend control.Mend
	size := 0
	for i, d := range differences {
		bytes := 0
		for _, key := range d.keys {
			bytes += len(key)
		}
		if mend.Table = d.name; d.keys == nil || size+bytes > mostKeyBytes {
			mend.Parts = append(mend.Parts, d.part)
		} else {
			mend.Keys, size = append(mend.Keys, d.keys...), size+bytes
		}
		if i+1 == len(differences) || differences[i+1].Table != d.Table {
			if err := control.OrderMend(ctx, conn, job, mend); err != nil {
				return err
			}
			mend, size = control.Mend{}, 0
		}
	}
	return nil
}
