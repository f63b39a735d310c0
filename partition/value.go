package partition

import (
	"cmp"
	"fmt"
	"math/big"
	"strings"
)

// valueKind is part of the stored form of a layout.
type valueKind string

const (
	nullValue    valueKind = "null"
	integerValue valueKind = "integer"
	otherValue   valueKind = "other"
	maxValue     valueKind = "max"
)

// value is one component of a partition's bound.
type value struct {
	Kind valueKind `json:"kind"`
	SQL  string    `json:"sql"`
	// Key sorts bytewise among the values of one column or expression.
	Key string `json:"key,omitempty"`
	// Pad extends the shorter of two keys under a PAD SPACE collation.
	Pad string `json:"pad,omitempty"`
}

var (
	null    = value{Kind: nullValue, SQL: "NULL"}
	maximum = value{Kind: maxValue, SQL: "MAXVALUE"}

	// integerOffset makes every signed and unsigned 64-bit integer positive.
	integerOffset = new(big.Int).Lsh(big.NewInt(1), 64)
)

func integerKey(n *big.Int) string {
	return fmt.Sprintf("%017x", new(big.Int).Add(n, integerOffset))
}

func newInteger(n *big.Int) value {
	return value{Kind: integerValue, SQL: n.String(), Key: integerKey(n)}
}

func parseInteger(text string) (value, bool) {
	n, ok := new(big.Int).SetString(text, 10)
	if !ok || n.BitLen() > 64 {
		return value{}, false
	}
	return newInteger(n), true
}

// integer returns the number that an integerValue holds.
func (v value) integer() *big.Int {
	n := new(big.Int)
	n.SetString(v.SQL, 10)
	return n
}

func (v value) rank() int {
	switch v.Kind {
	case nullValue:
		return -1
	case maxValue:
		return 1
	case integerValue, otherValue:
	}
	return 0
}

func compareValues(a, b value) int {
	if a.rank() != 0 || b.rank() != 0 {
		return cmp.Compare(a.rank(), b.rank())
	}
	width := max(len(a.Key), len(b.Key))
	return strings.Compare(a.paddedKey(width), b.paddedKey(width))
}

func (v value) paddedKey(width int) string {
	if v.Pad == "" || len(v.Key) >= width {
		return v.Key
	}
	return (v.Key + strings.Repeat(v.Pad, (width-len(v.Key))/len(v.Pad)+1))[:width]
}

// tuple holds one value for each column of a COLUMNS scheme, else one value.
type tuple []value

func (t tuple) list() string {
	return joinMapped(t, ", ", func(v value) string { return v.SQL })
}

func (t tuple) String() string {
	if len(t) == 1 {
		return t[0].SQL
	}
	return "(" + t.list() + ")"
}
