package feed

import (
	"context"
	"errors"
	"fmt"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/state"
)

// tap passes records to the decoder, and keeps those of an XA transaction.
type tap struct {
	log        Log
	beforeWait func()
	bytes      int64
	format     binlog.Record
	// head holds a transaction's first records until its kind is known.
	head    []binlog.Record
	heading bool
	writer  *state.XAWriter
}

func (t *tap) Next(ctx context.Context) (binlog.Record, error) {
	if t.beforeWait != nil && !t.log.Buffered() {
		t.beforeWait()
	}
	record, err := t.log.Next(ctx)
	if err != nil {
		return record, err
	}
	t.bytes += int64(len(record.Data))
	if _, starts := record.GTID(); starts {
		clear(t.head)
		t.head, t.heading = t.head[:0], true
	}
	switch {
	case record.IsFormat():
		t.format = record
	case t.writer != nil:
		err = t.writer.Add(ctx, record)
	case t.heading:
		t.head = append(t.head, record)
	}
	return record, err
}

type xaState struct {
	// started is the transaction that began with XA START and is yet to be stored.
	started *binlog.XID
	// stored yields the rows that commit takes into effect.
	stored *binlog.Decoder
	commit *binlog.Commit
}

// resolved returns the next event, with an XA transaction's rows at its commit.
// Whether one is committed in one phase shows only at its end, so all are stored first.
func (f *Feed) resolved(ctx context.Context) (binlog.Event, error) {
	if f.xa.stored != nil {
		return f.nextStored(ctx)
	}
	if f.xa.started != nil {
		commit, err := f.storeXA(ctx)
		if err != nil {
			return nil, err
		}
		return f.decide(ctx, commit)
	}
	event, err := f.decoder.Next(ctx)
	switch e := event.(type) {
	case *binlog.Begin:
		f.tap.heading, f.xa.started = false, e.XA
	case *binlog.Commit:
		if e.Outcome == binlog.XACommitted || e.Outcome == binlog.XARolledBack {
			return f.decide(ctx, e)
		}
	}
	return event, err
}

// storeXA copies the transaction to the target, up to the Commit that it returns.
func (f *Feed) storeXA(ctx context.Context) (*binlog.Commit, error) {
	xid := *f.xa.started
	writer := f.store.PrepareXA(xid.String(), f.mark.Transactions+1)
	for _, record := range append([]binlog.Record{f.tap.format}, f.tap.head...) {
		if err := writer.Add(ctx, record); err != nil {
			return nil, err
		}
	}
	f.tap.writer, f.xa.started = writer, nil
	defer func() { f.tap.writer = nil }()
	for {
		event, err := f.decoder.Next(ctx)
		if err != nil {
			return nil, err
		}
		if commit, ok := event.(*binlog.Commit); ok {
			ended := *commit
			ended.XID = xid
			return &ended, writer.Close(ctx)
		}
	}
}

func (f *Feed) decide(ctx context.Context, commit *binlog.Commit) (binlog.Event, error) {
	switch commit.Outcome {
	case binlog.XAPrepared:
		return commit, nil
	case binlog.XARolledBack, binlog.RolledBack:
		return commit, f.store.FinishXA(ctx, commit.XID.String(), f.mark.Transactions+1)
	case binlog.Committed, binlog.XACommitted:
	}
	records, err := f.store.ReadXA(ctx, commit.XID.String())
	if errors.Is(err, state.ErrNoXA) {
		err = &fault.Error{
			Class: fault.NeedsPerson, Subject: "XA transaction " + commit.XID.String(),
			Cause: "it commits here, but was prepared before the job's start, so its rows were never read",
			At:    Place(f.begin.GTID, f.begin.Position),
			Next: "partwise skip goes past it, and partwise verify --repair then brings its rows over; " +
				"or start a new job from a point at which no XA transaction is pending, as --from now does",
		}
		if f.unprepared != nil {
			err = f.unprepared(ctx, err)
		}
		return commit, err
	} else if err != nil {
		return nil, err
	}
	f.xa.stored, f.xa.commit = binlog.NewDecoder(records), commit
	return f.nextStored(ctx)
}

func (f *Feed) nextStored(ctx context.Context) (binlog.Event, error) {
	for {
		event, err := f.xa.stored.Next(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the stored XA transaction %s: %w", f.xa.commit.XID, err)
		}
		switch event.(type) {
		case *binlog.Rows, *binlog.Statement:
			return event, nil
		case *binlog.Commit:
			commit := f.xa.commit
			f.xa = xaState{}
			return commit, f.store.FinishXA(ctx, commit.XID.String(), f.mark.Transactions+1)
		}
	}
}

// Place names a position in the log for people.
func Place(gtid binlog.GTID, position binlog.Position) string {
	if gtid == (binlog.GTID{}) {
		return position.String()
	}
	return fmt.Sprintf("%s (%s)", gtid, position)
}
