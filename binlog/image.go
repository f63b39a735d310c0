package binlog

import (
	"bytes"
	"slices"
)

// State says what an image holds for a column.
type State uint8

// The states of a Cell.
const (
	Absent State = iota // not logged, as in a minimal image
	Null
	Set
	Diff // changes to a JSON value; see ParseJSONDiffs
)

// Cell is one column of an Image. The accessors of Column read its value.
type Cell struct {
	State State
	// Raw is the value as stored, without a length prefix. It is the value itself
	// for VARCHAR, VARBINARY, BLOB, TEXT, VECTOR (little-endian float32s) and
	// geometry (SRID, then WKB). CHAR lacks its trailing spaces and BINARY its
	// trailing zero bytes, up to Column.Length.
	Raw []byte
}

// Image is a row before or after a change.
type Image struct {
	table   *TableMap
	columns []uint16 // those logged
	data    []byte
	partial bool
}

// Bytes returns the image as logged: its part of Row.Raw.
func (im Image) Bytes() []byte { return im.data }

// FullImage returns the image that data starts with. That must have every column, and come from a Rows of this table.
func (t *TableMap) FullImage(data []byte) Image {
	size := t.walk(t.all, data, nil)
	return Image{table: t, columns: t.all, data: data[:size:size]}
}

// Cells returns one Cell for each column of the table, in buf if it is large enough.
func (im Image) Cells(buf []Cell) []Cell {
	if im.table == nil {
		return buf[:0]
	}
	cells := slices.Grow(buf[:0], len(im.table.Columns))[:len(im.table.Columns)]
	clear(cells)
	data := im.data
	var diffs []byte
	if im.partial {
		diffs, data, _ = im.table.cutDiffBitmap(data)
	}
	im.table.walk(im.columns, data, cells)
	if len(diffs) > 0 {
		for i, column := range im.table.jsonColumns {
			if bitSet(diffs, i) && cells[column].State == Set {
				cells[column].State = Diff
			}
		}
	}
	return cells
}

// Every reports whether a test holds for every image of an event, in one pass that needs no Count. Before each call,
// cells is set to the table's first len(cells) columns; one that an update's after image lacks is as it was before.
// The result is false for images that do not fit the table map, and for an update that may hold JSON diffs.
func (r *Rows) Every(cells []Cell, holds func() bool) bool {
	if r.Partial {
		return false
	}
	var w walker
	w.prepare(r)
	rest := r.Images
	next := func(columns []uint16) bool {
		size := r.Table.walk(columns, rest, cells)
		rest = rest[max(size, 0):]
		return size >= 0 && holds()
	}
	clear(cells)
	for {
		left := len(rest)
		if r.Op != Insert && !next(w.before) || r.Op != Delete && !next(w.after) {
			return false
		}
		if len(rest) == 0 || len(rest) == left {
			return len(rest) == 0
		}
		if r.Op == Update {
			clear(cells)
		}
	}
}

// walk returns the size of the image that starts data, or -1 if it does not
// fit. It fills in the cells that are given, which stand for the table's first columns.
func (t *TableMap) walk(columns []uint16, data []byte, cells []Cell) int {
	at := bitmapSize(len(columns)) // the image starts with its NULL bits
	if at > len(data) {
		return -1
	}
	for i, column := range columns {
		if bitSet(data, i) {
			if int(column) < len(cells) {
				cells[column] = Cell{State: Null}
			}
			continue
		}
		s := t.storage[column]
		size := uint64(s.fixed)
		if s.prefix > 0 {
			from := at
			at += int(s.prefix)
			if at > len(data) {
				return -1
			}
			size = littleEndian(data[from:at])
			if size > uint64(s.limit) {
				return -1
			}
		}
		if size > uint64(len(data)-at) {
			return -1
		}
		end := at + int(size)
		if int(column) < len(cells) {
			cells[column] = Cell{Set, data[at:end:end]}
		}
		at = end
	}
	return at
}

// cutDiffBitmap splits off what precedes the after image of a partial update: the value
// options and, if they announce JSON diffs, a bit for every JSON column, logged or not.
func (t *TableMap) cutDiffBitmap(data []byte) (diffs, rest []byte, ok bool) {
	const partialJSON = 1
	c := cursor{rest: data}
	options := c.packed()
	if options == partialJSON {
		diffs = c.take(uint64(bitmapSize(len(t.jsonColumns))))
	}
	return diffs, c.rest, !c.bad && options <= partialJSON
}

// logged lists the columns whose bits are set.
func (t *TableMap) logged(bitmap []byte) []uint16 {
	if allSet(bitmap, len(t.all)) {
		return t.all
	}
	columns := make([]uint16, 0, len(t.all))
	for _, column := range t.all {
		if bitSet(bitmap, int(column)) {
			columns = append(columns, column)
		}
	}
	return columns
}

func allSet(bitmap []byte, n int) bool {
	for _, b := range bitmap[:n/8] {
		if b != 0xff {
			return false
		}
	}
	return n%8 == 0 || bitmap[n/8]|0xff<<(n%8) == 0xff
}

// walker finds the rows in the images of one event.
type walker struct {
	table         *TableMap
	op            Op
	partial       bool
	present       []byte
	before, after []uint16
}

// reuse is prepare for a walker that outlives r. It costs next to nothing if r has
// the same table and columns as the last event, and keeps none of r's bytes.
func (w *walker) reuse(r *Rows) {
	if w.table != r.Table || w.op != r.Op || w.partial != r.Partial || !bytes.Equal(w.present, r.Present) {
		w.prepare(r)
		w.present = append(w.present[:0], r.Present...)
	}
}

func (w *walker) prepare(r *Rows) {
	w.table, w.op, w.partial, w.before, w.after = r.Table, r.Op, r.Partial, nil, nil
	size := bitmapSize(len(r.Table.Columns))
	if r.Op != Insert {
		w.before = r.Table.logged(r.Present[:size])
	}
	if r.Op != Delete {
		w.after = r.Table.logged(r.Present[len(r.Present)-size:])
	}
}

// measure returns the sizes of both images of the row that starts data.
func (w *walker) measure(data []byte) (before, after int, ok bool) {
	if w.op != Insert {
		before = w.table.walk(w.before, data, nil)
		if before < 0 || w.op == Delete {
			return before, 0, before >= 0
		}
	}
	rest := data[before:]
	if w.partial {
		_, rest, ok = w.table.cutDiffBitmap(rest)
		if !ok {
			return 0, 0, false
		}
	}
	size := w.table.walk(w.after, rest, nil)
	return before, len(data) - before - len(rest) + size, size >= 0
}

// count returns the number of rows, or 0 unless they fill data exactly.
func (w *walker) count(data []byte) int {
	for rows := 1; ; rows++ {
		before, after, ok := w.measure(data)
		switch size := before + after; {
		case ok && size == len(data):
			return rows
		case !ok || size == 0:
			return 0
		default:
			data = data[size:]
		}
	}
}

func (w *walker) row(raw []byte, before int) Row {
	return Row{
		Raw:    raw,
		Before: Image{table: w.table, columns: w.before, data: raw[:before]},
		After:  Image{table: w.table, columns: w.after, data: raw[before:], partial: w.partial},
	}
}
