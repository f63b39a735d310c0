package sequencer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/mysql/accountsql"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/source/stream"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/internal/table/filter"
	"github.com/partwise/partwise/schema"
)

// Scope is what a job replays. All else is taken out of a record before that is stored.
type Scope struct {
	Filter *filter.Filter
	// Source gives the source's Version and LowerCaseNames.
	Source schema.Session
	// TwoWay keeps the opposing job's dictionary and notes, through which two jobs confirm statements to each other.
	TwoWay bool
	// FollowsAccount reports whether the job replays an account's statements. It is nil if the job leaves accounts.
	FollowsAccount func(accountsql.Name) bool
	// Cuts reports whether the job takes only some rows or columns of a table. It is nil if it takes all of each.
	Cuts    func(schema.Name) bool
	Cutters Cutters
	// Seen, unless nil, is told of the tables whose rows Redact has kept, each at least once.
	Seen func(schema.Name)
}

// String identifies the scope: two scopes of one job that keep different records have different strings.
func (s Scope) String() string { return fmt.Sprintf("%s --two-way=%t", s.Filter, s.TwoWay) }

// keepsRows holds for other jobs' progress and settings too, which show where the source's rows come from.
func (s Scope) keepsRows(db, table string) bool {
	if db == jobstore.Schema {
		return table == "progress" || table == "job" || s.TwoWay && (table == "object" || table == "note")
	}
	name := schema.Name{DB: db, Table: table}
	admitted := s.Filter.Admits(name)
	if admitted && s.Seen != nil {
		s.Seen(name)
	}
	return admitted
}

// Redact returns a log without what the job leaves out. A Sequencer gives its rows the same numbers and digest as the
// original's.
func (s Scope) Redact(log Log) Log { return redacted{log, s.newCutting().redactor()} }

type redacted struct {
	Log
	redactor *binlog.Redactor
}

func (r redacted) Next(ctx context.Context) (binlog.Record, error) {
	for {
		record, err := r.Log.Next(ctx)
		if err == nil {
			record, err = r.redactor.Redact(ctx, record)
		}
		// A caller that was told of a buffered record must get one without a wait.
		if err != nil || !record.IsCutOut() || !r.Buffered() {
			return record, err
		}
	}
}

// RedactStored takes what the job leaves out from the prepared XA transactions that an earlier release has stored whole.
func (s Scope) RedactStored(ctx context.Context, store *jobstore.Store) error {
	return store.RewriteXA(ctx, func() jobstore.RecordRewriter {
		return (&binlog.Redactor{KeepsRows: s.keepsRows, Replacement: s.replacement}).Redact
	})
}

// replacement returns the text to store in place of a statement that the job leaves out, or "" to keep the statement.
// The text holds no data, and is classified as the original would be.
func (s Scope) replacement(logged *binlog.Statement) string {
	parsed, err := stream.ParseStatement(logged, s.Source)
	if err != nil {
		return "" // the job stops at it
	}
	// The dictionary at this position is not known yet. With an empty one, the filter leaves out no more than it will
	// later.
	decision, err := s.Filter.Decide(filter.Input{
		Statement: parsed, Original: logged.SQL, Charset: binlog.Charset(logged.Session.ClientCollation), Dictionary: schema.NewDictionary(),
	})
	switch {
	case parsed.Kind == schema.DataChange && slices.ContainsFunc(parsed.Objects, func(o schema.Object) bool { return s.cuts(o.Name.DB, o.Name.Table) }):
		return withoutValues(parsed) // the job stops at it, with or without them
	case err != nil || decision.Action != filter.LeaveOut:
		return ""
	case decision.Outline != "":
		return decision.Outline // only names, by which the job follows the MERGE tables that it leaves out
	case parsed.Kind == schema.Account:
		return accountsql.Replacement(logged, s.Source, s.FollowsAccount)
	case parsed.Kind == schema.Instance:
		return "FLUSH"
	case parsed.Kind == schema.Empty:
		return "/* */"
	case parsed.Temporary && parsed.Kind == schema.CreateTable:
		return "CREATE TEMPORARY TABLE " + quoteNames(parsed.Objects[:1]) + " (c INT)"
	case parsed.Temporary:
		return ""
	case parsed.Kind == schema.DataChange:
		// The table names stay, so that a job whose filter has since come to include one of them stops here.
		return withoutValues(parsed)
	case parsed.Kind == schema.CreateTable && !parsed.Conditional:
		return "CREATE TABLE " + quoteNames(parsed.Objects[:1]) + " (c INT)" // which shows that it is no MERGE table
	case slices.ContainsFunc(parsed.Objects, inSystemSchema):
		// --record-gtids records what the user's filter leaves out, but not a statement on a system table.
		return "DELETE FROM performance_schema.left_out"
	}
	return "DELETE FROM " + jobstore.Schema + ".left_out"
}

func withoutValues(change *schema.Statement) string {
	return "UPDATE " + quoteNames(change.Objects) + " SET c = c"
}

func inSystemSchema(o schema.Object) bool {
	return o.Name.DB != jobstore.Schema && !new(filter.Filter).Admits(o.Name)
}

func quoteNames(objects []schema.Object) string {
	names := make([]string, len(objects))
	for i, o := range objects {
		names[i] = db.Ident(o.Name.DB, o.Name.Table)
	}
	return strings.Join(names, ", ")
}
