package leader

import (
	"cmp"
	"context"
	"errors"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/dispatcher"
	"github.com/partwise/partwise/internal/apply/readahead"
	"github.com/partwise/partwise/internal/apply/router"
	"github.com/partwise/partwise/internal/apply/worker"
	"github.com/partwise/partwise/internal/job/pipeline"
	"github.com/partwise/partwise/internal/source/sequencer"
	"github.com/partwise/partwise/internal/source/spool"
	"github.com/partwise/partwise/internal/source/stream"
	"github.com/partwise/partwise/internal/state/checkpoint"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/schema"
)

// input is a log that is open at the checkpoint.
type input struct {
	log sequencer.Log
	// spool is set if log is a spool that is being filled.
	spool *spool.Spool
	// recovering says that log is an earlier run's spool, read only up to the first consistent point.
	recovering bool
	// check is what this kind of source adds to the pipeline.
	check pipeline.Extension
}

// connectStages builds the pipeline for a log. until is where it ends.
func (s *session) connectStages(ctx context.Context, in input, until stream.Until) (*pipeline.Reader, *dispatcher.Dispatcher) {
	o, status, logger := s.options, s.status, s.options.Logger
	limits := o.limits()
	limits.MaxSize = s.known.sizeLimit.MaxSize()
	readAhead := readahead.New(ctx, s.group, readahead.Config{Dial: s.store.Dial, Reserved: limits.Workers + otherSessions, Logger: logger})
	workers := dispatcher.New(ctx, s.group, dispatcher.Config{
		From: s.from, Limits: limits, LeastWorkers: o.leastWorkers(),
		RowsPerSecond: o.MaxRowsPerSecond, Unthrottle: s.stopRequested.Done(), Meter: &status.Meter, Rows: &status.Rows, Allowance: &status.Workers,
		Worker: worker.Config{
			Store: s.store, BinlogWriter: s.writers.BinlogAllowed(), MaxPacket: s.writers.MaxPacket,
			Unfinished: &status.unfinished, DirtyKeys: s.copying.copier, Spool: in.spool, ReadAhead: readAhead.Write,
			SourceWins: o.SourceWins, Repairs: s.copying.overwritesDrift(ctx), OnWait: status.Waits.reporter(onLock), Logger: logger,
			Altering: s.barrier.Alters, Share: s.job.Filter.Share, GuardsShare: s.guardsShare(),
		},
	})
	queue := &pipeline.Queue{
		Dispatcher: workers, SizeLimit: &s.known.sizeLimit.Budget,
		MaySplit: o.consistency() == pipeline.ConsistencyPartition, RateLimited: o.MaxRowsPerSecond > 0, Logger: logger,
	}
	cursor := pipeline.NewCursor(sequencer.Config{
		Log: in.log, Server: s.from.LowWatermark.Server, From: s.from, Store: s.store, Scope: s.scope(),
	}, s.halfDone, queue, xaRecovery{s.copying, queue})
	resolver := router.NewResolver(router.Config{
		Dictionary: pipeline.Dictionary{Barrier: s.barrier, Cursor: cursor}, Cache: s.cache, Target: s.conn,
		Writers: s.writers, Counters: &status.Counters, Rules: s.sites.rules(s.job), Lanes: queue,
		Share: s.job.Filter.Share, Undescribed: s.refuseByPosition,
	})
	statements := &pipeline.StatementStage{
		Cursor: cursor, Queue: queue, Router: resolver, Barrier: s.barrier, Filter: s.job.Filter,
		Guard: s.guard, Copier: s.copying.copier, Unfinished: &status.unfinished,
	}
	extensions := s.extensions(in, statements, queue)
	statements.Extensions = extensions
	modes := &pipeline.ModeChooser{
		Consistency: o.consistency(), Cursor: cursor, Queue: queue, Policy: s.split,
		SpoolSize: o.Settings.SpoolSize, Recovering: in.recovering, Retried: s.plan.retried, Logger: logger,
	}
	if files := s.source.files(); files != nil {
		modes.LocalBytes = func(at binlog.Position) int64 { return int64(files.BacklogBytes(at)) }
	} else if in.spool != nil {
		modes.Spool, modes.LocalBytes = in.spool, func(binlog.Position) int64 { return in.spool.Ahead() }
	}
	return &pipeline.Reader{
		Cursor: cursor, Modes: modes, Statements: statements, Queue: queue, Extensions: extensions,
		Admission: &pipeline.Admission{
			Cursor: cursor, Queue: queue, PausePoint: s.pausePoint, Skips: s.skips,
			Delay: o.Settings.Delay, Copying: s.copying.active, OnWait: status.Waits.reporter(onDelay), Logger: logger,
		},
		Rows: &pipeline.RowStage{
			Cursor: cursor, Router: resolver, Queue: queue, Extensions: extensions, Unfinished: &status.unfinished, Retried: s.plan.retried,
		},
		Done: func(at *checkpoint.Watermark) bool {
			return in.recovering || until.Reached(at.GTIDs, at.Next, at.Server) && !s.copying.active()
		},
	}, workers
}

// extensions lists what is added to the pipeline, in the order in which each event meets it.
func (s *session) extensions(in input, statements *pipeline.StatementStage, queue *pipeline.Queue) []pipeline.Extension {
	unreplayed := &unreplayedTracker{options: s.options, store: s.store, filter: s.job.Filter, byGTID: s.from.LowWatermark.ByGTID}
	list := []pipeline.Extension{s.accounts.extension(unreplayed), unreplayed, statements}
	if s.job.Sites.TwoWay {
		list = append(list, &s.sites.echoes)
	}
	return append(list,
		in.check,
		&eventTracker{store: s.store, job: s.job},
		s.newMergeWatch(statements),
		&writeCheck{member: s.store.Member(), guard: s.guard, barrier: s.barrier, writers: s.writers},
		s.copying,
		withheldRows{},
		&nonTransactional{store: s.store, queue: queue, listed: map[schema.Name]bool{}},
	)
}

// replayed is how a pipeline has ended.
type replayed struct {
	// err is never nil. It is errUntilReached if the run is over.
	err error
	// consistent says that the target holds only whole transactions.
	consistent bool
}

// runPipeline replays a log until something ends that, and then lets every whole transaction
// commit. That way the target stands right before whatever stopped the job.
func (s *session) runPipeline(ctx, stopping context.Context, in input) replayed {
	until, err := s.known.until.ForJob(s.from.LowWatermark)
	if err != nil && !in.recovering {
		return replayed{err: err}
	}
	reader, workers := s.connectStages(ctx, in, until)
	s.cursor = reader.Cursor
	m := &monitor{
		options: s.options, status: s.status, store: s.store, source: s.source, from: s.from,
		cursor: s.cursor, workers: workers, stopRequested: s.stopRequested.Done(),
	}
	if s.job.Sites.TwoWay {
		m.echoes = &s.sites.echoes
	}
	s.group.Go(func() error { return m.run(ctx) })
	s.pausePoint.Attach(func(ctx context.Context) (checkpoint.Watermark, error) {
		err := workers.AwaitCheckpoint(ctx)
		return workers.State().Saved, err
	})
	if !in.recovering {
		if err := s.copying.start(ctx, s.group, s.env(), s.pausePoint); err != nil {
			return replayed{err: err}
		}
		s.keepBookmark(ctx, func() uint64 { return workers.State().Saved.Transactions })
	}

	err = reader.Run(ctx, stopping)
	failure := workers.AwaitCheckpoint(ctx)
	if failure == nil {
		failure = s.barrier.Flush(ctx)
	}
	// What was committed before a failure counts too.
	saved := workers.State().Saved
	s.status.Position.Store(&Position{Position: saved.Next, GTIDs: saved.GTIDs})
	if failure != nil {
		return replayed{err: failure}
	}
	end := replayed{consistent: !s.cursor.MustFinish()}
	if s.cursor.Idle() || err == nil && !in.recovering && until.IsCaughtUp() {
		s.store.Report(jobstore.Health{CaughtUp: s.status.Waits.String() == ""})
	}
	end.err = cmp.Or(s.store.SweepXA(ctx, saved), err)
	switch {
	case end.err == nil && in.recovering:
		end.err = &restart{reason: spoolFinished}
	case end.err == nil:
		end.err = errUntilReached
	case errors.Is(end.err, stream.ErrReached) && !end.consistent:
		end.err = s.known.until.PassedError("an earlier run has applied part of what follows it")
	case errors.Is(end.err, stream.ErrReached):
		s.options.Logger.Info("--until is reached", "until", s.known.until.String())
		end.err = errUntilReached
	}
	return end
}
