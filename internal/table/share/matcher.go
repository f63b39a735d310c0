package share

import (
	"bytes"
	"context"
	"math/big"
	"slices"
	"strings"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/table/compat"
	"github.com/partwise/partwise/schema"
)

// matcher evaluates a share's condition on row images. It is for one goroutine.
type matcher struct {
	*program
	inputs   []input
	outcomes []outcomes
	ordinal  big.Int
	text     []byte
	// leading has a cell for each of the table's columns up to the last one that the condition reads.
	leading []binlog.Cell
}

// input is where a variable's values lie in an image.
type input struct {
	*variable
	at     int
	logged *binlog.Column
	// narrow means that the values are signed integers, and that all their tests are narrow.
	narrow bool
	// step is microsPerStep.
	step int64
	// ranks remembers the ordinals of the stored values that are slow to rank.
	ranks map[string]int64
	// assigned is the stored value that the variable's outcomes are for, or empty. Neighbouring rows often have the same.
	assigned []byte
}

// The strings that an input remembers are bounded in number and length.
const (
	maxRanks     = 1 << 14
	maxRankedLen = 256
)

// newMatcher returns the matcher for images of the source's table. The server compares strings.
func (b *Bound) newMatcher(ctx context.Context, server schema.Querier, logged *binlog.TableMap) (*matcher, error) {
	if len(b.where.operands) > 0 {
		if _, err := compat.Columns(logged, b.Source); err != nil {
			return nil, refuse(b.Source.Name, advice.StartOver(), "the columns of --where cannot be found in its rows: %v", err)
		}
	}
	p, err := compile(ctx, server, []*node{b.where})
	if err != nil {
		return nil, b.explain(err)
	}
	m := &matcher{program: p, outcomes: p.unknown()}
	for _, v := range p.variables {
		at := b.Source.ColumnIndex(v.column.Name)
		m.inputs = append(m.inputs, input{
			variable: v, at: at, logged: &logged.Columns[at], step: microsPerStep(v.column), ranks: map[string]int64{},
			narrow: v.family == compat.Integers && !v.column.Unsigned && !slices.ContainsFunc(v.tests, func(i int) bool { return p.tests[i].narrow == nil }),
		})
		m.leading = make([]binlog.Cell, max(len(m.leading), at+1))
	}
	return m, nil
}

// Match says where the row of an image lies. It is Partly if that depends on a column which the image lacks.
func (m *matcher) Match(ctx context.Context, cells []binlog.Cell) (Extent, error) {
	for i := range m.inputs {
		in := &m.inputs[i]
		cell := cells[in.at]
		if cell.State == binlog.Set && in.narrow {
			m.assignNarrow(m.outcomes, in.variable, in.logged.Int(cell))
			continue
		}
		if cell.State == binlog.Set && len(in.assigned) > 0 && bytes.Equal(cell.Raw, in.assigned) {
			continue
		}
		in.assigned = in.assigned[:0]
		switch cell.State {
		case binlog.Absent:
			in.forget(m.outcomes)
		case binlog.Null:
			m.assign(m.outcomes, in.variable, nil)
		case binlog.Set, binlog.Diff:
			if err := m.read(ctx, in, cell); err != nil {
				return Partly, err
			}
			m.assign(m.outcomes, in.variable, &m.ordinal)
			if in.family != compat.Integers && len(cell.Raw) <= maxRankedLen {
				in.assigned = append(in.assigned, cell.Raw...)
			}
		}
	}
	return m.formulas[0].evaluate(m.outcomes).extent(), nil
}

// allLie reports whether all the rows of an event lie on one side of the share's edge, before and after their change.
// It reads only the condition's columns. A value that cannot be read gives false.
func (m *matcher) allLie(ctx context.Context, rows *binlog.Rows, side Extent) bool {
	defer clear(m.leading)
	return rows.Every(m.leading, func() bool {
		extent, err := m.Match(ctx, m.leading)
		return err == nil && extent == side
	})
}

// read sets m.ordinal to that of a value.
func (m *matcher) read(ctx context.Context, in *input, cell binlog.Cell) (err error) {
	var n int64
	switch {
	case in.family == compat.Integers && !in.column.Unsigned:
		n = in.logged.Int(cell)
	case in.family == compat.Integers || in.family == compat.Bits || in.family == compat.Years:
		m.ordinal.SetUint64(in.logged.Uint(cell))
		return nil
	case in.family == compat.Decimals:
		return m.readDecimal(in, cell)
	case in.family == compat.Floats:
		n = floatOrdinal(in.logged.Float(cell))
	case in.isDate() || in.family == compat.Times:
		if m.text, err = in.logged.AppendTemporal(m.text[:0], cell); err != nil {
			return err
		}
		n = printedPosition(m.text, in.isDate()) / in.step
	case in.collation != nil:
		n, err = m.rank(ctx, in, cell)
	}
	m.ordinal.SetInt64(n)
	return err
}

func (m *matcher) readDecimal(in *input, cell binlog.Cell) (err error) {
	const int64Digits = 18
	if m.text, err = in.logged.AppendDecimal(m.text[:0], cell); err != nil {
		return err
	}
	if len(m.text) > int64Digits {
		m.ordinal.SetString(strings.Replace(string(m.text), ".", "", 1), 10)
		return nil
	}
	var n int64
	for _, b := range m.text {
		if b >= '0' {
			n = n*10 + int64(b-'0')
		}
	}
	if m.text[0] == '-' {
		n = -n
	}
	m.ordinal.SetInt64(n)
	return nil
}

func (m *matcher) rank(ctx context.Context, in *input, cell binlog.Cell) (rank int64, err error) {
	if in.family == compat.Texts && in.collation.method != onServer {
		return m.rankString(ctx, in, cell.Raw)
	}
	rank, known := in.ranks[string(cell.Raw)]
	switch {
	case known:
		return rank, nil
	case in.family == compat.Texts:
		rank, err = m.rankString(ctx, in, cell.Raw)
	default:
		rank, err = in.rankText(ctx, memberText(in.column, in.logged.Uint(cell)))
	}
	if len(in.ranks) >= maxRanks {
		clear(in.ranks)
	}
	if err == nil && len(cell.Raw) <= maxRankedLen {
		in.ranks[string(cell.Raw)] = rank
	}
	return rank, err
}

func (m *matcher) rankString(ctx context.Context, in *input, value []byte) (_ int64, err error) {
	if m.text, err = in.collation.appendKey(ctx, m.text[:0], value); err != nil {
		return 0, err
	}
	for in.column.Type == "binary" && len(m.text) < in.column.Length {
		m.text = append(m.text, 0) // the log leaves out its padding
	}
	return in.rank(ctx, m.text)
}

// memberText returns the string that a stored ENUM or SET is compared as.
func memberText(c *schema.Column, stored uint64) string {
	var members []string
	for i, member := range c.Values {
		chosen := stored == uint64(i+1)
		if c.Type == "set" {
			chosen = stored&(1<<i) != 0
		}
		// The server puts no comma after an empty member that comes first.
		if chosen && (member != "" || members != nil) {
			members = append(members, member)
		}
	}
	return strings.Join(members, ",")
}
