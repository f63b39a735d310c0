package leader

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/ddl/replay"
	"github.com/partwise/partwise/internal/job/pipeline"
	"github.com/partwise/partwise/internal/job/setup"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/snapshot/copier"
	"github.com/partwise/partwise/internal/state/checkpoint"
	"github.com/partwise/partwise/internal/state/control"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/internal/state/quiesce"
	"github.com/partwise/partwise/schema"
)

// session is one stretch as the job's leader. It always ends with an error, which ends all its goroutines.
// Its fields are set by the goroutine that runs work; other goroutines are given what they need.
type session struct {
	options, given *Options
	plan           plan
	known          *known
	status         *Status
	store          *jobstore.Store
	// stopMessage words a stopping error for the target.
	stopMessage func(error) string
	// stopRequested ends when Runner.Stop is called.
	stopRequested context.Context //nolint:containedctx // it is a signal, not a call's scope

	group *errgroup.Group
	cache *schema.Cache
	// conn is the reader's own session on the target.
	conn    *db.Conn
	source  logSource
	writers *router.Writers
	job     *setup.Job
	// stored is the job's settings before this session replaced any.
	stored setup.Settings
	// from is what was committed when the session began, and halfDone says that the statement after it is between two of its steps.
	from     checkpoint.Progress
	halfDone bool
	// inheritsBackground says that an earlier session has left background statements.
	inheritsBackground bool

	sites      sites
	pausePoint *quiesce.PausePoint
	// skips has the transactions to leave out, by control.Name.
	skips map[string]control.Skipped
	// guard is nil in a catch-up.
	guard   *setup.Guard
	split   *splitPolicy
	barrier *replay.Barrier
	copying *copying
	// accounts is nil in a catch-up.
	accounts *accountsTracker
	// cursor is nil until the pipeline is built.
	cursor *pipeline.Cursor
	// rowRepaired says that the plan's driftedRow has been dealt with.
	rowRepaired bool
}

// run works until something ends the session, and leaves a stopping error on the target.
func (s *session) run(parent context.Context) sessionEnd {
	s.known.sizeLimit.Reset(s.store.Member().SizeLimit)
	group, ctx := errgroup.WithContext(parent)
	s.group, s.cache = group, schema.NewCache(schema.CacheConfig{
		// The store's watchdog notices when one of its sessions falls silent.
		Dial:  func(ctx context.Context) (schema.Conn, error) { return s.store.DialShared(ctx) },
		Lease: s.options.SchemaLease, NoLease: s.options.NoSchemaLease, Logger: s.options.Logger,
	})
	group.Go(func() error { return s.store.Keep(ctx) })
	group.Go(func() error { return s.cache.Run(ctx) })
	group.Go(func() error { return s.work(ctx) })
	err := s.closeStatements(parent, group.Wait())

	failed := s.failedTransaction(err)
	if named, ok := errors.AsType[*pipeline.TransactionError](err); ok {
		err = named.Err
	}
	err = s.known.sizeLimit.judge(context.WithoutCancel(ctx), s.options, s.from, err)
	commands := s.status.commands.Load()
	end := sessionEnd{err: err, rowRepaired: s.rowRepaired}
	end.restart = s.plan.restartFor(err, commands != nil && commands.Repairing && s.options.live())
	if s.job != nil && needsPerson(err) && (end.restart == nil || end.restart.row == nil) && (commands == nil || !commands.Sealed) {
		end.stopRecorded = s.recordStop(context.WithoutCancel(ctx), err, failed)
	}
	return end
}

// work takes a session's first steps, in the order that they depend on, and then replays.
// Under stopping, which ends at a request to stop or restart, runs all that may be left undone.
func (s *session) work(ctx context.Context) error {
	stopping, release := cancelOn(ctx, s.stopRequested)
	defer release()
	stopping, leave := context.WithCancelCause(stopping)
	defer leave(nil)

	if err := s.openJob(stopping); err != nil {
		return err
	}
	recovered, err := s.recoverSpool(stopping)
	if err != nil {
		return err
	}
	defer recovered.Close()
	// The commands' goroutine serves repairs only once the pipeline runs, and copying is then complete.
	s.copying = new(copying)
	if err := s.followCommands(ctx, leave); err != nil {
		return err
	}
	if s.accounts, err = s.openAccounts(stopping); err != nil {
		return err
	}
	if err := s.storeSettings(stopping); err != nil {
		return err
	}
	if err := s.sites.adopt(stopping, s.store, s.job, s.from); err != nil {
		return err
	}
	if err := s.scope().RedactStored(stopping, s.store); err != nil {
		return err
	}
	gtids := &gtidRecorder{options: s.options, store: s.store, conn: s.conn, from: s.from.LowWatermark}
	if err := gtids.check(stopping); err != nil {
		return err
	}
	if err := s.guardTables(ctx, stopping); err != nil {
		return err
	}
	if err := s.openBarrier(ctx, stopping, leave); err != nil {
		return err
	}
	defer s.barrier.Close()
	if err := s.resumeBackground(ctx); err != nil {
		return err
	}
	if err := s.barrier.Recover(stopping); err != nil {
		return err
	}
	if err := s.resumeCopying(stopping, leave); err != nil {
		return err
	}
	s.status.Waits.clear()
	if s.known.recheckDue {
		s.startRecheck(ctx)
	}
	if s.insideTransaction() {
		s.options.Logger.Info("resuming inside a transaction", "partial", s.from.Partial)
	}
	if recovered != nil {
		return s.followFlags(ctx, s.finishFromSpool(ctx, stopping, recovered))
	}
	err = s.awaitBackground(ctx, s.followFlags(ctx, s.source.replay(ctx, stopping, s)))
	if errors.Is(err, errUntilReached) && s.options.Settings.RecordGTIDs {
		return cmp.Or(gtids.record(ctx), err)
	}
	return err
}

// insideTransaction reports whether the target held part of a transaction or statement when the session began.
func (s *session) insideTransaction() bool { return !s.from.Consistent() || s.halfDone }

// openJob reads the job and its checkpoint, or creates it.
func (s *session) openJob(ctx context.Context) (err error) {
	if s.conn, err = s.store.DialShared(ctx); err != nil {
		return err
	}
	s.stored, err = setup.ReadSettings(ctx, s.conn, s.options.Job)
	isNew := errors.Is(err, jobstore.ErrNoJob)
	switch {
	case err != nil && !isNew:
		return err
	case s.given.over(s.stored) != s.options.Settings:
		return &restart{reason: settingsChanged}
	case isNew:
		s.stored = s.options.Settings
	}
	if s.writers, err = router.NewWriters(ctx, s.conn, s.options.Settings.Writer, s.options.Logger); err != nil {
		return err
	}
	s.writers.Origins = newOrigins(s.options, s.store)
	if s.source, err = openSource(ctx, s.options); err != nil {
		return err
	}
	s.sites = sites{options: s.options, conn: s.conn, tagged: s.plan.tagged}
	if err := s.sites.checkFlags(ctx, false); err != nil {
		return err
	}
	if s.job, s.from, err = setup.Open(ctx, s.env(), s.options.Request, s.known.jobID); err != nil {
		return err
	}
	s.known.jobID = s.job.ID
	if s.halfDone, err = s.store.HalfDone(ctx); err != nil {
		return err
	}
	background, err := s.store.Note(ctx, jobstore.NoteBackground)
	if err != nil {
		return err
	}
	s.inheritsBackground = background != nil
	s.status.unfinished.Reset(s.from, s.halfDone)
	s.status.Position.Store(&Position{Position: s.from.LowWatermark.Next, GTIDs: s.from.LowWatermark.GTIDs})
	return nil
}

func (s *session) env() setup.Env {
	return setup.Env{
		Source: s.options.Source, Files: s.source.files(), Until: s.known.until, Target: s.options.Target, Store: s.store, Cache: s.cache,
		Writers: s.writers, TwoWay: s.plan.tagged, Homes: s.options.Homes, Logger: s.options.Logger,
	}
}

// storeSettings replaces the stored settings by those in force.
func (s *session) storeSettings(ctx context.Context) error {
	if s.options.salvage != nil {
		return nil // it turns --delay off only for itself
	}
	logSettings(s.options.Logger, s.stored, s.options.Settings, !s.known.settingsLogged)
	s.known.settingsLogged = true
	if s.job.Settings == s.options.Settings {
		return nil
	}
	s.job.Settings = s.options.Settings
	return storeJob(ctx, s.store, s.job)
}

// guardTables makes sure that the job is the only writer of its tables, before the first row and from then on.
// A catch-up stands in for the target's own applier, and has checks of its own.
func (s *session) guardTables(ctx, stopping context.Context) (err error) {
	if s.options.NativeReplica {
		return nil
	}
	if s.guard, err = s.job.Guard(stopping, s.env(), s.conn, s.from); err != nil {
		return err
	}
	s.group.Go(func() error { return s.guard.Watch(ctx) })
	return nil
}

// openBarrier loads the dictionary. leave ends the session at the next consistent point.
func (s *session) openBarrier(ctx, stopping context.Context, leave context.CancelCauseFunc) (err error) {
	o := s.options
	s.split = s.newSplitPolicy()
	config := replay.Config{
		Store: s.store, Target: s.cache, Filter: s.job.Filter, Workers: cmp.Or(o.Workers, usualWorkers), Logger: o.Logger,
		Base: s.job.Base, Server: s.job.Session(), SourceSchema: o.SourceSchema, Keeps: s.job.Keeps, Rules: s.sites.rules(s.job),
		Job: o.Job, Shards: setup.Shards, OnShardWait: s.status.Waits.reporter(onShard),
		Outdated: copier.NewCompareRecord(), CannotCopy: cannotCopy(o, s.job), OnWait: s.status.Waits.reporter(onStatement),
		Split: func(ctx context.Context) (bool, error) { return s.split.MaySplit(ctx, 0) },
		SQLWriter: func(ctx context.Context, name schema.Name) (bool, error) {
			return s.writers.UsesSQL(ctx, s.barrier.Table(name), s.job.Filter.Target(name), s.cache)
		},
	}
	if o.live() {
		config.Source = &o.Source
	}
	config.Accounts = s.accounts.planner()
	config.Skipped = func(transaction string) bool { _, skipped := s.skips[transaction]; return skipped }
	// A catch-up may hand the target back to its own applier at any checkpoint, so that must not pass an unfinished statement.
	if !o.NativeReplica {
		config.Go = func(work func(context.Context) error) { s.group.Go(func() error { return work(ctx) }) }
		config.OnFailure = leave
	}
	s.barrier, err = replay.Open(stopping, config)
	return err
}

// resumeCopying finishes a snapshot's definitions, reads which tables are being copied, and adds those that need a repair.
func (s *session) resumeCopying(ctx context.Context, leave context.CancelCauseFunc) error {
	createDefinitions := func() error { return s.job.CreateDefinitions(ctx, s.env(), s.barrier.Dictionary()) }
	if err := s.accounts.copyWith(ctx, s.env(), s.from.LowWatermark, createDefinitions); err != nil {
		return err
	}
	c := s.copying
	*c = copying{options: s.options, job: s.job, store: s.store, cache: s.cache, barrier: s.barrier, status: s.status, conn: s.conn, from: s.from}
	if err := c.open(ctx, s.pausePoint, s.writers, leave); err != nil {
		return err
	}
	if err := c.runAlterations(ctx); err != nil {
		return err
	}
	if row := s.plan.driftedRow; row != nil {
		if err := c.repairRow(ctx, row); err != nil {
			return err
		}
		s.rowRepaired = true
	}
	return c.repairTablesInDoubt(ctx)
}

// saveCheckpoint moves the low watermark over a boundary without replay, and ends the session.
func (s *session) saveCheckpoint(ctx context.Context, end checkpoint.End) error {
	moved := s.from
	moved.LowWatermark.GTIDs = moved.LowWatermark.GTIDs.Clone()
	end.Apply(&moved.LowWatermark, moved.LowWatermark.Point)
	err := s.store.Update(ctx, nil, func(tx *jobstore.Tx) error { tx.SaveProgress(moved); return nil })
	return cmp.Or[error](err, &restart{reason: checkpointMoved})
}
