package schema

// ElementKind is the name space of an Element.
type ElementKind uint8

// The kinds of element.
const (
	ColumnElement ElementKind = iota
	KeyElement
	// ConstraintElement is a foreign key or a check.
	ConstraintElement
)

// Element is one column, key or constraint in a table's Definition.
type Element struct {
	Kind ElementKind
	Name string
	// SQL defines it, as ALTER TABLE ... ADD takes it.
	SQL string
}

// Elements splits the table's Definition.
func (t *Table) Elements() (elements []Element) {
	p := newParser(t.Definition, Session{})
	p.skipTo("(")
	p.list(func() {
		from, end := p.pos, p.find(",", ")")
		var e Element
		switch {
		case p.take("CONSTRAINT"):
			e = Element{Kind: ConstraintElement, Name: p.name()}
		case p.sees("PRIMARY"):
			e = Element{Kind: KeyElement, Name: primaryName}
		case p.peek().isAny("UNIQUE", "KEY", "FULLTEXT", "SPATIAL"):
			e = Element{Kind: KeyElement, Name: p.keyHead().Name}
		default:
			e = Element{Kind: ColumnElement, Name: p.name()}
		}
		if e.SQL, p.pos = p.source(span{from, end}), end; !p.lost {
			elements = append(elements, e)
		}
	})
	return elements
}

// Mentions lists the tables and views that a statement names, in the body of a stored program too.
func (s *Statement) Mentions() (names []Name) {
	for _, ref := range s.marks.references {
		if ref.Type == TableObject || ref.Type == ViewObject {
			names = append(names, ref.Name)
		}
	}
	return names
}
