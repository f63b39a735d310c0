package replay

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/ddl/journal"
	"github.com/partwise/partwise/internal/ddl/repartition"
	"github.com/partwise/partwise/internal/ddl/unlogged"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/state/checkpoint"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/schema"
)

// ranState is the journal's state for a task whose one statement has run. It names the tables that are to be
// copied again, since after a crash the target no longer shows which they were.
func ranState(outdated []schema.Name) json.RawMessage {
	if len(outdated) == 0 {
		return json.RawMessage(`"ran"`)
	}
	return encode(map[string][]schema.Name{"outdated": outdated})
}

// outdatedBy reads the tables from a ranState. Any other state has none.
func outdatedBy(state json.RawMessage) []schema.Name {
	var ran struct{ Outdated []schema.Name }
	_ = json.Unmarshal(state, &ran)
	return ran.Outdated
}

// statementRun is the working state of one call of Apply.
type statementRun struct {
	*Barrier
	*Statement
	at   string
	task *journal.Task
	// watermark is just before the statement's transaction, or just after it if passed is set.
	watermark checkpoint.Watermark
	passed    bool
	// changes is what the statement does to the dictionary.
	changes []schema.Change
	// work is nil unless the statement was given to package repartition.
	work *repartition.Work
	// sent is what the target ran, for the history.
	sent []string
	// outdated lists the tables that are to be copied again, by their names after the statement.
	outdated []schema.Name
	// shadow is the note for the shadow table that the statement creates, if it creates one.
	shadow *tableNote
	// created is the target's table that this run has made from nothing, if any.
	created schema.Name
	// hidden means that the statement has created its table under the hiddenName.
	hidden bool
	// alone means that Statement.Alone holds, and that no opposing job reads the order of the statement and its record.
	alone bool
}

// Apply runs a statement exactly once, and then commits the dictionary, the
// history and after together. All rows before the statement are committed, and
// no worker has a transaction open.
//
// id is the statement's row number, and at its position for messages. after is the progress with the statement
// done; its low watermark is at the start or at the end of the statement's transaction.
func (b *Barrier) Apply(ctx context.Context, s *Statement, id uint64, at string, after checkpoint.Progress) error {
	if s.parsed.Kind == schema.Account {
		return b.applyAccount(ctx, b.config.Accounts, s, at, after)
	}
	r := &statementRun{Barrier: b, Statement: s, at: at, watermark: after.LowWatermark, passed: after.LowWatermark.Seq > id}
	defer s.turn.release()
	err := r.awaitBackground(ctx)
	if err != nil {
		return err
	}
	r.alone = s.Alone != nil && after.Consistent() && !b.config.Rules.TwoWay && (s.turn == nil || s.turn.proposal == nil)
	err = r.run(ctx)
	if err == nil && !r.leftOut {
		err = r.initShadow(ctx)
	}
	if err == nil && !r.leftOut {
		err = r.grantAfter(ctx, b.config.Accounts)
	}
	if err == nil {
		err = r.findHidden(ctx)
	}
	if err == nil {
		err = r.finishTurn(ctx)
	}
	r.invalidate()
	b.folding = nil
	if err == nil {
		err = r.record(ctx, after)
	}
	if err == nil {
		s.outdatedTables = r.outdated
		err = r.applyDeferredAfter(ctx)
	}
	if err == nil {
		err = r.finishNotes(ctx, at)
	}
	if err == nil {
		err = r.learnShadow(ctx)
	}
	return r.explain(ctx, err)
}

// begin starts the statement's task, and works out what it does to the dictionary.
func (r *statementRun) begin(ctx context.Context) (err error) {
	if r.leftOut {
		r.task = r.runner.Abandon()
	} else if r.task, err = r.runner.Begin(ctx, r.identity(), r.at); err != nil {
		return err
	}
	// partwise skip must get past a statement whose time zone cannot be resolved.
	if err := r.adaptTimeZone(ctx); err != nil && (!r.leftOut || errclass.Transient(err)) {
		return err
	}
	if err := r.applyDeferred(ctx, r.at, r.dueBefore); err != nil {
		return err
	}
	return r.plan(ctx)
}

// run makes the statement's change on the target, unless the journal shows that it was made before a crash.
func (r *statementRun) run(ctx context.Context) error {
	if r.config.Rules.TwoWay {
		// The opposing job must not take this statement for one that crossed a statement from before this job's start.
		drained := func(context.Context) error { return nil }
		if err := r.readOpposingJob(ctx, Origin{Applied: r.watermark.GTIDs, Drain: drained}); err != nil {
			return err
		}
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	if r.leftOut {
		r.sent = []string{"-- left out"}
		return r.keepLeftOut(ctx)
	}
	if state := r.task.State(); state != nil && !r.replans() {
		r.outdated = outdatedBy(state)
		return r.resume(ctx)
	}
	if err := r.forgetSteps(ctx); err != nil {
		return err
	}
	r.task.SetPlan(nil, nil)
	if err := r.config.Rules.CheckStatement(r.parsed, r.subjectTable()); err != nil {
		return err
	}
	for _, step := range []func(context.Context) (remains bool, _ error){
		r.awaitedRename, r.checkDropDatabase, r.guardFolded,
		func(ctx context.Context) (bool, error) { return true, r.guardKept(ctx) },
		r.adaptToVersion, r.adaptToRenames, r.adaptToShare, r.followOnlineChange, r.runStored,
	} {
		if remains, err := step(ctx); err != nil || !remains {
			return err
		}
	}
	return r.runByKind(ctx)
}

// checkDropDatabase stops a DROP DATABASE that would take more on the target than the job's own.
func (r *statementRun) checkDropDatabase(ctx context.Context) (remains bool, err error) {
	if r.parsed.Kind != schema.DropDatabase {
		return true, nil
	}
	if r.turn != nil {
		if remains, err := r.dropDatabaseShare(ctx); err != nil || !remains {
			return false, err
		}
	}
	return true, r.decide(r.Statement, r.at, func(db string) ([]schema.Name, error) { return r.listTarget(ctx, db) })
}

func (r *statementRun) runByKind(ctx context.Context) (err error) {
	switch r.parsed.Kind {
	case schema.CreateTrigger:
		if withheld, err := r.withholdsTrigger(ctx); withheld || err != nil {
			return err
		}
	case schema.CreateTable:
		if err := r.guardCascades(ctx); err != nil {
			return err
		}
		if r.isProposed() {
			return r.runProposal(ctx)
		}
		err = r.hide(ctx)
	case schema.DropTable:
		return r.dropTables(ctx)
	case schema.AlterView:
		// A snapshot leaves out a view that is broken on the source, and this may be what repairs it.
		var engine string
		engine, err = r.engineOnTarget(ctx, r.config.Filter.Target(r.table()))
		r.decision.Rewrite.CreateView = engine == ""
	case schema.AlterTable:
		return r.alter(ctx)
	case schema.TruncateTable:
		return r.truncate(ctx)
	default:
	}
	if err != nil {
		return err
	}
	return r.send(ctx, false)
}

func (r *statementRun) alter(ctx context.Context) error {
	if err := r.guardAutoIncrement(ctx); err != nil {
		return err
	}
	if err := r.guardCascades(ctx); err != nil {
		return err
	}
	if r.isProposed() {
		return r.runProposal(ctx)
	}
	if r.parsed.PartitionClause != "" {
		// A translation changes the target without an intent of its own.
		if err := r.runner.Flush(ctx); err != nil {
			return err
		}
		return r.repartition(ctx)
	}
	return r.send(ctx, false)
}

// plan works out what the statement does to the dictionary.
func (r *statementRun) plan(ctx context.Context) error {
	if r.parsed.Kind == schema.Unknown {
		r.changes = r.changesOfUnknown()
		return nil
	}
	changes, err := r.dictionary.Plan(r.parsed, r.target.evaluator(ctx, r.logged.Session.TimeZone))
	r.changes = r.config.Filter.Changes(changes)
	return err
}

// changesOfUnknown makes unknown every table that a statement of unknown kind may name.
func (r *statementRun) changesOfUnknown() (changes []schema.Change) {
	tokens := r.parsed.Tokens()
	for _, t := range r.dictionary.Tables() {
		name := strings.ToLower(t.Name.Table)
		if slices.ContainsFunc(tokens, func(token schema.Token) bool {
			return strings.EqualFold(token.Text, name) || token.String && strings.Contains(strings.ToLower(token.Text), name)
		}) {
			unknown := schema.UnknownTable(t.Name)
			unknown.Triggers = t.Triggers
			changes = append(changes, tableChange(t, unknown))
		}
	}
	return changes
}

// send runs the source's own statement.
func (r *statementRun) send(ctx context.Context, cutPartitionClause bool) error {
	s, err := r.onTarget(cutPartitionClause)
	if err != nil {
		return err
	}
	if err := r.announce(ctx); err != nil {
		return err
	}
	r.sent = []string{s.Parsed.Text}
	background, err := r.inBackground(ctx, s)
	switch {
	case err != nil:
		return err
	case background != nil:
		return r.task.RunLater(ctx, s, *background)
	}
	err = r.task.Run(ctx, s, ranState(r.outdated))
	if err == nil && s.Parsed.Kind == schema.CreateTable && !s.Parsed.Conditional {
		r.created = s.Parsed.Objects[0].Name
	}
	return err
}

// table is the source's table that the statement is about.
func (r *statementRun) table() schema.Name { return r.parsed.Objects[0].Name }

// before and after return that table as the dictionary has it, or nil.
func (r *statementRun) before() *schema.Table { return r.Table(r.table()) }

func (r *statementRun) after() *schema.Table {
	o := tableObject(unlogged.NameAfter(r.table(), r.parsed.Renames))
	for _, c := range r.changes {
		if c.Object == o {
			return c.New.Table
		}
	}
	return r.Table(o.Name)
}

// invalidate drops from the cache of the target's tables all that the statement may have changed.
func (r *statementRun) invalidate() {
	cache, f := r.config.Target, r.config.Filter
	switch r.parsed.Kind {
	case schema.Unknown:
		cache.InvalidateAll()
	case schema.DropDatabase:
		cache.InvalidateDatabase(f.Target(r.table()).DB)
	default:
		var names []schema.Name
		add := func(o schema.Object) {
			if o.Type == schema.TableObject || o.Type == schema.ViewObject {
				names = append(names, f.Target(o.Name))
			}
		}
		for _, o := range r.parsed.Objects {
			add(o)
		}
		for _, c := range r.changes {
			add(c.Object) // the children of a renamed parent, and the table of a trigger
		}
		cache.Invalidate(names...)
		if r.created != (schema.Name{}) {
			cache.Created(r.created)
		}
	}
}

// record commits the statement's effects on the job's state together with the checkpoint, and ends its journal
// task.
func (r *statementRun) record(ctx context.Context, after checkpoint.Progress) error {
	e := newEdit(r.changes...)
	r.followKept(e)
	r.followMisplaced(e)
	r.passKeptToShadow(e)
	if err := r.followTwoWay(ctx, e); err != nil {
		return err
	}
	notes := r.notesAfter()
	// A group limits the size of a commit, and the workers' budget does not count the record.
	mayDefer := r.alone && r.turn == nil && r.work == nil && len(r.outdated) == 0 && r.config.Store.Member().Group == ""
	err := r.task.Finish(ctx, mayDefer, func(tx *jobstore.Tx) error {
		e.write(tx)
		r.writeTurn(tx)
		tx.SaveProgress(after)
		tx.AddHistory(jobstore.History{At: r.at, Source: r.storedText(), Target: r.sent, Changes: encode(e.changes)})
		for _, name := range r.outdated {
			tx.PutPending(name, r.config.Outdated)
		}
		if len(notes)+len(r.notes) == 0 {
			return nil
		}
		return notes.write(tx)
	})
	if err != nil {
		return err
	}
	r.applyEdit(e)
	r.setNotes(notes)
	r.checks.statementRan(r.parsed)
	if r.parsed.Kind == schema.Unknown && !r.leftOut {
		r.config.Logger.Warn("replayed a statement of a kind that partwise does not know; the tables that it names are now unknown",
			"at", r.at, "tables", len(r.changes))
	}
	r.config.Logger.Debug("statement replayed", "at", r.at, "objects", r.parsed.Objects)
	return nil
}
