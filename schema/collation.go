package schema

import (
	_ "embed"
	"fmt"
	"strings"
	"sync"
)

// collationList has a line for each collation of MySQL: id, name, the most
// bytes in a character, and 1 if it is its character set's default.
//
//go:embed collations.txt
var collationList string

type charsetInfo struct {
	collation string
	width     int
}

type collationIndex struct {
	names    map[uint16]string
	ids      map[string]uint16
	charsets map[string]charsetInfo
}

var collations = sync.OnceValue(func() collationIndex {
	index := collationIndex{map[uint16]string{}, map[string]uint16{}, map[string]charsetInfo{}}
	for line := range strings.Lines(collationList) {
		var id uint16
		var info charsetInfo
		var isDefault bool
		if _, err := fmt.Sscan(line, &id, &info.collation, &info.width, &isDefault); err != nil {
			panic("collations.txt: " + err.Error())
		}
		index.names[id], index.ids[info.collation] = info.collation, id
		if isDefault {
			index.charsets[charsetOf(info.collation)] = info
		}
	}
	return index
})

const binaryCollation = "binary"

func charsetOf(collation string) string {
	charset, _, _ := strings.Cut(collation, "_")
	return charset
}

// canonicalCharset gives the one spelling of a character set or collation.
func canonicalCharset(name string) string {
	name = strings.ToLower(name)
	if charsetOf(name) == "utf8" {
		return "utf8mb3" + name[len("utf8"):]
	}
	return name
}

// charsetSpec is a CHARACTER SET and a COLLATE clause; either may be missing.
// The word DEFAULT is kept as inheritedCharset.
type charsetSpec struct{ charset, collation string }

const inheritedCharset = "default"

// resolve returns the collation that the clauses mean, or "" if it is not known.
func (c charsetSpec) resolve(inherited string, s Session) string {
	switch {
	case c.collation != "" && c.collation != inheritedCharset:
		return c.collation
	case c.charset == "" || c.charset == inheritedCharset:
		return inherited
	case c.charset == "utf8mb4" && s.UTF8MB4Collation != 0:
		return collations().names[s.UTF8MB4Collation]
	case c.charset == "utf8mb4" && !s.atLeast(80000):
		return "utf8mb4_general_ci"
	}
	return collations().charsets[c.charset].collation
}
