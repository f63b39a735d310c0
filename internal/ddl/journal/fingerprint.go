package journal

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/schema"
)

// fingerprintKind says what to read from the target to tell, after a crash, whether a statement ran.
//
// An unchanged fingerprint means "run it again". That is right for a statement that did not run, and harmless for
// one that ran and changed nothing that the fingerprint covers, because no row is written until the statement is
// recorded.
type fingerprintKind string

// The values are stored, so they must not change.
const (
	// repeatable needs no fingerprint: a second run, with IF EXISTS if it is a DROP, leaves what the first left, and
	// completes one that got half way.
	repeatable fingerprintKind = "repeatable"
	// presence is which of the objects exist.
	presence fingerprintKind = "presence"
	// columns is the tables' definitions without their partitions, which a DBA may change meanwhile.
	columns fingerprintKind = "columns"
	// definition is the tables' whole definitions.
	definition fingerprintKind = "definition"
	// partitions is how many of the partitions that a DROP PARTITION names are there.
	partitions fingerprintKind = "partitions"
	// contents is a table's definition and all its rows, for an ALTER that may
	// move values between columns and leave the definition as it was.
	contents fingerprintKind = "contents"
	// exchanged is all rows of the second object, the partner of an EXCHANGE PARTITION.
	exchanged fingerprintKind = "exchanged"
	// sentinelRow replaces exchanged where the first row alone tells the two sides apart.
	sentinelRow fingerprintKind = "first-row"
	// sentinelTable is the name of a table of partwise's own that is renamed along with the statement's.
	sentinelTable fingerprintKind = "marker"
	// catalog is the columns, keys and partitions of the database that is the
	// object, or of all if there is none, for a statement that could not be read.
	catalog fingerprintKind = "catalog"
	// observed is what the caller of RunObserved reads.
	observed fingerprintKind = "observed"
)

// fingerprint is a digest of the target just before a statement was sent.
type fingerprint struct {
	Kind       fingerprintKind `json:"evidence"`
	Objects    []schema.Object `json:"objects,omitempty"`
	Partitions []string        `json:"partitions,omitempty"`
	// Before is the digest before the statement.
	Before string `json:"before,omitempty"`
	// After is the digest that the statement will leave, where that can be predicted.
	After string `json:"after,omitempty"`
	// Then is the task's state once the statement has run.
	Then json.RawMessage `json:"then"`
}

func fingerprintKindFor(s *schema.Statement) fingerprintKind {
	switch s.Kind {
	case schema.CreateTable:
		return columns // which tells of its presence at a fifth of the cost
	case schema.CreateDatabase, schema.DropDatabase, schema.CreateView,
		schema.CreateTrigger, schema.CreateRoutine, schema.CreateEvent, schema.AlterEvent:
		return presence
	case schema.RenameTable:
		if len(s.Renames) > 1 {
			return sentinelTable
		}
		return presence
	case schema.AlterTable:
		switch {
		case s.PartitionVerb == "EXCHANGE":
			return sentinelRow
		case s.PartitionVerb == "DROP":
			return partitions
		case s.PartitionOnly && s.KeepsLayout():
			return repeatable
		case s.PartitionClause != "":
			return definition
		}
		return columns
	case schema.Unknown:
		return catalog
	default:
		return repeatable
	}
}

// takeFingerprint reads the target just before the statement runs.
func (r *Runner) takeFingerprint(ctx context.Context, s *schema.Statement) (f *fingerprint, err error) {
	r.connMu.Lock()
	defer r.connMu.Unlock()
	f = &fingerprint{Kind: fingerprintKindFor(s), Objects: s.Objects}
	switch f.Kind {
	case repeatable:
		f.Objects = nil
	case catalog:
		if s.Session.DB != "" {
			f.Objects = []schema.Object{{Type: schema.DatabaseObject, Name: schema.Name{DB: s.Session.DB}}}
		}
	case sentinelTable:
		f.After, err = r.createSentinel(ctx)
	case sentinelRow, partitions:
		err = r.predict(ctx, f, s)
	case columns, definition:
		var moves bool
		moves, err = r.movesValues(ctx, s)
		if moves {
			f.Kind = contents
		}
	default:
	}
	if err != nil {
		return nil, err
	}
	f.Before, err = r.currentDigest(ctx, f)
	if err != nil || f.After == "" || f.Before != f.After {
		return f, err
	}
	// This cheap fingerprint would be the same before and after, so take a full one.
	f.After = ""
	if f.Kind == sentinelRow {
		f.Kind = exchanged
	} else {
		f.Kind = definition
	}
	f.Before, err = r.currentDigest(ctx, f)
	return f, err
}

// predict sets the digest that a DROP or EXCHANGE PARTITION will leave.
func (r *Runner) predict(ctx context.Context, f *fingerprint, s *schema.Statement) error {
	change, err := s.PartitionChange()
	if err != nil {
		return err
	}
	if f.Kind == partitions {
		f.Partitions, f.After = change.Names, digestOf([]sql.NullString{{String: "0", Valid: true}})
		return nil
	}
	f.After, err = r.digest(ctx, firstRowOf(quoted(s.Objects[0].Name)+" PARTITION ("+db.Ident(change.Names[0])+")"))
	return err
}

// movesValues reports whether an ALTER renames columns and may yet end with the same names in the same order.
func (r *Runner) movesValues(ctx context.Context, s *schema.Statement) (bool, error) {
	if len(s.RenamedColumns()) == 0 || len(s.Renames) > 0 && s.Renames[0].From != s.Renames[0].To {
		return false, nil
	}
	before, err := schema.LoadTable(ctx, r.conn, s.Objects[0].Name)
	if err != nil {
		_, err = absent(err)
		return false, err
	}
	after := Altered(before, s)
	sameName := func(a, b schema.Column) bool { return a.Name == b.Name }
	return after.ColumnsUnknown || slices.EqualFunc(before.Columns, after.Columns, sameName), nil
}

// A RENAME TABLE of several steps, such as a swap, can leave every definition as it was, and undoes itself when
// run twice. So it is made to rename a sentinel table too, as its first step and again as its last. Where the
// statement is not atomic, as with MyISAM, the name in between shows that the target crashed in the middle.
const (
	sentinelBefore = "rename_before"
	sentinelDuring = "rename_during"
	sentinelAfter  = "rename_after"
)

func (r *Runner) sentinelName(stage string) string { return r.config.Store.ScratchPrefix() + stage }

func (r *Runner) sentinel(stage string) string {
	return db.Ident(jobstore.Schema, r.sentinelName(stage))
}

// createSentinel creates the sentinel table, and returns the digest that sentinelQuery will have once the
// statement has run.
func (r *Runner) createSentinel(ctx context.Context) (string, error) {
	return digestOf([]sql.NullString{{String: r.sentinelName(sentinelAfter), Valid: true}}), r.conn.ExecAll(ctx,
		"CREATE TABLE IF NOT EXISTS "+r.sentinel(sentinelBefore)+" (id INT PRIMARY KEY) ENGINE = InnoDB",
		"DROP TABLE IF EXISTS "+r.sentinel(sentinelDuring)+", "+r.sentinel(sentinelAfter))
}

func (r *Runner) sentinelQuery() string {
	return "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = " + db.Text(jobstore.Schema) + " AND TABLE_NAME IN (" +
		db.Text(r.sentinelName(sentinelBefore)) + ", " + db.Text(r.sentinelName(sentinelDuring)) + ", " + db.Text(r.sentinelName(sentinelAfter)) + ")"
}

// withSentinel rewrites a RENAME TABLE to include the sentinel. The statement holds nothing but names, so no
// meaning is lost.
func (r *Runner) withSentinel(s Statement) Statement {
	steps := []string{r.sentinel(sentinelBefore) + " TO " + r.sentinel(sentinelDuring)}
	for _, step := range s.Parsed.Renames {
		steps = append(steps, quoted(step.From)+" TO "+quoted(step.To))
	}
	steps = append(steps, r.sentinel(sentinelDuring)+" TO "+r.sentinel(sentinelAfter))
	own := Own("RENAME TABLE " + strings.Join(steps, ", "))
	own.Session.NoForeignKeyChecks = s.Session.NoForeignKeyChecks
	return own
}

// dropSentinel only tidies up: the next createSentinel copes with a table that is left.
func (r *Runner) dropSentinel(ctx context.Context) {
	r.connMu.Lock()
	defer r.connMu.Unlock()
	if _, err := r.conn.Exec(ctx, "DROP TABLE IF EXISTS "+r.sentinel(sentinelAfter)); err != nil {
		r.config.Logger.Debug("could not drop a marker table", "table", schema.Name{DB: jobstore.Schema, Table: r.sentinelName(sentinelAfter)}, "error", err)
	}
}
