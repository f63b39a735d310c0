package binlog

// JSONOp is what a JSONDiff does at its path.
type JSONOp uint8

// JSONInsert adds an object's member or, like JSON_ARRAY_INSERT, an array's
// element: its path ends in an index exactly when it is for an array.
const (
	JSONReplace JSONOp = iota
	JSONInsert
	JSONRemove
)

// String returns "replace", "insert" or "remove".
func (o JSONOp) String() string { return nameOf(o, "replace", "insert", "remove") }

// JSONDiff is one step of a partial JSON update.
type JSONDiff struct {
	Op    JSONOp
	Path  string // a MySQL JSON path, such as $.a[2]
	Value JSON   // unused by JSONRemove
}

// ParseJSONDiffs reads the Raw of a cell whose State is Diff. The steps apply
// in order to the column's old value, and none means that it is unchanged.
func ParseJSONDiffs(raw []byte) ([]JSONDiff, error) {
	var diffs []JSONDiff
	for c := (cursor{rest: raw}); c.more(); {
		diff := JSONDiff{Op: JSONOp(c.u8()), Path: string(c.packedBytes())}
		var err error
		if diff.Op != JSONRemove {
			diff.Value, err = ParseJSON(c.packedBytes())
		}
		if c.bad || err != nil || diff.Op > JSONRemove {
			return nil, malformed("partial JSON update")
		}
		diffs = append(diffs, diff)
	}
	return diffs, nil
}
