package schema

import "reflect"

func (p *parser) alterTable() {
	p.stmt.table = &tableSpec{}
	p.tableSubject(AlterTable)
	clause := p.findPartitionClause()
	acts := false
	p.within(clause, func() {
		for !p.done() {
			end := p.find(",")
			if p.sees("ORDER", "BY") {
				end = p.end
			}
			if p.peek().isAny("ALGORITHM", "LOCK", "WITH", "WITHOUT") {
				p.pos = end
			} else {
				acts = true
				p.part(end, p.alterAction)
			}
			p.take(",")
		}
	})
	p.settleAlgorithm()
	p.stmt.KeepsColumns = reflect.ValueOf(*p.stmt.table).IsZero()
	if !p.done() {
		p.partitionClause(span{clause, p.end})
		p.stmt.PartitionOnly = !acts
	}
	if p.take("EXCHANGE", "PARTITION") {
		p.name()
		p.need("WITH", "TABLE")
		p.stmt.Exchange = p.object(TableObject).Name
	}
}

// findPartitionClause returns where the partition clause starts, or the end.
// PARTITION is reserved, so it starts the clause or follows the clause's verb.
func (p *parser) findPartitionClause() int {
	ahead := p.cursor
	ahead.skipTo("PARTITION")
	switch {
	case ahead.sees("PARTITION", "BY"):
		return ahead.pos
	case !ahead.done() && ahead.pos > p.pos && !ahead.at(-1).isAny("SECONDARY_LOAD", "SECONDARY_UNLOAD"):
		return ahead.pos - 1
	case p.end-2 >= p.pos && p.tokens[p.end-2].is("REMOVE") && p.tokens[p.end-1].is("PARTITIONING"):
		return p.end - 2
	}
	return p.end
}

func (p *parser) alterAction() {
	switch {
	case p.take("ADD"):
		p.alterAdd()
	case p.take("DROP"):
		p.alterDrop()
	case p.take("CHANGE"):
		p.take("COLUMN")
		p.column(p.columnName())
	case p.take("MODIFY"):
		p.take("COLUMN")
		ahead := p.pos
		old := p.columnName()
		p.pos = ahead
		p.column(old)
	case p.take("ALTER"):
		p.alterAlter()
	case p.take("RENAME"):
		p.alterRename()
	case p.take("CONVERT", "TO"):
		p.stmt.table.convert = &charsetSpec{}
		p.charsetOption(p.stmt.table.convert)
		p.charsetOption(p.stmt.table.convert)
	case p.takeAny("ORDER", "FORCE", "ENABLE", "DISABLE", "DISCARD", "IMPORT", "UPGRADE", "SECONDARY_LOAD", "SECONDARY_UNLOAD"):
		p.pos = p.end
	default:
		for !p.done() {
			if !p.tableOption() {
				p.giveUp()
			}
		}
	}
}

func (p *parser) alterAdd() {
	spec := p.stmt.table
	before := len(spec.columns)
	if p.take("COLUMN"); p.sees("(") {
		p.elements()
	} else {
		p.element()
	}
	for _, c := range spec.columns[before:] {
		p.stmt.AddsAutoIncrement = p.stmt.AddsAutoIncrement || c.AutoIncrement
	}
}

func (p *parser) alterDrop() {
	spec := p.stmt.table
	switch {
	case p.take("PRIMARY", "KEY"):
		spec.droppedKeys = append(spec.droppedKeys, primaryName)
	case p.takeAny("KEY", "INDEX"):
		spec.droppedKeys = append(spec.droppedKeys, p.columnName())
		p.markName(KeyElement, false)
	case p.take("FOREIGN", "KEY"):
		spec.droppedForeignKeys = append(spec.droppedForeignKeys, p.columnName())
		p.markName(ConstraintElement, false)
	case p.take("CONSTRAINT"):
		spec.droppedConstraints = append(spec.droppedConstraints, p.name())
		p.markName(ConstraintElement, false)
	case p.take("CHECK"):
		p.name()
		p.markName(ConstraintElement, false)
	default:
		p.take("COLUMN")
		spec.droppedColumns = append(spec.droppedColumns, p.columnName())
		p.takeAny("RESTRICT", "CASCADE")
	}
}

func (p *parser) alterAlter() {
	if p.takeAny("INDEX", "CHECK", "CONSTRAINT") {
		kind := ConstraintElement
		if p.at(-1).is("INDEX") {
			kind = KeyElement
		}
		p.name()
		p.markName(kind, false)
		p.pos = p.end
		return
	}
	p.take("COLUMN")
	edit := columnEdit{column: p.columnName()}
	switch {
	case p.take("SET", "DEFAULT"):
		hasDefault := p.defaultValue()
		edit.apply = func(c *Column) { c.HasDefault = hasDefault }
	case p.take("DROP", "DEFAULT"):
		edit.apply = func(c *Column) { c.HasDefault = false }
	case p.take("SET", "VISIBLE") || p.take("SET", "INVISIBLE"):
		invisible := p.at(-1).is("INVISIBLE")
		edit.apply = func(c *Column) { c.Invisible = invisible }
	default:
		p.giveUp()
		return
	}
	p.stmt.table.edits = append(p.stmt.table.edits, edit)
}

func (p *parser) alterRename() {
	spec := p.stmt.table
	switch {
	case p.take("COLUMN"):
		from := p.columnName()
		p.need("TO")
		to := p.columnName()
		spec.edits = append(spec.edits, columnEdit{from, func(c *Column) { c.Name = to }})
	case p.takeAny("KEY", "INDEX"):
		from := p.columnName()
		p.markName(KeyElement, false)
		p.need("TO")
		spec.keyRenames = append(spec.keyRenames, [2]string{from, p.columnName()})
	default:
		p.takeAny("TO", "AS", "=")
		// Of several, the last counts.
		p.stmt.Renames = []Rename{{p.stmt.Objects[0].Name, p.object(TableObject).Name}}
	}
}
