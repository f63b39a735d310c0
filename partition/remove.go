package partition

import (
	"errors"
	"slices"
)

// selection is a block's rows on the target, less the kept ones.
type selection struct {
	footprint
	// leaves are the target partitions that can hold them.
	leaves []hit
	where  string
	byName bool
}

func (t *translator) selectRows(block []region) (selection, error) {
	foreign := t.Kept
	if len(block) > 0 && block[0].scheme.ordered() && t.Kept.LiveCount() == 0 {
		var own spans
		own, foreign = t.Kept.under(block[0].scheme)
		block = slices.Clone(block)
		block[0].spans = block[0].spans.minus(own)
	}
	s := selection{footprint: t.m.footprint(block...)}
	own, byName, err := t.blockCondition(block, s.footprint)
	if err != nil {
		return s, err
	}
	kept, err := foreign.Condition(t.TargetColumns)
	if err != nil {
		return s, err
	}
	if len(block) > 0 && t.Target.misprunes(block[0].scheme) && own != always && own != never {
		own = "IF(" + own + ", 1, 0)"
	}
	s.where, s.byName = allOf(own, not(kept)), byName
	if t.Target != nil {
		s.leaves = t.m.leaves(s.footprint)
		t.spareKept(s.leaves, foreign)
	}
	return s, nil
}

// misprunes reports whether the server could lose rows by pruning the layout with
// a condition on another scheme's bounds, which must then be hidden from it. It
// prunes as if every date were valid: under YEAR(d), d < '2026-01-01' does not
// find 2026-00-00.
func (l *Layout) misprunes(by *scheme) bool {
	if l == nil || by.Expr != "" || !by.ordered() {
		return false
	}
	return slices.ContainsFunc(by.Columns, func(c Column) bool {
		return c.family() == dateFamily && l.scheme.Expr != "" && findColumn(l.scheme.Columns, c.Name) >= 0
	})
}

// spareKept takes the inside mark off partitions that may hold kept rows.
func (t *translator) spareKept(leaves []hit, kept Kept) {
	for _, r := range kept.regions {
		loc := t.Target.partLevel().locator(r.scheme)
		var holders []bool
		if loc != nil && !loc.dates {
			holders = loc.marks(r)
		}
		for i, leaf := range leaves {
			leaves[i].inside = leaf.inside && holders != nil && !holders[leaf.member/t.Target.fanOut()]
		}
	}
}

// marks tells for each partition whether it meets the region.
func (loc *locator) marks(r region) []bool {
	marks := make([]bool, loc.count)
	for _, h := range loc.locate(r) {
		marks[h.member] = true
	}
	return marks
}

// blockCondition leaves out a KEY region that the target's own partitions tell
// apart, and then reports that the rows are selected by name.
func (t *translator) blockCondition(block []region, f footprint) (where string, byName bool, err error) {
	var terms []string
	for i, r := range block {
		term, err := r.condition(t.TargetColumns)
		switch {
		case errors.Is(err, errKeyHash) && f.settled[i]:
			byName = true
		case err != nil:
			return "", false, err
		default:
			terms = append(terms, term)
		}
	}
	return allOf(terms...), byName, nil
}

// rowsIn selects the rows of s that lie in some of its leaves.
func (t *translator) rowsIn(s selection, leaves []hit) Rows {
	rows := Rows{Where: s.where, ByName: s.byName}
	switch {
	case t.Target == nil || s.approximate && !s.byName:
	case s.approximate:
		// Impossible dates may lie in any partition; the subpartitions still hold.
		s.parts = reach{}
		rows.Partitions = t.leafNames(t.m.leaves(s.footprint))
	case len(leaves) == 0:
		rows.Where = never
	case len(leaves) < t.Target.Len():
		rows.Partitions = t.leafNames(leaves)
	}
	return rows
}

func (t *translator) leafNames(leaves []hit) []string {
	names := make([]string, len(leaves))
	for i, leaf := range leaves {
		names[i] = t.m.names[leaf.member]
	}
	return names
}

// remove plans the removal of blocks of rows. forGood means that the source
// partitions went with them.
func (t *translator) remove(blocks [][]region, forGood bool) error {
	for _, block := range blocks {
		s, err := t.selectRows(block)
		if err != nil {
			return err
		}
		if t.Target == nil && s.where == always {
			t.plan.Steps = append(t.plan.Steps, Step{Kind: EmptyStep, Rows: Rows{Where: always}})
			continue
		}
		whole, rest := t.sortLeaves(s, forGood, len(blocks) == 1)
		if rows := t.rowsIn(s, rest); rows.Where != never {
			t.plan.Steps = append(t.plan.Steps, Step{Kind: DeleteStep, Rows: rows})
		}
		t.empty(s, whole, forGood)
	}
	return nil
}

// sortLeaves separates the target partitions that can be emptied whole from the
// rest. Where only the data can tell, it takes the quick way and records that as
// the plan's assumption.
func (t *translator) sortLeaves(s selection, forGood, mayAssume bool) (whole, rest []hit) {
	var live []bool
	if forGood && t.Target != nil && t.Target.scheme.Method == byList && t.Kept.IsEmpty() {
		live = t.stillFilled()
	}
	var assumed []hit
	for _, leaf := range s.leaves {
		// A LIST partition may also list values that the source dropped earlier.
		spent := live != nil && !live[leaf.member/t.Target.fanOut()]
		switch {
		case leaf.inside && !s.approximate:
			whole = append(whole, leaf)
		case (leaf.inside || spent) && mayAssume && !t.Cautious:
			whole, assumed = append(whole, leaf), append(assumed, leaf)
		default:
			rest = append(rest, leaf)
		}
	}
	if len(assumed) > 0 {
		t.plan.Assumption = &Rows{Partitions: t.leafNames(assumed), Where: not(s.where), ByName: true}
	}
	return whole, rest
}

// stillFilled tells for each target partition whether the source can still
// write to it after the change. It is nil if the layouts do not compare.
func (t *translator) stillFilled() []bool {
	a := t.m.axes[0]
	if a.locator == nil || !a.scheme.ordered() {
		return nil
	}
	return a.locator.marks(region{scheme: t.After.scheme, spans: t.After.partLevel().extent()})
}

// empty drops those of the leaves' partitions that are of no further use, and
// truncates the other leaves.
func (t *translator) empty(s selection, leaves []hit, forGood bool) {
	if len(leaves) == 0 {
		return
	}
	dropped := make([]bool, len(t.Target.parts))
	if forGood {
		dropped = t.droppable(leaves)
	}
	var truncated, gone []hit
	var goneNames []string
	for _, leaf := range leaves {
		i := leaf.member / t.Target.fanOut()
		if !dropped[i] {
			truncated = append(truncated, leaf)
			continue
		}
		if gone = append(gone, leaf); leaf.member%t.Target.fanOut() == 0 {
			goneNames = append(goneNames, t.Target.parts[i].Name)
		}
	}
	add := func(kind ChangeKind, names []string, leaves []hit) {
		if len(leaves) > 0 {
			rows := Rows{Partitions: t.leafNames(leaves), Where: s.where, ByName: s.byName}
			t.plan.Steps = append(t.plan.Steps, Step{Kind: EmptyStep, Clause: string(kind) + " " + quoteNames(names), Rows: rows})
		}
	}
	add(Truncate, t.leafNames(truncated), truncated)
	add(Drop, goneNames, gone)
}

// droppable tells which target partitions may go once the leaves are empty.
// Every row that the source can still write must fit as it did before, and one
// partition must remain.
func (t *translator) droppable(leaves []hit) []bool {
	drop := make([]bool, len(t.Target.parts))
	live := t.stillFilled()
	if live == nil {
		return drop
	}
	emptied := make([]bool, t.Target.Len())
	for _, leaf := range leaves {
		emptied[leaf.member] = true
	}
	// A RANGE partition's values pass to the next one that stays.
	heir := false
	for i := len(drop) - 1; i >= 0; i-- {
		drop[i] = !slices.Contains(t.Target.leavesOf(emptied, i), false) && (heir || !live[i])
		heir = t.Target.scheme.Method == byRange && (heir || !drop[i])
	}
	if !slices.Contains(drop, false) {
		drop[len(drop)-1] = false
	}
	return drop
}
