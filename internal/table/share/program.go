package share

import (
	"context"
	"math/big"
	"slices"

	"github.com/partwise/partwise/internal/table/compat"
	"github.com/partwise/partwise/schema"
)

// outcomes is a set of SQL's three truth values. It has several where a column's value is not known.
type outcomes uint8

const (
	isTrue outcomes = 1 << iota
	isFalse
	isNull
	anyOutcome = isTrue | isFalse | isNull
)

func (o outcomes) not() outcomes { return o&isTrue<<1 | o&isFalse>>1 | o&isNull }

func (o outcomes) and(other outcomes) outcomes {
	result := o&other&isTrue | (o|other)&isFalse
	if o&^isFalse != 0 && other&^isFalse != 0 {
		result |= (o | other) & isNull
	}
	return result
}

// extent says where the rows with these outcomes lie. Only TRUE is inside.
func (o outcomes) extent() Extent {
	switch {
	case o == isTrue:
		return Inside
	case o != 0 && o&isTrue == 0:
		return Outside
	}
	return Partly
}

// test is a leaf, as a set of ordinals.
type test struct {
	// modulus is nil if the ordinal is tested itself.
	modulus *big.Int
	// edges are the sorted ordinals at which the set begins or ends, and first says that it holds those below them all.
	edges []*big.Int
	first bool
	// ofNull is the outcome for NULL, and ofOthers that for an ordinal outside the set.
	ofNull, ofOthers outcomes
	// narrow is nil unless the modulus and the edges all fit an int64.
	narrow *narrowTest
}

// narrowTest has a test's numbers in the form that is quick enough for every row of the log. Its modulus is 0 if there is none.
type narrowTest struct {
	modulus int64
	edges   []int64
}

func (t *test) narrowed() *narrowTest {
	narrow := new(narrowTest)
	if t.modulus != nil {
		if !t.modulus.IsInt64() {
			return nil
		}
		narrow.modulus = t.modulus.Int64()
	}
	for _, edge := range t.edges {
		if !edge.IsInt64() {
			return nil
		}
		narrow.edges = append(narrow.edges, edge.Int64())
	}
	return narrow
}

// edgesUpTo returns how many edges are at most an ordinal, or at most its remainder.
func (t *narrowTest) edgesUpTo(ordinal int64) (count int) {
	if t.modulus != 0 {
		ordinal %= t.modulus
	}
	for end := len(t.edges); count < end; {
		if middle := (count + end) / 2; t.edges[middle] <= ordinal {
			count = middle + 1
		} else {
			end = middle
		}
	}
	return count
}

// formula is a node whose leaves are the numbers of tests.
type formula struct {
	op       operator
	operands []formula
	test     int
}

// evaluate takes the outcomes of every test.
func (f *formula) evaluate(tests []outcomes) outcomes {
	switch f.op {
	case opNot:
		return f.operands[0].evaluate(tests).not()
	case opAnd:
		all := isTrue
		for i := range f.operands {
			all = all.and(f.operands[i].evaluate(tests))
		}
		return all
	case opOr:
		none := isTrue
		for i := range f.operands {
			none = none.and(f.operands[i].evaluate(tests).not())
		}
		return none.not()
	default:
		return tests[f.test]
	}
}

// program is bound conditions over common variables. It is for one goroutine.
type program struct {
	formulas  []formula
	tests     []test
	variables []*variable
	// byIdentity has the same variables.
	byIdentity          map[string]*variable
	quotient, remainder big.Int
}

// compile takes bound conditions. The leaves in more are not evaluated, but their columns and constants get ordinals too.
func compile(ctx context.Context, server schema.Querier, roots []*node, more ...*node) (*program, error) {
	p := &program{byIdentity: map[string]*variable{}}
	for _, leaf := range (&node{op: opAnd, operands: slices.Concat(roots, more)}).leaves() {
		if err := p.declare(ctx, server, leaf); err != nil {
			return nil, err
		}
	}
	for _, root := range roots {
		f, err := p.add(ctx, root)
		if err != nil {
			return nil, err
		}
		p.formulas = append(p.formulas, f)
	}
	return p, nil
}

func (p *program) variable(c *schema.Column) *variable { return p.byIdentity[identity(c)] }

func (p *program) declare(ctx context.Context, server schema.Querier, leaf *node) error {
	v := p.variable(leaf.column)
	if v == nil {
		v = &variable{column: leaf.column, family: compat.FamilyOf(leaf.column.Type)}
		p.byIdentity[identity(leaf.column)], p.variables = v, append(p.variables, v)
	}
	v.widen(leaf.column)
	for _, c := range leaf.constants {
		if c.kind == nullConstant || c.ordinal != nil {
			continue
		}
		if err := v.addString(ctx, server, c.text); err != nil {
			return err
		}
	}
	return nil
}

func (p *program) add(ctx context.Context, n *node) (formula, error) {
	f := formula{op: n.op, test: len(p.tests)}
	for _, operand := range n.operands {
		added, err := p.add(ctx, operand)
		if err != nil {
			return f, err
		}
		f.operands = append(f.operands, added)
	}
	if !n.isLeaf() {
		return f, nil
	}
	v := p.variable(n.column)
	t, err := newTest(ctx, v, n)
	v.tests, p.tests = append(v.tests, f.test), append(p.tests, t)
	return f, err
}

func newTest(ctx context.Context, v *variable, leaf *node) (test, error) {
	t := test{ofNull: isNull, ofOthers: isFalse}
	if leaf.op == opNull {
		t.ofNull = isTrue
	}
	if leaf.modulus != nil {
		t.modulus = new(big.Int).Mul(leaf.modulus, powerOfTen(v.column.Scale))
	}
	var points []*big.Int
	for _, c := range leaf.constants {
		if c.kind == nullConstant {
			t.ofOthers = isNull
			continue
		}
		ordinal, err := v.ordinalOf(ctx, c)
		if err != nil {
			return t, err
		}
		floor := new(big.Int).Div(ordinal.Num(), ordinal.Denom())
		t.first = leaf.op == opLess || leaf.op == opLessOrEqual
		switch {
		case leaf.op == opIn && ordinal.IsInt():
			points = append(points, floor)
		case leaf.op == opIn:
		case ordinal.IsInt() && (leaf.op == opLess || leaf.op == opGreaterOrEqual):
			t.edges = []*big.Int{floor}
		default:
			t.edges = []*big.Int{plus(floor, 1)}
		}
	}
	for _, point := range sortedSet(points) {
		t.edges = append(t.edges, point, plus(point, 1))
	}
	t.narrow = t.narrowed()
	return t, nil
}

func sortedSet(numbers []*big.Int) []*big.Int {
	slices.SortFunc(numbers, (*big.Int).Cmp)
	return slices.CompactFunc(numbers, func(a, b *big.Int) bool { return a.Cmp(b) == 0 })
}

// countUpTo returns how many of some sorted numbers are at most n.
func countUpTo(sorted []*big.Int, n *big.Int) (count int) {
	for end := len(sorted); count < end; {
		if middle := (count + end) / 2; sorted[middle].Cmp(n) <= 0 {
			count = middle + 1
		} else {
			end = middle
		}
	}
	return count
}

// unknown returns the outcomes of every test while no value is known.
func (p *program) unknown() []outcomes { return slices.Repeat([]outcomes{anyOutcome}, len(p.tests)) }

// assign sets the outcomes of a variable's tests for an ordinal, which is nil for NULL.
func (p *program) assign(tests []outcomes, v *variable, ordinal *big.Int) {
	for _, i := range v.tests {
		t := &p.tests[i]
		var edges int
		switch {
		case ordinal == nil:
			tests[i] = t.ofNull
			continue
		case t.narrow != nil && ordinal.IsInt64():
			edges = t.narrow.edgesUpTo(ordinal.Int64())
		case t.modulus != nil:
			p.quotient.QuoRem(ordinal, t.modulus, &p.remainder)
			edges = countUpTo(t.edges, &p.remainder)
		default:
			edges = countUpTo(t.edges, ordinal)
		}
		tests[i] = t.outcome(edges)
	}
}

// assignNarrow is assign for a variable whose tests are all narrow.
func (p *program) assignNarrow(tests []outcomes, v *variable, ordinal int64) {
	for _, i := range v.tests {
		t := &p.tests[i]
		tests[i] = t.outcome(t.narrow.edgesUpTo(ordinal))
	}
}

// outcome is that of an ordinal with so many edges up to it.
func (t *test) outcome(edges int) outcomes {
	if (edges%2 == 0) == t.first {
		return isTrue
	}
	return t.ofOthers
}

// forget undoes assign.
func (v *variable) forget(tests []outcomes) {
	for _, i := range v.tests {
		tests[i] = anyOutcome
	}
}
