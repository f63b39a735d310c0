package barrier

import (
	"context"
	"errors"
	"fmt"

	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/schema"
)

// droppedKeepers lists the tables with kept ranges that the statement drops.
func (r *replay) droppedKeepers() (names []schema.Name) {
	for _, c := range r.changes {
		if _, ok := r.kept[c.Object.Name]; ok && c.Old.Table != nil && c.New.IsZero() && len(r.parsed.Renames) == 0 {
			names = append(names, c.Object.Name)
		}
	}
	return names
}

// guardKept stops a statement that would drop a table with kept rows, of which
// the target may have the only copy. Every online schema change ends with one.
func (r *replay) guardKept(ctx context.Context) error {
	for _, name := range r.droppedKeepers() {
		target, err := r.fresh(ctx, name)
		if errors.Is(err, schema.ErrNoTable) {
			continue
		} else if err != nil {
			return err
		}
		where, err := r.kept[name].Condition(target.Env(0, nil).Columns)
		if err != nil {
			where = "TRUE" // its columns no longer tell the kept rows from the others
		}
		found, err := r.target.hasRows(ctx, target.Name, 1, where)
		if err != nil {
			return err
		}
		if found {
			return &fault.Error{Class: fault.NeedsPerson, Subject: name.String(),
				Cause: fmt.Sprintf("the source dropped this table, and the rows that only the target keeps (%s) would go with it", r.kept[name]),
				Next: fmt.Sprintf("copy the rows that should stay, after an online schema change into the table that took its place; "+
					"then TRUNCATE TABLE %s on the target, and start again", quoted(target.Name))}
		}
	}
	return nil
}
