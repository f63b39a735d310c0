package worker

import (
	"context"
	"iter"

	"github.com/partwise/partwise/internal/apply/router"
)

// maxOpenGroups is how many groups of tables are confirmed and then written together. A session keeps 250 tables open by
// default (table_open_cache over its instances), so with more it would open each table again for every statement.
const maxOpenGroups = 100

// writeConfirmed writes changes, which are in writing order, after confirming the definitions of their tables. refused
// says that err is the target's refusal of a row.
func (w *Worker) writeConfirmed(ctx context.Context, changes []router.Change) (refused bool, _ error) {
	for part := range inParts(changes, maxOpenGroups) {
		if err := w.ConfirmDefinitions(ctx, routesOf(part)...); err != nil {
			return false, err
		}
		if err := w.write(ctx, part); err != nil {
			return isRefusal(ctx, err), err
		}
	}
	return false, nil
}

// inParts cuts grouped changes into parts of at most limit groups.
func inParts(changes []router.Change, limit int) iter.Seq[[]router.Change] {
	return func(yield func([]router.Change) bool) {
		from, groups := 0, 0
		for i := range changes {
			if i+1 < len(changes) && changes[i+1].Group == changes[i].Group {
				continue
			}
			groups++
			if groups < limit && i+1 < len(changes) {
				continue
			}
			if !yield(changes[from : i+1]) {
				return
			}
			from, groups = i+1, 0
		}
	}
}
