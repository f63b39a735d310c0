package sqlwriter

import (
	"context"
	"slices"
	"strings"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/compat"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/schema"
)

// SQL cannot assign to a generated column, so the target computes it again. That
// gives the source's value unless the expression reads the session's time zone,
// which row events do not record. Rows of such tables are therefore read back.

// zonedColumn returns the name of a stored generated column that may depend on the time zone, or "".
func (p *Plan) zonedColumn(target *schema.Table) string {
	stored := slices.IndexFunc(p.columns, func(c *column) bool { return c.comparable() && !c.writable() })
	if stored < 0 {
		return ""
	}
	signs := []string{"from_unixtime("}
	for _, c := range target.Columns {
		if c.Type == "timestamp" {
			signs = append(signs, db.Ident(c.Name))
		}
	}
	// A virtual column counts too, since a stored one may read it.
	for line := range strings.Lines(target.Definition) {
		head, expression, _ := strings.Cut(line, " GENERATED ALWAYS AS ")
		if !slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(expression, sign) }) {
			continue
		}
		own := slices.IndexFunc(p.columns, func(c *column) bool { return strings.HasPrefix(strings.TrimSpace(head), c.quoted+" ") })
		if own < 0 {
			own = stored
		}
		return p.columns[own].to.Name
	}
	return ""
}

// readBack queues a statement that finds the row just written only if it has the logged values.
func (a *attempt) readBack(ctx context.Context) error {
	p, cells := a.plan, make([]binlog.Cell, len(a.after))
	for _, c := range p.columns {
		cell := a.after[c.at]
		if cell.State == binlog.Absent && c.writable() && len(a.before) > 0 {
			cell = a.before[c.at]
		}
		// Long values only cost time here, and those of generated columns are the point.
		if c.comparable() && (!c.writable() || c.family != compat.Documents && len(cell.Raw) <= alwaysInline) {
			cells[c.at] = cell
		}
	}
	e := &a.encoder
	e.startRow()
	e.sql("SELECT 1 INTO @partwise FROM ", p.quoted, " WHERE ")
	if err := e.sameRow(p, cells); err != nil {
		return err
	}
	e.sql(" LIMIT 1")
	return a.send(ctx, e.buf, outcome{rows: 1, otherwise: &ValueError{
		Column: p.zoned,
		Reason: "it is generated from a time zone that the log does not record, and comes out differently in UTC; use --writer binlog",
	}})
}
