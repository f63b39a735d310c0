package writeset

import (
	"bytes"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/schema"
)

// ForeignKey is a foreign key of the target. Each table's name must be spelled the same way in all of them.
type ForeignKey struct {
	Child, Parent schema.Name
	// Columns are empty if they are not known.
	Columns, ParentColumns []string
	// OnDelete and OnUpdate say that such a change of the parent changes rows of the child.
	OnDelete, OnUpdate bool
}

// Ties computes how foreign keys make one table's changes depend on those of other tables, and on each other.
//
// That relation is not symmetric: two children of one parent are independent. So a change leaves marks and has
// probes, and depends on every earlier change that has left a mark which it probes. There are three kinds of mark:
//
//   - A parent's row marks the value that children refer to. Children that take that value probe it, since their check
//     needs the row and locks it, and so do other rows of the parent, whose key need not be unique.
//   - A child's row marks a value that it takes. Rows of the parent probe it.
//   - A change of a table's index entries marks the table. A check of a foreign key probes the table that it reads,
//     since it may lock gaps there even under READ COMMITTED.
//
// Goroutines may share it.
type Ties struct {
	table uint64
	ends  []end
	// indexed are the logged columns of the indexes that a check may read or begin at. derived means that those indexes
	// have other parts too, which can change with any update.
	indexed []int
	derived bool
}

// end is one table's side of a foreign key.
type end struct {
	// value hashes the same for a parent and its children.
	value key
	// other is the mark of the table on the other side.
	other                      uint64
	parent, onDelete, onUpdate bool
}

// NewTies prepares the foreign keys of the table that they call name. The other arguments are those of New. It returns
// nil if the values of some foreign key cannot be compared here.
func NewTies(logged *binlog.TableMap, positions []int, target *schema.Table, name schema.Name, foreignKeys []ForeignKey) *Ties {
	t := &Ties{table: xxhash.Sum64String(name.String())}
	var leading []string
	for _, f := range foreignKeys {
		salt := xxhash.Sum64String(f.Parent.String() + "\x00" + strings.ToLower(strings.Join(f.ParentColumns, "\x00")))
		for _, side := range []struct {
			parent      bool
			name, other schema.Name
			columns     []string
		}{{true, f.Parent, f.Child, f.ParentColumns}, {false, f.Child, f.Parent, f.Columns}} {
			if side.name != name {
				continue
			}
			parts := tiedParts(logged, positions, target, side.columns)
			if parts == nil {
				return nil
			}
			leading = append(leading, strings.ToLower(side.columns[0]))
			t.ends = append(t.ends, end{key{salt: salt, parts: parts}, xxhash.Sum64String(side.other.String()), side.parent, f.OnDelete, f.OnUpdate})
			for _, p := range parts {
				t.indexed = append(t.indexed, p.column)
			}
		}
	}
	for _, index := range target.Keys {
		// Each entry of a secondary index holds the clustered key, which may be any unique one.
		if index.Primary || index.Unique && !target.Keys[0].Primary || slices.Contains(leading, strings.ToLower(index.Parts[0].Column)) {
			k := uniqueKey(0, index, positions, target)
			t.derived = t.derived || k.derived
			for _, p := range k.parts {
				t.indexed = append(t.indexed, p.column)
			}
		}
	}
	slices.Sort(t.indexed)
	t.indexed = slices.Compact(t.indexed)
	return t
}

// integerTypes gives the logged type that has the bytes of each of the target's.
var integerTypes = map[string]binlog.Type{
	"tinyint": binlog.TypeTiny, "smallint": binlog.TypeShort, "mediumint": binlog.TypeInt24, "int": binlog.TypeLong, "bigint": binlog.TypeLongLong,
}

// tiedParts returns nil unless equal values on the target are certain to hash alike in both tables, whose columns may
// have other types on the source.
func tiedParts(logged *binlog.TableMap, positions []int, target *schema.Table, columns []string) (parts []part) {
	for _, name := range columns {
		i := target.ColumnIndex(name)
		if i < 0 || positions[i] < 0 || target.Columns[i].Generated != schema.NotGenerated {
			return nil
		}
		column, p := target.Columns[i], part{column: positions[i], fold: foldingOf(target.Columns[i])}
		from := logged.Columns[p.column].Type
		isString := from == binlog.TypeVarchar || from == binlog.TypeString
		switch same, isInteger := integerTypes[column.Type]; {
		case isInteger && same == from, isString && strings.HasSuffix(column.Type, "binary"):
		case isString && strings.HasSuffix(column.Type, "char"):
			if p.fold == padded {
				// Only ASCII has the same bytes whatever character sets the two tables have on the source.
				p.fold = letterCase
			}
		default:
			return nil
		}
		parts = append(parts, p)
	}
	return parts
}

// Append appends the marks and probes of every row of an event. ok is false if they cannot be computed or the event may
// cascade; it may then depend on any change of the tied tables.
func (t *Ties) Append(marks, probes []uint64, rows *binlog.Rows) (_, _ []uint64, ok bool) {
	w := tieWriter{Reader: readers.Get().(*Reader), marks: marks, probes: probes, checked: rows.Flags&binlog.FlagNoForeignKeyChecks == 0}
	defer readers.Put(w.Reader)
	for row := range rows.All() {
		w.before, w.after = row.Before.Cells(w.before), row.After.Cells(w.after)
		moved := rows.Op != binlog.Update || t.movesEntries(w.before, w.after)
		if moved {
			w.marks = appendNew(w.marks, len(marks), t.table)
		}
		for i := range t.ends {
			ok = w.addEnd(&t.ends[i], rows.Op, moved)
			if !ok {
				return w.marks, w.probes, false
			}
		}
	}
	return w.marks, w.probes, true
}

// AppendHeld appends the marks of the values that the rows of a delete have for children to refer to. A child that takes
// such a value probes it. ok is false if they cannot be computed.
func (t *Ties) AppendHeld(marks []uint64, rows *binlog.Rows) (_ []uint64, ok bool) {
	r := readers.Get().(*Reader)
	defer readers.Put(r)
	for row := range rows.All() {
		r.before = row.Before.Cells(r.before)
		for i := range t.ends {
			if !t.ends[i].parent {
				continue
			}
			if marks, ok = r.appendKey(marks, &t.ends[i].value, r.before, nil); !ok {
				return marks, false
			}
		}
	}
	return marks, true
}

// appendNew appends a key unless it is the first one from start on.
func appendNew(keys []uint64, start int, key uint64) []uint64 {
	if start < len(keys) && keys[start] == key {
		return keys
	}
	return append(keys, key)
}

// movesEntries reports whether an update may change an entry of an index that foreign keys use.
func (t *Ties) movesEntries(before, after []binlog.Cell) bool {
	return t.derived || slices.ContainsFunc(t.indexed, func(i int) bool {
		return after[i].State != binlog.Absent && (before[i].State != after[i].State || !bytes.Equal(before[i].Raw, after[i].Raw))
	})
}

// tieWriter collects the marks and probes of one event.
type tieWriter struct {
	*Reader
	marks, probes []uint64
	// checked means that the target checks foreign keys for the event, and cascades.
	checked bool
}

// addEnd handles the Reader's row for one side of a foreign key. moved says that the row changes index entries.
func (w *tieWriter) addEnd(e *end, op binlog.Op, moved bool) (ok bool) {
	switch {
	case !e.parent && (op == binlog.Delete || !moved):
		// A parent's row that this one leaves can only go after a check, which probes this table.
		return true
	case !e.parent:
		w.check(e)
		return w.addNewValue(e, op)
	case op == binlog.Insert:
		return w.addNewValue(e, op)
	case !moved:
		// A minimal image has the clustered key. A check through another index does not lock this row.
		return slices.ContainsFunc(e.value.parts, func(p part) bool { return w.before[p.column].State == binlog.Absent }) || w.addValue(e, w.before, nil)
	case w.checked && (op == binlog.Delete && e.onDelete || op == binlog.Update && e.onUpdate):
		return false
	}
	w.check(e)
	return w.addValue(e, w.before, nil) && (op == binlog.Delete || w.addNewValue(e, op))
}

func (w *tieWriter) check(e *end) {
	if w.checked {
		w.probes = append(w.probes, e.other)
	}
}

func (w *tieWriter) addNewValue(e *end, op binlog.Op) (ok bool) {
	if op == binlog.Insert {
		return w.addValue(e, w.after, nil)
	}
	return w.addValue(e, w.after, w.before)
}

// addValue marks and probes a row's value, unless it has a NULL and so refers to nothing.
func (w *tieWriter) addValue(e *end, cells, unchanged []binlog.Cell) (ok bool) {
	var one [1]uint64
	hashed, ok := w.appendKey(one[:0], &e.value, cells, unchanged)
	for _, held := range hashed {
		taken := ^held
		if e.parent {
			w.marks, w.probes = append(w.marks, held), append(w.probes, held, taken)
		} else {
			w.marks, w.probes = append(w.marks, taken), append(w.probes, held)
		}
	}
	return ok
}
