package sequencer

import (
	"context"
	"errors"
	"strings"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/schema"
)

// Rows are cut to the job's share before they are numbered, whether they come from the source, a spool or a stored
// XA transaction. So rows outside the share have no number, and neither they nor excluded columns enter the digest:
// a CRC of a row whose other columns are known would give a short value away.

// A Cutter returns the events that hold the job's share of one. They are valid until its next call.
type Cutter interface {
	Cut(context.Context, *binlog.Rows) ([]*binlog.Rows, error)
	// Drops is as in binlog.Redactor.
	Drops(context.Context, *binlog.Rows) bool
}

// Cutters returns the Cutter for the rows of a table map. last is the statement before them, or nil. If that is
// in their own transaction, as that of a CREATE TABLE ... SELECT is, it may have yet to be replayed.
//
// An error of the class NeedsPerson, from either, has the rows withheld. Any other ends the log.
type Cutters func(ctx context.Context, table *binlog.TableMap, last *binlog.Statement) (Cutter, error)

// Through returns the scope for a goroutine that reads ahead. atReader runs a function where Cutters may be called.
func (s Scope) Through(atReader func(context.Context, func(context.Context)) error) Scope {
	direct := s.Cutters
	s.Cutters = func(ctx context.Context, table *binlog.TableMap, last *binlog.Statement) (Cutter, error) {
		var cutter Cutter
		var failure error
		if err := atReader(ctx, func(ctx context.Context) { cutter, failure = direct(ctx, table, last) }); err != nil {
			return nil, err
		}
		return cutter, failure
	}
	return s
}

func (s Scope) cuts(db, table string) bool {
	name := schema.Name{DB: db, Table: table}
	return s.Cuts != nil && s.Cuts(name) && s.Filter.Admits(name)
}

// cutting cuts the events of one log, on one goroutine.
type cutting struct {
	scope Scope
	// tables holds a cutter until its table has another map. The source gives it one after any DDL.
	tables        map[schema.Name]tableCutter
	previous      tableCutter
	lastStatement *binlog.Statement
}

type tableCutter struct {
	logged *binlog.TableMap
	// cutter is nil if all of the table stays.
	cutter Cutter
}

// maxCutters bounds the memory of a job whose tables come and go.
const maxCutters = 1 << 14

func (s Scope) newCutting() *cutting {
	return &cutting{scope: s, tables: map[schema.Name]tableCutter{}}
}

func (c *cutting) redactor() *binlog.Redactor {
	return &binlog.Redactor{
		KeepsRows: c.scope.keepsRows, Cuts: c.scope.cuts,
		Replacement: func(logged *binlog.Statement) string {
			c.lastStatement = logged
			return c.scope.replacement(logged)
		},
		Cut: func(ctx context.Context, rows *binlog.Rows) ([]*binlog.Rows, error) {
			kept, _, err := c.cut(ctx, rows)
			return kept, err
		},
		Drops: func(ctx context.Context, rows *binlog.Rows) bool {
			return c.previous.logged == rows.Table && c.previous.cutter != nil && c.previous.cutter.Drops(ctx, rows)
		},
	}
}

// cut reports whole for a table of which all stays, and otherwise returns what stays of an event.
func (c *cutting) cut(ctx context.Context, rows *binlog.Rows) (kept []*binlog.Rows, whole bool, err error) {
	cutter, err := c.cutterOf(ctx, rows.Table)
	if err == nil {
		if cutter == nil {
			return nil, true, nil
		}
		kept, err = cutter.Cut(ctx, rows)
	}
	if err == nil {
		return kept, false, nil
	}
	// Whether the job must stop is not known here: the transaction may be skipped, or the table be copied.
	if refusal, ok := errors.AsType[*errclass.Error](err); ok && refusal.Class == errclass.NeedsPerson {
		cause := &errclass.Error{Cause: refusal.Cause, Err: refusal.Err}
		return []*binlog.Rows{rows.Withhold(refusal.Advice.Encode() + "\x00" + cause.Error())}, false, nil
	}
	return nil, false, err
}

func (c *cutting) cutterOf(ctx context.Context, logged *binlog.TableMap) (_ Cutter, err error) {
	if c.previous.logged == logged {
		return c.previous.cutter, nil
	}
	name := schema.Name{DB: logged.DB, Table: logged.Name}
	known := c.tables[name]
	if known.logged != logged {
		known = tableCutter{logged: logged}
		if c.scope.cuts(name.DB, name.Table) {
			if known.cutter, err = c.scope.Cutters(ctx, logged, c.lastStatement); err != nil {
				return nil, err
			}
		}
		if len(c.tables) >= maxCutters {
			clear(c.tables)
		}
		c.tables[name] = known
	}
	c.previous = known
	return known.cutter, nil
}

// RefuseWithheld returns the error for an event that could not be cut to the job's share, and nil for any other.
// Call it before rows are written.
func RefuseWithheld(rows *binlog.Rows) error {
	if rows.Withheld == "" {
		return nil
	}
	next, cause, _ := strings.Cut(rows.Withheld, "\x00")
	return &errclass.Error{Class: errclass.NeedsPerson, Subject: schema.Name{DB: rows.Table.DB, Table: rows.Table.Name}.String(), Cause: cause, Advice: advice.Decode(next)}
}

// shareState is the Sequencer's part in cutting, for events that no Redactor has cut.
type shareState struct {
	*cutting
	// ready is what is left to yield of the last event.
	ready []*binlog.Rows
	// bytesAtKept is the recorder's count of bytes at the last event of which something was kept.
	bytesAtKept int64
}

// maxPinned is more than the buffers that an event keeps in memory besides its own bytes.
const maxPinned = 256 << 10

// nextInShare returns the next event, without the rows and columns outside the job's share.
func (s *Sequencer) nextInShare(ctx context.Context) (binlog.Event, error) {
	share := &s.share
	if share.scope.Cuts == nil {
		return s.nextWithXA(ctx)
	}
	for len(share.ready) == 0 {
		event, err := s.nextWithXA(ctx)
		if statement, ok := event.(*binlog.Statement); ok {
			share.lastStatement = statement
		}
		rows, ok := event.(*binlog.Rows)
		if err != nil || !ok {
			return event, err
		}
		whole := rows.Cut
		if !whole {
			if share.ready, whole, err = share.cut(ctx, rows); err != nil {
				return nil, err
			}
		}
		if !whole && len(share.ready) == 0 {
			s.recorder.bytes = min(s.recorder.bytes, share.bytesAtKept+maxPinned)
			continue
		}
		share.bytesAtKept = s.recorder.bytes
		if whole {
			return rows, nil
		}
	}
	rows := share.ready[0]
	share.ready = share.ready[1:]
	return rows, nil
}
