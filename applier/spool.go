package applier

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/partwise/partwise/internal/feed"
	"github.com/partwise/partwise/internal/spool"
	"github.com/partwise/partwise/internal/state"
)

// scope is what may be stored of the source's log.
func (t *term) scope() feed.Scope { return feed.Scope{Filter: t.job.Filter, Source: t.job.Session()} }

// openSpools finds the job's spool directory, and removes the spools that are of no more
// use. A spool holds row values, and serves only to finish what is applied in part.
func (t *term) openSpools(ctx context.Context) (dir spool.Dir, err error) {
	dir = spool.Dir{Path: filepath.Join(t.SpoolDir, t.job.ID), Filter: t.job.Filter.String()}
	uuid, err := t.control.QueryValue(ctx, "SELECT @@server_uuid")
	if err != nil {
		return dir, err
	}
	// An address can lead to another server in time, and a copied server keeps its UUID.
	dir.Target = t.target.String() + " " + uuid
	// A successor would have ended the control session.
	err = dir.Sweep(t.from.Consistent() && !t.halfDone, func() (ids []string, _ error) {
		jobs, err := state.ReadJobs(ctx, t.control)
		for _, job := range jobs {
			ids = append(ids, job.ID)
		}
		return ids, err
	})
	if errors.Is(err, spool.ErrStorage) {
		t.Logger.Warn("an earlier spool could not be removed", "cause", err)
		return dir, nil
	}
	return dir, err
}
