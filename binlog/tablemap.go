package binlog

import (
	"bytes"
	"fmt"
	"slices"
)

const (
	tableIDSize = 6
	maxColumns  = 4096
)

// TableMap describes a table to the row events that follow it. A Decoder
// returns the same pointer while the logged bytes repeat, unless the source
// has restarted or its cache was full.
type TableMap struct {
	// ID changes when the source reopens the table, as after any DDL.
	ID       uint64
	DB, Name string
	// Columns lacks the hidden columns of functional indexes, except that early
	// 8.0 releases log them after all others.
	Columns []Column
	Raw     []byte // the event's body, without header and checksum
	Format  *Format

	storage     []storage // by column
	all         []uint16  // 0, 1, 2 ...: the columns of a full image
	jsonColumns []uint16
}

// parseTableMap copies body, which would otherwise pin a slab while it is cached.
func parseTableMap(body []byte, format *Format) (*TableMap, error) {
	t := &TableMap{Raw: bytes.Clone(body), Format: format}
	c := cursor{rest: body}
	t.ID = c.fixed(tableIDSize)
	c.u16() // flags
	t.DB = string(c.shortBytes())
	terminators := c.u8()
	t.Name = string(c.shortBytes())
	terminators |= c.u8()
	types := c.packedBytes()
	meta := cursor{rest: c.packedBytes()}
	nullable := c.take(uint64(bitmapSize(len(types))))
	if c.bad || terminators != 0 || len(types) == 0 || len(types) > maxColumns {
		return nil, malformed("table map")
	}
	t.Columns, t.storage, t.all = make([]Column, len(types)), make([]storage, len(types)), make([]uint16, len(types))
	for i, logged := range types {
		t.Columns[i], t.all[i] = Column{Type: Type(logged), Nullable: bitSet(nullable, i)}, uint16(i)
		var ok bool
		t.storage[i], ok = t.Columns[i].readMeta(&meta)
		if !ok {
			return nil, fmt.Errorf("column %d of %q.%q has an unknown type or corrupt metadata (type %d)", i+1, t.DB, t.Name, logged)
		}
		if t.Columns[i].Type == TypeJSON {
			t.jsonColumns = append(t.jsonColumns, uint16(i))
		}
	}
	if meta.bad || meta.more() || !readOptionalMetadata(c, t.Columns) {
		return nil, malformed(fmt.Sprintf("table map of %q.%q", t.DB, t.Name))
	}
	return t, nil
}

// tableCacheSize bounds the memory of cached table maps, roughly, in bytes.
const tableCacheSize = 16 << 20

// tableCache keeps parsed table maps, and knows which of them the current statement has mapped.
type tableCache struct {
	byID      map[uint64]*cachedTable
	last      *cachedTable
	size      int
	statement uint64
	// current has the tables of the current statement, and others what beside last returned, for the table othersOf.
	current, others []*TableMap
	othersOf        *TableMap
}

type cachedTable struct {
	table     *TableMap
	statement uint64 // the last one that mapped it
	// asked says that a Redactor has called KeepsRows and Cuts for it, whose answers are kept and cut.
	asked, kept, cut bool
}

func (c *tableCache) find(id uint64) *cachedTable {
	if c.last == nil || c.last.table.ID != id {
		c.last = c.byID[id]
	}
	return c.last
}

func (c *tableCache) add(body []byte, format *Format) error {
	if len(body) < tableIDSize {
		return malformed("table map")
	}
	if known := c.find(littleEndian(body[:tableIDSize])); known != nil && bytes.Equal(known.table.Raw, body) {
		if known.statement != c.statement {
			known.statement, c.current, c.others = c.statement, append(c.current, known.table), nil
		}
		return nil
	}
	table, err := parseTableMap(body, format)
	if err != nil {
		return err
	}
	if c.byID == nil {
		c.byID = make(map[uint64]*cachedTable)
	}
	c.last = &cachedTable{table: table, statement: c.statement}
	c.byID[table.ID], c.current, c.others = c.last, append(c.current, table), nil
	c.size += 256 + 2*len(body) + 96*len(table.Columns)
	return nil
}

// mapped returns the table if the current statement has mapped it, else nil.
func (c *tableCache) mapped(id uint64) *TableMap {
	if known := c.find(id); known != nil && known.statement == c.statement {
		return known.table
	}
	return nil
}

// beside returns the current statement's tables but one, which may be nil.
func (c *tableCache) beside(table *TableMap) []*TableMap {
	if len(c.current) == 0 || len(c.current) == 1 && c.current[0] == table {
		return nil
	}
	if c.others == nil || c.othersOf != table {
		c.others, c.othersOf = slices.DeleteFunc(slices.Clone(c.current), func(t *TableMap) bool { return t == table }), table
	}
	return c.others
}

func (c *tableCache) endStatement() {
	c.statement++
	c.current, c.others = c.current[:0], nil
	if c.size > tableCacheSize {
		*c = tableCache{}
	}
}
