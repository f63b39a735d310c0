package check

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/partition"
	"github.com/partwise/partwise/schema"
)

const (
	// queryBudget limits each query on rows. One that runs out leaves its table undecided.
	queryBudget = 3 * time.Second
	// mostTimeouts is how many may run out before the budget shrinks to briefBudget.
	mostTimeouts = 8
	briefBudget  = 50 * time.Millisecond
	// historyWorkers is the sessions on each server.
	historyWorkers  = 4
	errQueryTimeout = 3024
)

// history is rows on the target below the oldest row of a RANGE table on the
// source. The lowest partition has no lower bound, so its drop would take them.
type history struct {
	// source is as the source has it now.
	source, target *schema.Table
	below          partition.Kept
}

// exceeds reports whether the target has more than n such rows.
func (p prober) exceeds(ctx context.Context, h history, n int) (bool, error) {
	rows, err := h.below.Rows(h.target.Layout, h.target.Env(0, nil).Columns)
	if err != nil {
		return false, err
	}
	row, err := p.first(ctx, p.target, fmt.Sprintf("1 FROM %s WHERE %s LIMIT %d, 1", tableIn(h.target.Name, rows.Partitions...), rows.Where, n))
	return row != nil, err
}

// olderHistories looks at every table that may be partitioned by RANGE. The
// findings are for those that it could not decide.
func (c *Comparison) olderHistories(ctx context.Context, source db.Server) (histories []history, findings []Finding, err error) {
	tables := c.config.Tables.Tables()
	queue := make(chan schema.Name, len(tables))
	for _, t := range tables {
		_, _, ranged := t.Layout.OldestQuery()
		if (ranged || t.LayoutUnknown) && c.Target(t.Name) != nil {
			queue <- t.Name
		}
	}
	close(queue)
	var mu sync.Mutex
	var timeouts atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(historyWorkers, len(queue)) {
		group.Go(func() (err error) {
			p := prober{timeouts: &timeouts}
			if p.source, err = dialForRows(ctx, source); err != nil {
				return err
			}
			defer p.source.Close()
			if p.target, err = dialForRows(ctx, c.config.Target); err != nil {
				return err
			}
			defer p.target.Close()
			for name := range queue {
				h, err := p.look(ctx, name, c.Target(name))
				if failed(ctx, err) {
					return fmt.Errorf("%s: looking for older history on the target: %w", name, err)
				}
				mu.Lock()
				if err != nil {
					findings = append(findings, undecidedHistory(name, err.Error()))
				} else if h != nil {
					histories = append(histories, *h)
				}
				mu.Unlock()
			}
			return nil
		})
	}
	err = group.Wait()
	return histories, findings, err
}

// failed tells an error that trying again can mend from one that leaves a table undecided.
func failed(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || fault.Transient(err) && db.Code(err) != errQueryTimeout)
}

func undecidedHistory(table schema.Name, because string) Finding {
	return Finding{Undecided, table,
		"cannot tell whether the target holds older history, which would go with the source's lowest partition: " + because,
		"if it does and must stay, create the job with --keep-dropped"}
}

func dialForRows(ctx context.Context, server db.Server) (*db.Conn, error) {
	conn, err := server.Dial(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, partition.SessionSettings+", sql_big_selects = 1"); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// prober reads rows, on one session to each server.
type prober struct {
	source, target *db.Conn
	// timeouts is shared, so that many huge tables do not each cost the whole budget.
	timeouts *atomic.Int64
}

// look returns nil if the target has no older row. It reads the source's lowest
// partition at most, and on the target stops at the first such row.
func (p prober) look(ctx context.Context, name schema.Name, target *schema.Table) (*history, error) {
	if row, err := p.first(ctx, p.target, "1 FROM "+tableIn(target.Name)+" LIMIT 1"); err != nil || row == nil {
		return nil, err
	}
	source, err := schema.LoadTable(ctx, p.source, name)
	if errors.Is(err, schema.ErrNoTable) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	expr, lowest, ranged := source.Layout.OldestQuery()
	if !ranged {
		return nil, nil
	}
	oldest, err := p.first(ctx, p.source, expr+" FROM "+tableIn(name, lowest))
	if err != nil {
		return nil, err
	}
	h := &history{source: source, target: target}
	if h.below, err = source.Layout.Before(*oldest, schema.NewEvaluator(ctx, p.source)); err != nil {
		return nil, err
	}
	if older, err := p.exceeds(ctx, *h, 0); err != nil || !older {
		return nil, err
	}
	return h, nil
}

// first returns the first value of a SELECT, given without that word, or nil if it has no row.
func (p prober) first(ctx context.Context, conn *db.Conn, query string) (*sql.NullString, error) {
	budget := queryBudget
	if p.timeouts.Load() >= mostTimeouts {
		budget = briefBudget
	}
	rows, err := conn.Query(ctx, fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ %s", budget.Milliseconds(), query))
	if db.Code(err) == errQueryTimeout {
		p.timeouts.Add(1)
	}
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return &rows[0][0], nil
}

func tableIn(name schema.Name, partitions ...string) string {
	table := db.Ident(name.DB, name.Table)
	if len(partitions) == 0 {
		return table
	}
	return table + " PARTITION (" + identList(partitions) + ")"
}

func identList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = db.Ident(name)
	}
	return strings.Join(quoted, ", ")
}

// judge keeps or refuses the older history that the backlog does not explain.
func (r *Report) judge(ctx context.Context, start Start, histories []history, ahead *backlog) (err error) {
	if len(histories) == 0 {
		return nil
	}
	p := prober{timeouts: new(atomic.Int64)}
	if p.target, err = dialForRows(ctx, start.Target); err != nil {
		return err
	}
	defer p.target.Close()
	for _, h := range histories {
		name := h.source.Name
		explained, dropped := ahead.departures[name].lowest, ahead.does(emptied, name)
		if dropped {
			h.below = ahead.beyondReach(h, start.Seeded.Dictionary.Table(name))
		} else if ahead.does(redefined, name) {
			explained = ahead.departures[name].all
		}
		more, err := p.exceeds(ctx, h, explained)
		switch {
		case failed(ctx, err):
			return err
		case err != nil:
			r.Findings = append(r.Findings, undecidedHistory(name, err.Error()))
			continue
		case more && start.Keeps(name):
			r.Kept[name] = h.below
		case more:
			r.Findings = append(r.Findings, unkeptHistory(h, dropped))
			continue
		}
		if dropped {
			r.Findings = append(r.Findings, droppedAhead(name, start.Keeps(name)))
		}
	}
	return nil
}

// plausibleWidths is how far below its bound, in widths of the next partition,
// the source's lowest partition is believed to have reached.
const plausibleWidths = 3

// beyondReach returns the part of a history that is too old to be what the
// backlog removes. atStart is the source's table at the job's start, if known.
func (b *backlog) beyondReach(h history, atStart *schema.Table) partition.Kept {
	switch name := h.source.Name; {
	case atStart != nil && !atStart.LayoutUnknown:
		return h.below.FarBelow(atStart.Layout, plausibleWidths)
	case b.does(replaced, name) || b.does(repartitioned, name):
		return partition.Kept{}
	default:
		// The user may supply the layout only once replay asks for it, which is too late for this check.
		return h.below.FarBelow(h.source.Layout, plausibleWidths+b.departures[name].partitions)
	}
}

func unkeptHistory(h history, dropped bool) Finding {
	f := Finding{OlderHistory, h.source.Name,
		fmt.Sprintf("the target holds older history than the source (%s), and the next drop of the source's lowest partition would take all of it", h.below),
		fmt.Sprintf("add --keep-dropped %q to keep it, or delete those rows on the target", h.source.Name.String())}
	if dropped {
		f.Cause += "; the backlog drops or empties partitions, but these rows lie far below them"
	}
	return f
}

// droppedAhead is for older rows that a statement in the backlog may explain. The log does not say which rows that took.
func droppedAhead(name schema.Name, keeps bool) Finding {
	f := undecidedHistory(name, "the backlog drops or empties partitions, which may explain the older rows near them")
	if keeps {
		f.Next = "--keep-dropped keeps those from the first DROP PARTITION on, but not through a TRUNCATE or EXCHANGE before that"
	}
	return f
}
