package binlogwriter

import (
	"iter"
	"slices"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/table/binlogenc"
	"github.com/partwise/partwise/schema"
)

// lookupColumns returns the positions of the primary key's columns in ascending order, if the target reads nothing else
// of a before image. Otherwise it returns nil.
func lookupColumns(logged *binlog.TableMap, target *schema.Table) (columns []int) {
	key := target.RowKey()
	computes := slices.ContainsFunc(target.Columns, func(c schema.Column) bool { return c.Generated != schema.NotGenerated }) ||
		slices.ContainsFunc(target.Keys, func(k schema.Key) bool { return slices.Contains(k.Columns(), "") })
	if key == nil || !key.Primary || computes || len(target.Columns) != len(logged.Columns) {
		return nil
	}
	for _, name := range key.Columns() {
		columns = append(columns, target.ColumnIndex(name))
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// narrower cuts before images to the primary key. The target then decodes and unpacks less, and finds the same rows.
type narrower struct {
	cells []binlog.Cell
	key   []byte
}

// narrow returns a run as it is sent. Each row is valid until the next.
func (n *narrower) narrow(r run, t *Table) (like *binlog.Rows, rows iter.Seq[rowBytes]) {
	if t.primary == nil || r.like.Op == binlog.Insert || r.like.Partial || !logsAll(r.like) {
		return r.like, slices.Values(r.rows)
	}
	table := r.like.Table
	like = new(*r.like)
	like.Present = slices.Clone(like.Present)
	clear(like.Present[:(len(table.Columns)+7)/8])
	for _, at := range t.primary {
		like.Present[at/8] |= 1 << (at % 8)
	}
	return like, func(yield func(rowBytes) bool) {
		defer func() { clear(n.cells) }() // they would keep a row in memory
		for _, row := range r.rows {
			for rest := row.before; len(rest) > 0; {
				before, after := table.FullImage(rest), row.after
				rest = rest[len(before.Bytes()):]
				if like.Op == binlog.Update && len(rest) > 0 {
					after = table.FullImage(rest).Bytes()
					rest = rest[len(after):]
				}
				n.cells = before.Cells(n.cells)
				n.key = binlogenc.AppendImage(n.key[:0], table, n.cells, t.primary)
				if !yield(rowBytes{before: n.key, after: after}) {
					return
				}
			}
		}
	}
}
