package router

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/apply/scheduler"
	"github.com/partwise/partwise/internal/apply/writeset"
	"github.com/partwise/partwise/schema"
)

// groups assigns each table of the target a scheduler.Group. Tables that foreign keys connect, directly or through
// others, share one.
type groups struct {
	// parent is a union-find forest over the tables that are the child or the parent of a foreign key.
	parent  map[schema.Name]schema.Name
	numbers map[schema.Name]scheduler.Group
	// cascading maps a table to the children that its updates or deletes cascade to.
	cascading map[schema.Name][]schema.Name
	// foreignKeys lists those of which a table is the child or the parent.
	foreignKeys map[schema.Name][]writeset.ForeignKey
	// foldsNames means that the target's lower_case_table_names is not 0, so that it lists names in its own spelling.
	foldsNames bool
}

func loadGroups(ctx context.Context, target schema.Querier) (*groups, error) {
	rows, err := target.Query(ctx, `SELECT CONSTRAINT_SCHEMA, TABLE_NAME, UNIQUE_CONSTRAINT_SCHEMA, REFERENCED_TABLE_NAME,
		DELETE_RULE IN ('CASCADE', 'SET NULL'), UPDATE_RULE IN ('CASCADE', 'SET NULL'), CONSTRAINT_NAME
		FROM information_schema.REFERENTIAL_CONSTRAINTS`)
	if err != nil {
		return nil, fmt.Errorf("read the target's foreign keys: %w", err)
	}
	folds, err := target.Query(ctx, "SELECT @@lower_case_table_names")
	if err != nil {
		return nil, fmt.Errorf("read the target's lower_case_table_names: %w", err)
	}
	g := newGroups(folds[0][0].String != "0")
	if len(rows) == 0 {
		return g, nil
	}
	columns, err := target.Query(ctx, `SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_COLUMN_NAME
		FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL ORDER BY ORDINAL_POSITION`)
	if err != nil {
		return nil, fmt.Errorf("read the columns of the target's foreign keys: %w", err)
	}
	byName := map[[3]string]writeset.ForeignKey{}
	for _, row := range columns {
		name := [3]string{row[0].String, row[1].String, row[2].String}
		f := byName[name]
		f.Columns, f.ParentColumns = append(f.Columns, row[3].String), append(f.ParentColumns, row[4].String)
		byName[name] = f
	}
	for _, row := range rows {
		f := byName[[3]string{row[0].String, row[1].String, row[6].String}]
		f.Child, f.Parent = schema.Name{DB: row[0].String, Table: row[1].String}, schema.Name{DB: row[2].String, Table: row[3].String}
		f.OnDelete, f.OnUpdate = row[4].String == "1", row[5].String == "1"
		g.addForeignKey(f)
	}
	return g, nil
}

func newGroups(foldsNames bool) *groups {
	return &groups{
		parent: map[schema.Name]schema.Name{}, numbers: map[schema.Name]scheduler.Group{}, cascading: map[schema.Name][]schema.Name{},
		foreignKeys: map[schema.Name][]writeset.ForeignKey{}, foldsNames: foldsNames,
	}
}

func (g *groups) addForeignKey(f writeset.ForeignKey) {
	f.Child, f.Parent = g.fold(f.Child), g.fold(f.Parent)
	if f.OnDelete || f.OnUpdate {
		g.cascading[f.Parent] = append(g.cascading[f.Parent], f.Child)
	}
	g.foreignKeys[f.Child] = append(g.foreignKeys[f.Child], f)
	if f.Parent != f.Child {
		g.foreignKeys[f.Parent] = append(g.foreignKeys[f.Parent], f)
	}
	child, parent := g.root(f.Child), g.root(f.Parent)
	g.parent[parent], g.parent[child] = parent, parent
}

// tie gives a route its foreign keys. Its writer must have been chosen.
func (g *groups) tie(r *Route) {
	if name := g.fold(r.Target.Name); r.hasForeignKeys {
		r.ties = writeset.NewTies(r.Logged, r.Positions, r.Target, name, g.foreignKeys[name])
		children := g.cascading[name]
		r.cascadesOnce = children != nil && !slices.ContainsFunc(children, func(child schema.Name) bool { return g.cascading[child] != nil })
	}
}

func (g *groups) fold(name schema.Name) schema.Name {
	if g.foldsNames {
		return schema.Name{DB: strings.ToLower(name.DB), Table: strings.ToLower(name.Table)}
	}
	return name
}

func (g *groups) root(name schema.Name) schema.Name {
	for {
		up, connected := g.parent[name]
		if !connected || up == name {
			return name
		}
		g.parent[name], name = g.parent[up], up
	}
}

// cascades lists the tables that a table's changes can reach, directly or through others.
func (g *groups) cascades(name schema.Name) (reached []schema.Name) {
	for next := []schema.Name{g.fold(name)}; len(next) > 0; next = next[1:] {
		for _, child := range g.cascading[next[0]] {
			if !slices.Contains(reached, child) {
				reached, next = append(reached, child), append(next, child)
			}
		}
	}
	return reached
}

// of returns a table's group, and whether it is the child or the parent of a foreign key.
func (g *groups) of(name schema.Name) (group scheduler.Group, connected bool) {
	name = g.fold(name)
	_, connected = g.parent[name]
	root := g.root(name)
	if _, numbered := g.numbers[root]; !numbered {
		g.numbers[root] = scheduler.Group(len(g.numbers))
	}
	return g.numbers[root], connected
}
