package schema

import "strings"

// HoldsRows is false for an engine that stores nothing under the table's own name. A MERGE
// table shows the rows of other tables, a FEDERATED one those of another server, and a BLACKHOLE none.
func (t *Table) HoldsRows() bool {
	switch strings.ToUpper(t.Engine) {
	case "MRG_MYISAM", "MERGE", "FEDERATED", "BLACKHOLE":
		return false
	}
	return true
}
