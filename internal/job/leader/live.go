package leader

import (
	"context"
	"fmt"
	"iter"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/job/pipeline"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/source/binlogdir"
	"github.com/partwise/partwise/internal/source/sequencer"
	"github.com/partwise/partwise/internal/source/spool"
	"github.com/partwise/partwise/internal/source/stream"
	"github.com/partwise/partwise/schema"
)

// liveSource reads a server's binlog, through a spool unless every transaction stays whole.
type liveSource struct{ server db.Server }

func (liveSource) files() *binlogdir.Archive { return nil }

func (l liveSource) replay(ctx, stopping context.Context, s *session) error {
	low := s.from.LowWatermark
	log, err := stream.Open(stopping, stream.Config{
		// Row numbers above the low watermark hold best in the log that they came from.
		Server: l.server, PreferSameMember: true, From: low, Base: s.job.Base, Logger: s.options.Logger,
		OnWait: func(reason string) { s.reportWait(onSource, reason) },
	})
	if err != nil {
		return err
	}
	loops := &loopCheck{sites: &s.sites, store: s.store, job: s.job, from: low, split: s.split}
	sp, err := l.prepare(ctx, stopping, s, log, loops)
	if err != nil {
		_ = log.Close() // err says more
		return err
	}
	bounded := s.known.until.Bound(log, low).Live(l.server, log.Info())
	// A promotion ends the reading inside a transaction too, since a lost source would never send the rest.
	receiving, stopReceiving := context.WithCancelCause(ctx)
	context.AfterFunc(stopping, func() {
		if cause := context.Cause(stopping); isPromotion(cause) {
			stopReceiving(cause)
		}
	})
	defer stopReceiving(nil)
	if sp == nil {
		defer log.Close()
		return s.runPipeline(ctx, stopping, input{log: interruptibleLog{bounded, receiving}, check: loops}).err
	}
	scope := s.scope().Through(sp.AtReader)
	scope.Seen = func(name schema.Name) { s.cache.Expect(scope.Filter.Target(name)) }
	redacted := scope.Redact(bounded)
	s.group.Go(func() error {
		defer log.Close()
		// What ends the filling reaches the reader after the last record.
		_ = sp.Fill(receiving, low.Server, low, redacted)
		return nil
	})
	end := s.runPipeline(ctx, stopping, input{log: sp, spool: sp, check: loops})
	sp.Close()
	if !s.needsSpool(sp, end) {
		if err := sp.Remove(); err != nil {
			s.options.Logger.Warn("the spool could not be removed", "cause", err)
		}
	}
	return end.err
}

// interruptibleLog is a log whose waits also end with a context of its own.
type interruptibleLog struct {
	sequencer.Log
	receiving context.Context //nolint:containedctx // it is a signal, not a call's scope
}

func (l interruptibleLog) Next(ctx context.Context) (binlog.Record, error) {
	if l.Buffered() {
		return l.Log.Next(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.receiving, func() { cancel(context.Cause(l.receiving)) })()
	return l.Log.Next(ctx)
}

// prepare makes sure that the job can go on from an open log, and returns its spool, or nil.
func (l liveSource) prepare(ctx, stopping context.Context, s *session, log *stream.Log, loops *loopCheck) (*spool.Spool, error) {
	low := s.from.LowWatermark
	if err := l.checkSameServer(stopping, s, log.Info()); err != nil {
		return nil, err
	}
	if err := s.sweepSpools(stopping, true); err != nil {
		return nil, err
	}
	if err := s.known.until.Check(stopping, l.server, low); err != nil {
		return nil, err
	}
	until, err := s.known.until.Pin(stopping, l.server)
	if err != nil {
		return nil, err
	}
	s.known.until = until
	if server := log.Info().UUID; server != low.Server {
		return nil, s.switchServer(stopping, log, server)
	}
	if err := loops.run(stopping); err != nil {
		return nil, err
	}
	if err := noteLiveEvents(stopping, l.server, s.store, s.job); err != nil {
		return nil, err
	}
	s.logReplaying(l.server)
	if s.options.consistency() == pipeline.ConsistencyTransaction || s.plan.withoutSpool {
		return nil, nil
	}
	return s.createSpool(ctx)
}

// checkSameServer makes sure, for a job that knows its log only from files and by position, that the source is that log's server.
func (l liveSource) checkSameServer(ctx context.Context, s *session, live stream.Info) error {
	low := s.from.LowWatermark
	known, err := s.serverID(ctx)
	if err != nil || low.ByGTID {
		return err
	}
	if low.Server != "" {
		return s.storeServerID(ctx, known, live.ServerID)
	}
	refusal := &errclass.Error{
		Class: errclass.NeedsPerson, Subject: "the source " + l.server.String(),
		Advice: advice.Words("point --source at the server that wrote the files, since a file position holds on one server only"),
	}
	if known != 0 && known != live.ServerID {
		refusal.Cause = fmt.Sprintf("it has server_id %d, and the job's position %s is in the files of server_id %d", live.ServerID, low.Next, known)
		return refusal
	}
	last, err := stream.LastCommit(ctx, l.server, low)
	if err != nil || last.IsZero() || low.Time.IsZero() || last.Equal(low.Time) {
		return err
	}
	refusal.Cause = fmt.Sprintf("its last transaction before %s is not the one that the job has from the files", low.Next)
	return refusal
}

func (l liveSource) backlog(ctx context.Context, source *probe, from binlog.Position) (bytes uint64, counted bool) {
	answered := source.ask(ctx, func(ctx context.Context, conn *db.Conn) (err error) {
		bytes, err = stream.BacklogBytes(ctx, conn, from)
		return err
	})
	if !answered || from.File == "" {
		return 0, false
	}
	return bytes, true
}

func (l liveSource) reread(ctx context.Context, server string, from binlog.Position, read func(iter.Seq[binlog.Event])) {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	conn, info, err := stream.Connect(ctx, l.server)
	if err != nil {
		return
	}
	_ = conn.Close() // nothing was written
	if info.UUID == server {
		read(new(stream.Scanner).ScanFrom(ctx, l.server, info, from))
	}
}
