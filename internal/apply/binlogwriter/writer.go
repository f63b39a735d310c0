// Package binlogwriter applies the source's row images as they are, merged into
// large BINLOG statements.
package binlogwriter

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/writeset"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/table/binlogenc"
	"github.com/partwise/partwise/schema"
)

const (
	// statementSize is the bytes of events at which a statement is sent.
	statementSize = 1 << 20
	// firstSize replaces it while the target has nothing to work on.
	firstSize = 128 << 10
	// headroom covers all that a statement holds besides rows and one table map.
	headroom = 2048
)

// Table holds what the writer needs to send rows to one table of the target. Goroutines may share it.
type Table struct {
	tableMap []byte
	keys     *writeset.Table
	// sameColumns means that the target has no extra columns. Only then can a delete and an insert become an update,
	// which would keep their values where the insert resets them.
	sameColumns bool
	// nullableUnique means that the target has a unique key on columns, but none that identifies every row.
	nullableUnique bool
	// primary is the columns that a before image may be cut to, or nil.
	primary []int
}

// NewTable prepares to write rows to a table of the target. With keys nil, changes
// keep their order; otherwise independent ones are merged and repeated ones compacted.
func NewTable(logged *binlog.TableMap, target *schema.Table, keys *writeset.Table) *Table {
	return &Table{
		tableMap: binlogenc.RenamedMap(logged, target.Name), keys: keys, sameColumns: len(target.Columns) == len(logged.Columns),
		primary:        lookupColumns(logged, target),
		nullableUnique: target.RowKey() == nil && slices.ContainsFunc(target.Keys, func(k schema.Key) bool { return k.Unique && k.Parts[0].Column != "" }),
	}
}

// PacketFor returns the max_allowed_packet that an event needs when it is sent whole.
func (t *Table) PacketFor(event *binlog.Rows) int {
	return base64.StdEncoding.EncodedLen(len(t.tableMap) + len(event.Images) + headroom)
}

// Writer sends rows on one connection, and builds each statement while the target runs the last. The rows that it is
// given reach the target by the next Flush at the latest. Until that or Discard, nothing else may use the connection.
type Writer struct {
	conn *db.Conn
	// limit is the bytes of events that fit in one packet.
	limit    int
	encoder  binlogenc.Encoder
	narrower narrower
	// answer gives the result of the statement that is under way, and is nil if there is none. sent has its events.
	answer chan error
	sent   []byte
}

// Open readies a connection that has no open transaction. packet is its max_allowed_packet.
func Open(ctx context.Context, conn *db.Conn, packet int) (*Writer, error) {
	w := &Writer{conn: conn, limit: min(statementSize, base64.StdEncoding.DecodedLen(packet)-headroom)}
	// The format description leaves the session waiting for a GTID and clears its GTID tag, so gtid_next is restored
	// after it.
	next, err := conn.QueryValue(ctx, "SELECT @@SESSION.gtid_next")
	if err != nil {
		return nil, err
	}
	if err := w.send(ctx, binlogenc.FormatDescription()); err != nil {
		return nil, err
	}
	_, err = conn.Exec(ctx, "SET gtid_next = "+db.Text(next))
	return w, err
}

// Write applies events of one table map with the effect of applying them in
// order. when is the time that the target's defaults see. After an error the
// transaction must be rolled back, and the writer holds nothing.
func (w *Writer) Write(ctx context.Context, t *Table, events []*binlog.Rows, when time.Time) error {
	e := &w.encoder
	e.Timestamp = uint32(when.Unix())
	for _, r := range arrange(events, t) {
		like, rows := w.narrower.narrow(r, t)
		begun := false
		for row := range rows {
			size := len(row.before) + len(row.after)
			if len(e.Events)+len(t.tableMap)+size > w.limitFor(t) {
				if err := w.start(ctx); err != nil {
					return err
				}
			}
			if !begun || len(e.Events) == 0 {
				e.BeginRows(t.tableMap, like)
				begun = true
			}
			if size <= w.limit {
				e.Events = append(append(e.Events, row.before...), row.after...)
			} else if err := w.sendLarge(ctx, row); err != nil {
				return err
			}
		}
	}
	return nil
}

// limitFor is the size at which the statement being built ends. Without a key, another statement may mean another scan.
func (w *Writer) limitFor(t *Table) int {
	if w.answer == nil && t.primary != nil {
		return min(firstSize, w.limit)
	}
	return w.limit
}

// start sends the buffered events once the statement under way has succeeded, and does not wait for the answer.
func (w *Writer) start(ctx context.Context) error {
	events, err := w.take()
	if err != nil || len(events) == 0 {
		return err
	}
	answer := make(chan error, 1)
	w.answer, w.sent, w.encoder.Events = answer, events, w.sent[:0]
	go func() { answer <- w.send(ctx, events) }()
	return nil
}

// Flush sends the events that Write has buffered, and waits until the target has applied all.
func (w *Writer) Flush(ctx context.Context) error {
	events, err := w.take()
	if err != nil || len(events) == 0 {
		return err
	}
	return w.send(ctx, events)
}

// Discard drops the buffered events. It waits for the statement under way, and returns its error.
func (w *Writer) Discard() error {
	_, err := w.take()
	return err
}

// take empties the buffer, and returns its events with the error of the statement under way.
func (w *Writer) take() (events []byte, err error) {
	w.encoder.EndStatement()
	events, w.encoder.Events = w.encoder.Events, w.encoder.Events[:0]
	if w.answer != nil {
		err, w.answer = <-w.answer, nil
	}
	return events, err
}

// sendLarge completes the open event with a row that fills a statement, and sends it without a copy.
func (w *Writer) sendLarge(ctx context.Context, row rowBytes) error {
	w.encoder.EndStatementBefore(len(row.before) + len(row.after))
	events, err := w.take()
	if err != nil {
		return err
	}
	return w.send(ctx, events, row.before, row.after)
}

// send encodes consecutive pieces of events straight into the connection.
func (w *Writer) send(ctx context.Context, pieces ...[]byte) error {
	const opening, closing = "BINLOG '", "'"
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	return w.conn.ExecStream(ctx, len(opening)+base64.StdEncoding.EncodedLen(size)+len(closing), func(out io.Writer) {
		_, _ = io.WriteString(out, opening)
		text := base64.NewEncoder(base64.StdEncoding, out)
		for _, piece := range pieces {
			_, _ = text.Write(piece)
		}
		_ = text.Close()
		_, _ = io.WriteString(out, closing)
	})
}

// Check returns an *errclass.Error if BINLOG statements are refused or unsafe on the target.
func Check(ctx context.Context, conn *db.Conn) error {
	// The server checks privileges first. If they suffice, the empty statement is a syntax error.
	switch _, err := conn.Exec(ctx, "BINLOG ''"); {
	case errclass.Denied(err) || db.Code(err) == mysql.ER_NOT_SUPPORTED_YET || db.Code(err) == mysql.ER_UNSUPPORTED_PS:
		return &errclass.Error{Class: errclass.Precondition, Cause: "the target does not allow this account the BINLOG statement",
			Advice: advice.Grant(advice.Target, "*.*", "REPLICATION_APPLIER").Then(advice.Retry()).Or(advice.Again("--writer", "sql"))}
	case db.Code(err) != mysql.ER_SYNTAX_ERROR && err != nil:
		return err
	}
	rows, err := conn.Query(ctx, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('replica_skip_errors', 'slave_skip_errors') AND Value NOT IN ('', 'OFF')")
	if err == nil && len(rows) > 0 {
		return &errclass.Error{Class: errclass.Precondition,
			Cause:  fmt.Sprintf("the target has %s=%s, under which a BINLOG statement drops rows in silence", rows[0][0].String, rows[0][1].String),
			Advice: advice.Again("--writer", "sql").Or(advice.Restart(advice.Target, rows[0][0].String, "OFF").Then(advice.Retry()))}
	}
	return err
}
