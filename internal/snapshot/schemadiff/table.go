package schemadiff

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/table/compat"
	"github.com/partwise/partwise/internal/table/share"
	"github.com/partwise/partwise/schema"
)

// table is a table with what only the text of SHOW CREATE TABLE tells.
type table struct {
	*schema.Table
	text string
	// columns holds each column's definition, by its name in lower case.
	columns map[string]schema.TokenList
	// constraints are its keys, foreign keys and checks.
	constraints []constraint
}

// primaryKey is the name of a table's primary key.
const primaryKey = "PRIMARY"

type constraint struct {
	aspect, name string
	// parts are the columns and expressions of a key.
	parts []string
	// words are normalized, so that they can be compared between servers. written is the original text of a key's parts or a check's condition, and what follows.
	words   []string
	written string
}

// readTable takes the text apart. parent gives the target's name for a table that a foreign key refers to.
func readTable(t *schema.Table, text string, session schema.Session, parent func(schema.Name) schema.Name) *table {
	read := &table{Table: t, text: text, columns: map[string]schema.TokenList{}}
	for _, item := range schema.Tokens(text, session).Inside().Items() {
		if len(item) < 2 {
			continue
		}
		if item[0].Name {
			read.columns[strings.ToLower(item[0].Text)] = item
			continue
		}
		c := constraint{name: primaryKey, written: item[len(item.UpTo("(")):].In(text)}
		if i := slices.IndexFunc(item.UpTo("("), func(t schema.Token) bool { return t.Name }); i >= 0 {
			c.name = item[i].Text
		}
		switch {
		case item.Is(2, "FOREIGN"):
			c.aspect, c.words = aspectForeignKey, foreignKeyWords(t, c.name, parent)
		case item.Is(2, "CHECK"):
			c.aspect, c.words = aspectCheck, normalize(item[3:])
		default:
			c.readKey(item)
		}
		read.constraints = append(read.constraints, c)
	}
	return read
}

func (c *constraint) readKey(item schema.TokenList) {
	c.aspect = "index"
	for word, aspect := range map[string]string{"PRIMARY": aspectUniqueKey, "UNIQUE": aspectUniqueKey, "FULLTEXT": "full-text index", "SPATIAL": "spatial index"} {
		if item.Is(0, word) {
			c.aspect = aspect
		}
	}
	parts := item.Inside().Items()
	if c.aspect == aspectUniqueKey {
		// What a key rules out depends on neither the order nor the direction of its parts.
		for i := range parts {
			parts[i] = parts[i].UpTo("DESC")
		}
		slices.SortFunc(parts, func(a, b schema.TokenList) int { return strings.Compare(join(normalize(a)), join(normalize(b))) })
	}
	c.words = []string{"("}
	for _, part := range parts {
		c.parts, c.words = append(c.parts, join(normalize(part))), append(append(c.words, normalize(part)...), ",")
	}
	c.words[len(c.words)-1] = ")"
}

// foreignKeyWords describes a foreign key from the parsed table, which is the same in all releases, as a single word.
func foreignKeyWords(t *schema.Table, name string, parent func(schema.Name) schema.Name) []string {
	for _, fk := range t.ForeignKeys {
		if fk.Name == name {
			return []string{strings.ToLower("(" + strings.Join(fk.Columns, ", ") + ") references " + parent(fk.Parent).String() + " (" +
				strings.Join(fk.ParentColumns, ", ") + ") on delete " + cmp.Or(fk.OnDelete, "restrict") + " on update " + cmp.Or(fk.OnUpdate, "restrict"))}
		}
	}
	return nil
}

// afterDefault lists the words that may follow a column's default.
var afterDefault = []string{"ON", "AUTO_INCREMENT", "INVISIBLE", "COMMENT", "STORAGE", "COLUMN_FORMAT", "SRID", "NOT", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"}

// property is one aspect of a column.
type property struct {
	aspect string
	words  []string
	// tolerated is as in Difference.
	tolerated bool
}

func (t *table) properties(c *schema.Column) []property {
	item := t.columns[strings.ToLower(c.Name)]
	word := func(set bool, yes, no string) []string { return []string{map[bool]string{true: yes, false: no}[set]} }
	orNone := func(p schema.TokenList) []string {
		if len(p) == 0 || len(p) == 1 && p.Is(0, "NULL") {
			return []string{"none"}
		}
		return normalize(p)
	}
	sqlType := compat.Describe(&schema.Column{Type: c.Type, Length: c.Length, Scale: c.Scale, Unsigned: c.Unsigned})
	if len(c.Values) > 0 {
		members := make([]string, len(c.Values))
		for i, member := range c.Values {
			members[i] = quote(member)
		}
		sqlType = c.Type + "(" + strings.Join(members, ",") + ")"
	}
	srid := item.After("SRID")
	return []property{
		{"type", []string{sqlType}, true},
		{"collation", []string{cmp.Or(c.Collation, "binary")}, true},
		{"nullability", word(c.Nullable, "NULL", "NOT NULL"), true},
		{"default", orNone(item.After("DEFAULT").UpTo(afterDefault...)), false},
		{"ON UPDATE", word(c.OnUpdate, "set", "not set"), false},
		{"AUTO_INCREMENT", word(c.AutoIncrement, "set", "not set"), false},
		{"expression", orNone(item.After("AS").Inside()), false},
		{"storage", word(c.Generated == schema.Virtual, "virtual", "stored"), true},
		{"visibility", word(c.Invisible, "invisible", "visible"), false},
		{"SRID", orNone(srid[:min(len(srid), 1)]), false},
	}
}

// tablePair is the comparison of one table.
type tablePair struct {
	*comparison
	// head is what all its differences share.
	head           Difference
	source, target *table
	share          *share.Share
}

func (p *tablePair) compare() {
	for i := range p.source.Columns {
		p.compareColumn(&p.source.Columns[i])
	}
	p.compareOrder()
	p.compareConstraints()
	if !strings.EqualFold(p.source.Engine, p.target.Engine) {
		p.note(Fact{Aspect: "engine", Source: p.source.Engine, Target: p.target.Engine}, Harmless, advice.Advice{})
	}
	if p.source.Collation != p.target.Collation {
		p.note(Fact{Aspect: "default collation", Source: p.source.Collation, Target: p.target.Collation}, Harmless, advice.Advice{})
	}
	if !p.source.Layout.Equal(p.target.Layout) {
		p.note(Fact{Aspect: "layout"}, Harmless, advice.Advice{}).Problem = "the target has its own partition layout, which partwise map shows"
	}
}

// compareOrder also lists the target's own columns. An added column may stand anywhere.
func (p *tablePair) compareOrder() {
	var order [2][]string
	for _, c := range p.source.Columns {
		if p.target.ColumnIndex(c.Name) >= 0 && !p.share.Adds(c.Name) {
			order[0] = append(order[0], strings.ToLower(c.Name))
		}
	}
	for _, c := range p.target.Columns {
		if p.source.ColumnIndex(c.Name) < 0 {
			p.note(Fact{Aspect: aspectColumn, Item: c.Name, Target: compat.Describe(&c)}, Harmless, advice.Advice{})
		} else if !p.share.Adds(c.Name) {
			order[1] = append(order[1], strings.ToLower(c.Name))
		}
	}
	if slices.Equal(order[0], order[1]) {
		return
	}
	d := p.note(Fact{Aspect: aspectOrder, Source: moved(order[0], order[1]), Target: moved(order[1], order[0])}, Failure,
		p.reorder(order[0], order[1]))
	d.tolerated = true
	if p.merged(p.target.Name) {
		d.Severity, d.Advice, d.Problem = Harmless, advice.Advice{}, d.Problem+byAnotherShard
	}
}

// moved lists the columns that another order has elsewhere, so that one added to both changes nothing.
func moved(order, other []string) string {
	var names []string
	for i, name := range order {
		if other[i] != name {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// note adds a difference. The pointer is valid until the next one is added.
func (p *tablePair) note(f Fact, severity Severity, next advice.Advice) *Difference {
	d := p.head
	f.Kind, f.Name = d.Kind, d.Name
	d.Fact, d.Severity, d.Problem, d.Advice = f, severity, f.describe(), next
	return p.add(d)
}

func (p *tablePair) compareColumn(from *schema.Column) {
	written := p.source.columns[strings.ToLower(from.Name)].In(p.source.text)
	at := p.target.ColumnIndex(from.Name)
	if at < 0 {
		p.note(Fact{Aspect: aspectColumn, Item: from.Name, Source: compat.Describe(from)}, Failure, p.addColumn(from, written)).tolerated = from.Generated != schema.NotGenerated
		return
	}
	if p.share.Adds(from.Name) { // any type will do that holds its value
		return
	}
	to := &p.target.Columns[at]
	if written == p.target.columns[strings.ToLower(to.Name)].In(p.target.text) && reflect.DeepEqual(from, to) {
		return
	}
	theirs := p.target.properties(to)
	for i, ours := range p.source.properties(from) {
		if slices.Equal(ours.words, theirs[i].words) {
			continue
		}
		d := p.note(Fact{Aspect: ours.aspect, Item: from.Name, Source: join(ours.words), Target: join(theirs[i].words)}, Failure, p.modifyColumn(from, to, written))
		d.tolerated = ours.tolerated
		switch {
		case ours.aspect == "type" && p.lostMembers(from, to):
			d.Members = &compat.MemberRepair{Column: to.Name, Definition: []byte(written)}
			d.Advice = advice.Repair(db.Ident(d.Name.DB, d.Name.Table)).To("give the column its members back")
			for _, member := range from.Values {
				d.Members.Values = append(d.Members.Values, []byte(member))
			}
		case p.merged(p.target.Name) && (ours.aspect == "type" && compat.Widens(*from, *to) || ours.aspect == "nullability" && to.Nullable):
			d.Severity, d.Advice, d.Problem = Harmless, advice.Advice{}, d.Problem+byAnotherShard
		case (ours.aspect == "expression" || ours.aspect == "default" && ours.words[0] == "(") && p.mayBeSame(ours.words, theirs[i].words):
			d.Severity, d.Advice, d.Problem = Harmless, advice.Advice{}, d.Problem+asReleasesPrint
		}
	}
}

// lostMembers reports whether a column was created from a SHOW CREATE TABLE that could not print its members.
func (p *tablePair) lostMembers(from, to *schema.Column) bool {
	// The source's text leaves out a collation that is the table's.
	return from.Type == to.Type && from.Collation == to.Collation && from.Nullable == to.Nullable && p.source.Collation == p.target.Collation &&
		len(from.Values) > 0 && slices.EqualFunc(from.Values, to.Values, func(a, b string) bool {
		return a == b || strings.Contains(b, "?") && strings.ContainsFunc(a, func(r rune) bool { return r >= 0x80 })
	})
}

// compareConstraints matches them by what they say. Their names may be generated, or follow a renamed table's.
func (p *tablePair) compareConstraints() {
	own := slices.Clone(p.target.constraints)
	var unmatched []constraint
	for _, c := range p.source.constraints {
		same := func(other constraint) bool { return other.aspect == c.aspect && slices.Equal(other.words, c.words) }
		own = slices.DeleteFunc(own, same)
		if !slices.ContainsFunc(p.target.constraints, same) {
			unmatched = append(unmatched, c)
		}
	}
	for _, c := range unmatched {
		fact := Fact{Aspect: c.aspect, Item: c.name, Source: join(c.words)}
		if i := slices.IndexFunc(own, func(other constraint) bool {
			return other.aspect == c.aspect && slices.Contains(c.words[min(1, len(c.words)):], "(") && p.mayBeSame(c.words, other.words)
		}); i >= 0 {
			p.note(fact, Harmless, advice.Advice{}).Problem = c.aspect + " " + c.name + " is " + fact.Source + " on the source and " + join(own[i].words) + " on the target" + asReleasesPrint
			own = slices.Delete(own, i, i+1)
		} else if c.aspect == "index" {
			p.note(fact, Harmless, advice.Advice{})
		} else {
			p.note(fact, Failure, p.addConstraint(c)).tolerated = ruledOut(c, p.source, p.target, p.parentOnTarget)
		}
	}
	for _, c := range own {
		fact := Fact{Aspect: c.aspect, Item: c.name, Target: join(c.words)}
		if p.refusesRows(c) {
			p.note(fact, Failure, p.dropConstraint(c))
		} else {
			p.note(fact, Harmless, advice.Advice{})
		}
	}
}

// ruledOut reports whether MySQL would refuse a constraint of one side's table under the partitioning of the other's.
// parent returns the other side's table for one that a foreign key refers to, or nil.
func ruledOut(c constraint, owner, other *table, parent func(schema.Name) *schema.Table) bool {
	switch c.aspect {
	case aspectUniqueKey:
		return slices.ContainsFunc(other.Layout.Columns(), func(name string) bool { return !slices.Contains(c.parts, strings.ToLower(name)) })
	case aspectForeignKey:
		return other.Layout != nil || slices.ContainsFunc(owner.ForeignKeys, func(fk schema.ForeignKey) bool {
			t := parent(fk.Parent)
			return fk.Name == c.name && t != nil && t.Layout != nil
		})
	}
	return other.Layout != nil && c.aspect != aspectCheck
}

func (p *tablePair) parentOnTarget(name schema.Name) *schema.Table {
	return p.targets.Dictionary.Table(p.fold(p.Filter.Target(name)))
}

func (p *tablePair) parentOnSource(name schema.Name) *schema.Table {
	for _, source := range p.Filter.Sources(name) {
		if t := p.sources.Dictionary.Table(source); t != nil {
			return t
		}
	}
	return nil
}

// refusesRows reports whether a constraint that only the target has limits the source's columns more than the source does.
func (p *tablePair) refusesRows(c constraint) bool {
	ownColumn := func(word string) bool { return p.target.ColumnIndex(word) >= 0 && p.source.ColumnIndex(word) < 0 }
	switch c.aspect {
	case aspectUniqueKey:
		return !slices.ContainsFunc(c.words, ownColumn) && !slices.ContainsFunc(p.source.constraints, func(key constraint) bool {
			return key.aspect == aspectUniqueKey && !slices.ContainsFunc(key.parts, func(part string) bool { return !slices.Contains(c.parts, part) })
		})
	case aspectForeignKey:
		return !slices.ContainsFunc(p.target.ForeignKeys, func(fk schema.ForeignKey) bool {
			return fk.Name == c.name && slices.ContainsFunc(fk.Columns, ownColumn)
		})
	case aspectCheck:
		return !slices.ContainsFunc(c.words, ownColumn) && c.words[len(c.words)-1] != "enforced"
	}
	return false
}

// KeyParts returns each part of a key as SQL, for a table that schema.LoadTable has read.
func KeyParts(t *schema.Table, key schema.Key) (parts []string) {
	for _, item := range schema.Tokens(t.Definition, schema.Session{}).Inside().Items() {
		name := item.UpTo("(").After("KEY")
		if len(name) != 1 || name[0].Text != key.Name || item.Is(0, "CONSTRAINT") {
			continue
		}
		for _, part := range item.Inside().Items() {
			parts = append(parts, part[:part.Next(0)].In(t.Definition))
		}
	}
	return parts
}
