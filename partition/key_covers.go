package partition

import (
	"slices"
	"strings"
)

// KeyCovers reports whether the layout's partitions are by KEY over a column.
// KEY() counts for every column, as it does when MySQL looks for indexed prefixes.
func (l *Layout) KeyCovers(column string) bool {
	named := func(name string) bool { return strings.EqualFold(name, column) }
	return l.scheme.Method == byKey && (l.scheme.ImplicitKey || slices.ContainsFunc(l.scheme.columnNames(), named))
}
