package worker

import (
	"context"
	"log/slog"

	"github.com/partwise/partwise/internal/route"
)

// mostNamed bounds the conflicts of one transaction that the log names. All are counted.
const mostNamed = 10_000

// conflicts are the rows that the open transaction has overwritten. They count
// only once it commits, since a batch may be rolled back and written again.
type conflicts struct {
	counts map[*route.Tally]uint64
	named  [][]slog.Attr
	total  int
}

func (c *conflicts) add(work route.Work, cause error, evicted int) {
	if c.counts == nil {
		c.counts = map[*route.Tally]uint64{}
	}
	c.counts[work.Tally]++
	if c.total++; c.total > mostNamed {
		return
	}
	found := "a duplicate"
	if missing(cause) {
		found = "no row"
	} else if differs(cause) {
		found = "other values"
	}
	c.named = append(c.named, []slog.Attr{
		slog.String("table", work.Route.Source.Name.String()), slog.String("key", work.Route.Key(work.Rows)),
		slog.String("op", work.Rows.Op.String()), slog.String("found", found), slog.Int("other_rows_deleted", evicted),
		slog.String("at", place(work)),
	})
}

func (c *conflicts) committed(ctx context.Context, logger *slog.Logger) {
	for tally, n := range c.counts {
		tally.Conflicts.Add(n)
	}
	for _, attrs := range c.named {
		logger.LogAttrs(ctx, slog.LevelWarn, "conflict: the source wins", attrs...)
	}
	if c.total > mostNamed {
		logger.WarnContext(ctx, "more conflicts in the same commit are counted and not named", "conflicts", c.total-mostNamed)
	}
	*c = conflicts{}
}
