// Package feed turns a source's log into the numbered rows that a job applies.
//
// It is the one place where rows get their numbers and the log its digest, and
// it moves the rows of an XA transaction from its prepare to its commit.
package feed

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/internal/schedule"
	"github.com/partwise/partwise/internal/state"
)

// ErrOtherLog says that the log does not hold, under the same numbers, the rows
// that earlier runs committed above the mark.
var ErrOtherLog = errors.New("the log differs from the one that was partly applied")

// Log is a source's records.
type Log interface {
	binlog.Reader
	// Buffered reports whether Next will very likely not wait.
	Buffered() bool
}

// Config says where a Feed starts.
type Config struct {
	Log Log
	// Server is the server_uuid of the log.
	Server string
	From   progress.Progress
	Store  *state.Store
	// Unprepared, if not nil, may overrule the refusal of an XA COMMIT whose prepare was never read.
	Unprepared func(ctx context.Context, refusal error) error
	// BeforeWait is called when the log has nothing more for now.
	BeforeWait func()
}

// Feed yields binlog events. Begin and Commit enclose the rows that take effect
// at that commit, so the three XA outcomes need no care.
type Feed struct {
	tap        *tap
	decoder    *binlog.Decoder
	store      *state.Store
	server     string
	unprepared func(context.Context, error) error
	// mark is the last boundary that was read, and at the end of the last row.
	mark    progress.Mark
	at      progress.Point
	horizon progress.Point
	begin   *binlog.Begin
	end     schedule.End
	// table and op are those of the last row in the digest.
	table *binlog.TableMap
	op    binlog.Op
	// digestBefore is the digest before the last event's rows.
	digestBefore uint32
	buf          []byte
	xa           xaState
	undo         undoState
}

// New returns a feed that starts at the mark.
func New(c Config) *Feed {
	t := &tap{log: c.Log, beforeWait: c.BeforeWait}
	f := &Feed{
		tap: t, decoder: binlog.NewDecoder(t), store: c.Store, server: c.Server, unprepared: c.Unprepared,
		mark: c.From.Mark, at: c.From.Mark.Point, horizon: c.From.Horizon,
	}
	f.mark.GTIDs = f.mark.GTIDs.Clone()
	return f
}

// At is the point after the last event.
func (f *Feed) At() progress.Point { return f.at }

// Mark is the last boundary read. Its GTID set changes with the next one.
func (f *Feed) Mark() *progress.Mark { return &f.mark }

// End describes the last Commit or Idle.
func (f *Feed) End() schedule.End { return f.end }

// PastHorizon reports whether all rows that earlier runs committed have been read.
func (f *Feed) PastHorizon() bool { return f.at.Seq >= f.horizon.Seq }

// Bytes is how much of the log has been read.
func (f *Feed) Bytes() int64 { return f.tap.bytes }

// Next returns the next event. After an error the feed is of no use.
func (f *Feed) Next(ctx context.Context) (binlog.Event, error) {
	for {
		event, err := f.surviving(ctx)
		if err != nil {
			return nil, err
		}
		switch e := event.(type) {
		case *binlog.Rows:
			f.foldGTID()
			return e, f.number(e)
		case *binlog.Statement:
			// Servers word a statement differently, so only its place counts.
			f.table = nil
			f.foldGTID()
			return e, f.advance(1, []byte{'S'})
		case *binlog.Begin:
			f.begin, f.table = e, nil
		case *binlog.Commit:
			f.pass(schedule.End{Transaction: true, GTID: f.begin.GTID, Time: f.begin.Time, Server: f.server, Next: e.Next})
		case *binlog.Idle:
			if e.Next == f.mark.Next {
				continue
			}
			f.pass(schedule.End{Server: f.server, Next: e.Next})
		}
		return event, nil
	}
}

// foldGTID adds a transaction's GTID with its first row. The digest must move
// only with the row number, since a mark takes it from the last row before it.
func (f *Feed) foldGTID() {
	if gtid := &f.begin.GTID; f.at.Seq == f.mark.Seq {
		f.buf = append(append(f.buf[:0], gtid.Tag...), gtid.UUID[:]...)
		f.fold(binary.LittleEndian.AppendUint64(f.buf, uint64(gtid.Number)))
	}
}

func (f *Feed) pass(end schedule.End) {
	f.end = end
	end.Apply(&f.mark, f.at)
}

// number folds rows into the digest in a way that does not depend on where one
// event ends and the next begins, since another server may cut them elsewhere.
func (f *Feed) number(rows *binlog.Rows) error {
	if t := rows.Table; f.table == nil || rows.Op != f.op || t != f.table && (t.Name != f.table.Name || t.DB != f.table.DB) {
		f.buf = append(append(append(f.buf[:0], t.DB...), t.Name...), byte(rows.Op))
		f.fold(f.buf)
	}
	f.table, f.op = rows.Table, rows.Op
	f.digestBefore = f.at.Digest
	if n := f.horizon.Seq - f.at.Seq; !f.PastHorizon() && n < uint64(rows.Count) && f.DigestWithin(rows, int(n)) != f.horizon.Digest {
		return ErrOtherLog
	}
	return f.advance(rows.Count, rows.Images)
}

// DigestWithin returns the digest after the first n rows of the last event.
func (f *Feed) DigestWithin(rows *binlog.Rows, n int) uint32 {
	return crc32.Update(f.digestBefore, castagnoli, rows.Slice(0, n).Images)
}

func (f *Feed) advance(rows int, content []byte) error {
	f.at.Seq += uint64(rows)
	if f.fold(content); f.at.Seq == f.horizon.Seq && f.at != f.horizon {
		return ErrOtherLog
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (f *Feed) fold(content []byte) { f.at.Digest = crc32.Update(f.at.Digest, castagnoli, content) }
