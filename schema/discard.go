package schema

import "strings"

// DiscardsValues reports whether an ALTER TABLE takes something from every row
// of its table: it drops a column, or turns the table into a BLACKHOLE.
func (s *Statement) DiscardsValues() bool {
	if s.Kind != AlterTable || s.table == nil {
		return false
	}
	return len(s.table.droppedColumns) > 0 || strings.EqualFold(s.table.engine, "BLACKHOLE")
}
