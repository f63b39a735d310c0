package partition

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
)

// Kept is the ranges of one table in which the target keeps rows that the source
// has dropped. It is immutable and the zero value keeps nothing. The ranges are
// tied to the partition function that they were dropped under, so they outlive
// a change of either layout.
type Kept struct {
	// regions are ordered and not empty, and no two of their schemes compare.
	regions []region
}

// IsEmpty reports whether nothing is kept.
func (k Kept) IsEmpty() bool { return len(k.regions) == 0 }

// Union returns the ranges of both.
func (k Kept) Union(other Kept) Kept {
	for _, r := range other.regions {
		k = k.with(r)
	}
	return k
}

func (k Kept) with(r region) Kept {
	if len(r.spans) == 0 {
		return k
	}
	own, others := k.under(r.scheme)
	return Kept{append(others.regions, region{scheme: r.scheme, spans: unite(slices.Concat(own, r.spans))})}
}

// under splits k into what can be told in a scheme's values and the rest.
func (k Kept) under(s *scheme) (own spans, others Kept) {
	for _, r := range k.regions {
		if r.scheme.comparable(s) {
			own = r.spans
		} else {
			others.regions = append(others.regions, r)
		}
	}
	return own, others
}

// Condition returns a SQL condition that is true for exactly the kept rows of a
// table with the given columns, and false or NULL for the rest.
func (k Kept) Condition(columns []Column) (string, error) {
	terms := make([]string, len(k.regions))
	for i, r := range k.regions {
		var err error
		if terms[i], err = r.condition(columns); err != nil {
			return "", fmt.Errorf("kept ranges: %w", err)
		}
	}
	return anyOf(terms...), nil
}

// Rows is like Condition, and also narrows the search to some of the target's
// partitions where its bounds allow.
func (k Kept) Rows(target *Layout, columns []Column) (Rows, error) {
	where, err := k.Condition(columns)
	rows := Rows{Where: where}
	if err != nil || target == nil || len(k.regions) != 1 {
		return rows, err
	}
	if loc := target.partLevel().locator(k.regions[0].scheme); loc != nil && !loc.dates {
		for _, h := range loc.locate(k.regions[0]) {
			rows.Partitions = append(rows.Partitions, target.parts[h.member].Name)
		}
		if len(rows.Partitions) == 0 {
			rows.Where = never
		}
	}
	return rows, nil
}

// String describes the ranges for people.
func (k Kept) String() string {
	if k.IsEmpty() {
		return "nothing"
	}
	return joinMapped(k.regions, " OR ", func(r region) string {
		operands, _ := r.scheme.operands(nil) // its own columns always suit
		return spansCondition(r.spans, operands)
	})
}

// storedRegion is the stored form of one of Kept's regions.
type storedRegion struct {
	Scheme *scheme `json:"scheme"`
	Spans  []span  `json:"spans"`
}

// MarshalJSON returns the form in which kept ranges are stored.
func (k Kept) MarshalJSON() ([]byte, error) {
	stored := make([]storedRegion, len(k.regions))
	for i, r := range k.regions {
		stored[i] = storedRegion{r.scheme, r.spans}
	}
	return json.Marshal(stored)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (k *Kept) UnmarshalJSON(data []byte) error {
	var stored []storedRegion
	if err := json.Unmarshal(data, &stored); err != nil {
		return fmt.Errorf("stored kept ranges: %w", err)
	}
	var read Kept
	for _, r := range stored {
		if r.Scheme == nil || !r.Scheme.ordered() || r.Scheme.width() == 0 || slices.ContainsFunc(r.Spans, func(s span) bool {
			return max(len(s.From.Prefix), len(s.To.Prefix)) > r.Scheme.width()
		}) {
			return errors.New("stored kept ranges: the bounds do not suit their scheme")
		}
		read = read.with(region{scheme: r.Scheme, spans: r.Spans})
	}
	*k = read
	return nil
}

// Rename returns the ranges after columns were renamed, old name to new. They
// keep the collation under which they were dropped.
func (k Kept) Rename(renamed map[string]string) Kept {
	var out Kept
	for _, r := range k.regions {
		s := *r.scheme
		s.Columns = slices.Clone(s.Columns)
		var pairs []string
		for i, c := range s.Columns {
			s.Columns[i].Name = newName(renamed, c.Name)
			pairs = append(pairs, quoteName(c.Name), quoteName(s.Columns[i].Name))
		}
		s.Expr = strings.NewReplacer(pairs...).Replace(s.Expr)
		out = out.with(region{scheme: &s, spans: r.spans})
	}
	return out
}

// OldestQuery returns what to select from a RANGE table's first partition, and
// that partition's name, to learn where its history starts. The answer is for
// [Layout.Before]. It returns false for any other layout.
func (l *Layout) OldestQuery() (expr, partition string, ok bool) {
	if l == nil || l.scheme.Method != byRange {
		return "", "", false
	}
	operands, _ := l.scheme.operands(nil) // its own columns always suit
	expr = "MIN(" + operands[0].sql + ")"
	if f := l.scheme.boundColumn(0).family(); f == binaryFamily {
		expr = "HEX(" + expr + ")"
	}
	return expr, l.parts[0].Name, true
}

// Before returns the range below the oldest row of a RANGE table, given the
// answer to [Layout.OldestQuery]. NULL is not part of it. The evaluator is needed
// for string columns only.
func (l *Layout) Before(oldest sql.NullString, evaluator Evaluator) (Kept, error) {
	if _, _, ok := l.OldestQuery(); !ok {
		return Kept{}, nil
	}
	end := before(l.parts[0].Values[0])
	if oldest.Valid {
		c := l.scheme.boundColumn(0)
		bound := quoteText(oldest.String)
		switch c.family() {
		case integerFamily:
			bound = oldest.String
		case binaryFamily:
			bound = "UNHEX(" + bound + ")"
		default:
		}
		end = cut{Prefix: make(tuple, 1)}
		reader := boundReader{scheme: l.scheme}
		if err := reader.constant(&end.Prefix[0], bound, c); err != nil {
			return Kept{}, err
		}
		if err := reader.evaluate(evaluator); err != nil {
			return Kept{}, err
		}
	}
	return Kept{}.with(region{scheme: l.scheme, spans: unite([]span{{after(tuple{null}), end}})}), nil
}

// FarBelow returns the part of k that lies more than some widths below the lowest
// bound of a RANGE layout, a width being that of its second partition. It is
// empty where there is no such width, as under bounds that are strings.
func (k Kept) FarBelow(l *Layout, widths int) Kept {
	if l == nil || l.scheme.Method != byRange || len(l.parts) < 2 {
		return Kept{}
	}
	floor, ok := stepBack(l.parts[0].Values[0][0], l.parts[1].Values[0][0], l.scheme.boundColumn(0), int64(widths))
	if !ok {
		return Kept{}
	}
	own, _ := k.under(l.scheme)
	return Kept{}.with(region{scheme: l.scheme, spans: own.intersect(spans{{bottom, before(tuple{floor})}})})
}

// stepBack returns the value that lies steps times as far below first as second lies above it.
func stepBack(first, second value, c Column, steps int64) (value, bool) {
	switch {
	case second.Kind == maxValue || compareValues(first, second) >= 0:
	case first.Kind == integerValue:
		n := new(big.Int).Sub(first.integer(), second.integer())
		n.Add(first.integer(), n.Mul(n, big.NewInt(steps)))
		return newInteger(n), n.IsInt64() || n.IsUint64()
	case c.family() == dateFamily:
		from, fromSide := bareDate.start(first)
		to, toSide := bareDate.start(second)
		if t := time.Unix(from.Unix()-steps*(to.Unix()-from.Unix()), 0).UTC(); fromSide == 0 && toSide == 0 && t.After(firstMoment) {
			return momentValue(t), true
		}
	}
	return value{}, false
}
