package binlog

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Redactor removes from records what must not be stored: the rows and statements that its
// caller leaves out, and what a Decoder ignores (query texts, user variables and loaded files).
//
// Each record gives one record, at the same position. Only a Decoder can read the result, and
// it fails wherever it would have on the original. Records must come in order, a format description first.
type Redactor struct {
	// KeepsRows reports whether a table's rows stay. The others are decoded as Omitted.
	KeepsRows func(db, table string) bool
	// Replacement returns the statement to store in place of a logged one, or "" if that stays.
	Replacement func(*Statement) string
	// Cuts, unless nil, reports whether only some rows or columns of a table stay. Cut then returns the events that
	// take the place of one, under the same table map. Neither it nor they are used after the call to Redact.
	Cuts func(db, table string) bool
	Cut  func(context.Context, *Rows) ([]*Rows, error)
	// Drops, unless nil, may spare Cut an event of which nothing stays. The event's images have not been measured, and
	// its Count is 1. The record that stands for it is valid only until the next call to Redact.
	Drops func(context.Context, *Rows) bool

	format  *Format
	tables  tableCache
	walker  walker
	payload payload
	zstd    *zstd.Encoder
	// rows, content and dropped are reused, since a bulk load may log an event for each row.
	rows    Rows
	content []byte
	dropped [placeholderHeaderSize]byte
	// probing says that a compressed transaction is only being searched for an event to replace.
	probing bool
	cutErr  error
}

// Redact returns the record itself if all of it stays. Its only errors are those of Cut, and they are final.
func (r *Redactor) Redact(ctx context.Context, record Record) (Record, error) {
	replaced, err := r.redactRecord(ctx, record)
	switch {
	case r.cutErr != nil:
		return Record{}, r.cutErr
	case len(record.Data) < headerSize:
	case err != nil:
		// What cannot be read may hold anything.
		record.Data = placeholder(record.Data, forFailure, []byte(err.Error()))
	case replaced != nil:
		record.Data = replaced
	}
	return record, nil
}

func (r *Redactor) redactRecord(ctx context.Context, record Record) ([]byte, error) {
	event := record.Data
	switch {
	case len(event) < headerSize || sizeOf(event) != len(event):
		return nil, malformed("event header")
	case record.IsFormat():
		r.format, _ = parseFormat(event) // a Decoder fails at it as well
		r.tables = tableCache{}
		return nil, nil
	case r.format == nil:
		return nil, errNoFormat
	case typeOf(event) == payloadEvent:
		return r.redactPayload(ctx, record)
	}
	return r.redactEvent(ctx, event, r.format.body(event), record.Position, record.Open)
}

// redactEvent returns nil for an event that stays. open says that its transaction goes on after it.
func (r *Redactor) redactEvent(ctx context.Context, event, body []byte, at Position, open bool) ([]byte, error) {
	switch t := typeOf(event); t {
	case tableMapEvent:
		if err := r.tables.add(body, r.format); err != nil {
			return nil, err
		}
		if kept, _ := r.treatment(); kept {
			return nil, nil
		}
		return placeholder(event, forNothing, nil), nil
	case insertEvent, updateEvent, deleteEvent, partialUpdateEvent, insertV1Event, updateV1Event, deleteV1Event:
		return r.redactRows(ctx, event, body)
	case queryEvent, executeLoadEvent:
		return r.redactQuery(event, body, at, open)
	case rowsQueryEvent, userVarEvent, intvarEvent, beginLoadEvent, appendBlockEvent, transactionContextEvent:
		return placeholder(event, forNothing, nil), nil
	default:
		return nil, nil
	}
}

// treatment gives the answers of KeepsRows and Cuts for the table that was last mapped or looked up.
func (r *Redactor) treatment() (kept, cut bool) {
	t := r.tables.last
	if !t.asked {
		t.asked, t.kept = true, r.KeepsRows(t.table.DB, t.table.Name)
		t.cut = t.kept && r.Cuts != nil && r.Cuts(t.table.DB, t.table.Name)
	}
	return t.kept, t.cut
}

func (r *Redactor) redactRows(ctx context.Context, event, body []byte) ([]byte, error) {
	c := cursor{rest: body}
	table, flags := r.tables.mapped(c.fixed(tableIDSize)), c.u16()
	if flags&FlagStatementEnd != 0 {
		defer r.tables.endStatement()
	}
	var kept, cut bool
	if table != nil {
		kept, cut = r.treatment()
	}
	if kept && !cut {
		return nil, nil
	}
	rows := &r.rows
	if err := rows.parseHeader(typeOf(event), body, &r.tables); err != nil {
		return nil, err
	}
	// A Decoder needs the event that ends a statement.
	if cut && r.Drops != nil && !r.probing && flags&FlagStatementEnd == 0 && r.Drops(ctx, rows) {
		return placeholderIn(r.dropped[:], event, forCut, nil), nil
	}
	if err := rows.measure(&r.walker); err != nil {
		return nil, err
	}
	if cut {
		return r.cutRows(ctx, event, rows)
	}
	o := Omitted{
		DB: rows.Table.DB, Table: rows.Table.Name, Op: rows.Op, Count: rows.Count, Columns: len(rows.Table.Columns),
		Size: uint32(len(rows.Images)), CRC: crc32.Checksum(rows.Images, digestTable),
	}
	return placeholder(event, forRows, o.encode(flags)), nil
}

func (r *Redactor) cutRows(ctx context.Context, event []byte, rows *Rows) ([]byte, error) {
	if r.probing {
		return event, nil
	}
	var kept []*Rows
	kept, r.cutErr = r.Cut(ctx, rows)
	r.content = encodeCut(r.content[:0], rows, kept)
	replaced := placeholder(event, forCut, r.content)
	if cap(r.content) > slabSize {
		r.content = nil
	}
	return replaced, r.cutErr
}

func (r *Redactor) redactQuery(event, body []byte, at Position, open bool) ([]byte, error) {
	q, err := splitQuery(typeOf(event), body)
	if err != nil || typeOf(event) == queryEvent && verbOf(q.sql) != verbOther {
		return nil, err
	}
	statement, err := q.statement(event, at, r.format)
	if err != nil {
		return nil, err
	}
	text := r.Replacement(statement)
	if text == "" {
		return nil, nil
	}
	content := []byte{0}
	if open {
		content[0] = 1
	}
	return placeholder(event, forStatement, append(content, text...)), nil
}

var errReplaced = errors.New("an event is replaced")

// redactPayload first checks whether any inner event is replaced, since most transactions need not be compressed again.
func (r *Redactor) redactPayload(ctx context.Context, record Record) ([]byte, error) {
	r.probing = true
	err := r.eachInner(ctx, record, func(_ []byte, replaced bool) error {
		if replaced {
			return errReplaced
		}
		return nil
	})
	r.probing = false
	if !errors.Is(err, errReplaced) {
		return nil, err
	}
	if r.zstd == nil {
		// With a concurrency of 1 it starts no goroutine.
		r.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
		if err != nil {
			return nil, err
		}
	}
	var packed bytes.Buffer
	r.zstd.Reset(&packed)
	defer r.zstd.Reset(nil) // lets go of the compressed bytes
	err = r.eachInner(ctx, record, func(event []byte, _ bool) error {
		_, err := r.zstd.Write(event)
		return err
	})
	if err = errors.Join(err, r.zstd.Close()); err != nil {
		return nil, err
	}
	return placeholder(record.Data, forPayload, packed.Bytes()), nil
}

// eachInner visits the events of a compressed transaction as they are to be stored.
func (r *Redactor) eachInner(ctx context.Context, record Record, visit func(event []byte, replaced bool) error) error {
	if err := r.payload.open(record, r.format.body(record.Data)); err != nil {
		return err
	}
	defer r.payload.release()
	for more := true; more; {
		event, err := r.payload.next()
		if err != nil {
			return err
		}
		_, err = r.payload.events.peek(1)
		more = !errors.Is(err, io.EOF)
		replaced, err := r.redactEvent(ctx, event, event[headerSize:], record.Position, more)
		if err != nil {
			return visit(placeholder(event, forFailure, []byte(err.Error())), true)
		}
		if replaced != nil {
			event = replaced
		}
		if err := visit(event, replaced != nil); err != nil {
			return err
		}
	}
	return nil
}
