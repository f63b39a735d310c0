package job

import (
	"context"
	"reflect"
	"slices"

	"github.com/partwise/partwise/internal/barrier"
	"github.com/partwise/partwise/internal/check"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/internal/seed"
	"github.com/partwise/partwise/internal/state"
	"github.com/partwise/partwise/schema"
)

// start describes the job at a mark to package check.
func (j *Job) start(env Env, seeded *seed.Result, at progress.Mark) check.Start {
	return check.Start{
		Source: env.Source, NoSource: env.Files != nil, Target: env.Target, From: at, Seeded: seeded,
		Session: j.Session(), Filter: j.Filter, Keeps: j.Keeps, OnlySQL: !env.Writers.RawAllowed(), OnlyBinlog: env.Writers.RawRequired(),
		Snapshot: env.snapshot,
	}
}

// examine looks for what would go wrong in a new job.
func (j *Job) examine(ctx context.Context, env Env, seeded *seed.Result, from progress.Mark) (check.Report, error) {
	for _, pattern := range j.KeepDropped {
		alone, tables := Job{KeepDropped: []string{pattern}, LowerCaseNames: j.LowerCaseNames}, seeded.Dictionary.Tables()
		if len(tables) > 0 && !slices.ContainsFunc(tables, func(t *schema.Table) bool { return alone.Keeps(t.Name) }) {
			env.Logger.WarnContext(ctx, "--keep-dropped matches no table at the start; it takes the source's names", "pattern", pattern)
		}
	}
	return check.NewJob(ctx, j.start(env, seeded, from))
}

// Recheck compares the target with the dictionary of a job that exists, and may be running.
func (j *Job) Recheck(ctx context.Context, env Env, target *db.Conn, name string, liveSource bool) ([]check.Finding, error) {
	before, busy, err := readSettled(ctx, target, name)
	if err != nil {
		return nil, err
	}
	start := j.start(env, &seed.Result{Dictionary: before}, progress.Mark{})
	start.NoSource = !liveSource
	findings, err := check.Tables(ctx, start)
	if err != nil {
		return nil, err
	}
	after, stillBusy, err := readSettled(ctx, target, name)
	if err != nil {
		return nil, err
	}
	status, err := state.ReadStatus(ctx, target, name)
	if busy || stillBusy {
		findings = check.Doubted(findings, "the job is in the middle of a statement, which may be the reason")
	}
	return slices.DeleteFunc(findings, func(f check.Finding) bool {
		return !reflect.DeepEqual(before.Table(f.Table), after.Table(f.Table)) ||
			f.Kind == check.MissingTable && slices.Contains(status.CopyingTables, f.Table.String())
	}), err
}

// readSettled returns a job's dictionary, and whether the target may be one statement ahead of it.
func readSettled(ctx context.Context, target *db.Conn, name string) (*schema.Dictionary, bool, error) {
	intent, err := state.ReadNote(ctx, target, name, state.NoteIntent)
	if err != nil {
		return nil, false, err
	}
	dictionary, _, err := barrier.ReadDictionary(ctx, target, name)
	return dictionary, intent != nil, err
}
