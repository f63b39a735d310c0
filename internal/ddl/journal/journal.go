// Package journal runs DDL on the target exactly once, even if partwise or the target crashes at any instant.
//
// DDL commits implicitly, so it cannot share a transaction with the checkpoint. The journal therefore makes two
// writes around each statement:
//
// First, [Task.Run] stores an intent with a fingerprint of the objects that the statement will change, and sends
// the statement. Then [Task.Finish] stores the checkpoint and the removal of the intent together. That mostly needs
// no commit of its own: it goes with the next intent or the next rows, before which nothing changes the fingerprint.
//
// After a crash between the two, [Runner.Begin] finds the intent and takes the fingerprint again: if it has
// changed, the statement ran. The statement cannot still be running, because the job store kills the previous
// leader's sessions before it lets a new leader in.
//
// A task of several steps, such as a translated DROP PARTITION, also stores its plan in the intent, and its
// progress with [Task.Save]. A statement that need not hold replay up is recorded first: see background.go.
package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"

	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/partition"
	"github.com/partwise/partwise/schema"
)

// Config is what a Runner needs.
type Config struct {
	Store  *jobstore.Store
	Logger *slog.Logger
	// OnWait is told what a statement waits for, and "" when it no longer does.
	OnWait func(reason string)

	// Go runs work beside replay until the leader session ends, which an error from it brings about.
	// If it is nil, every statement is a barrier and every record is a commit.
	Go func(work func(context.Context) error)
	// OnFailure must end the leader session with an error, once the target holds whole transactions.
	OnFailure func(error)
	// OnFinished is told of each background statement that has run, before those that wait for it go on.
	OnFinished func(*schema.Statement)
}

// A Runner runs one Task at a time. After an error, drop it with its Store.
type Runner struct {
	config Config
	// conn reads fingerprints, and sender runs statements. Both connect on first use.
	conn   *db.Conn
	sender *Sender
	// connMu is held while conn is used, since background statements share it.
	connMu     sync.Mutex
	background backgroundRuns
	unflushed  chan struct{}
	// interrupted is the intent that an earlier leader left, until a Task takes it over.
	interrupted *intent
}

// intent is the stored form of a Task.
type intent struct {
	Statement string `json:"statement"`
	At        string `json:"at"`
	// Partial and Tables are read by the job's status.
	Partial bool            `json:"partial"`
	Tables  []string        `json:"tables,omitempty"`
	Plan    json.RawMessage `json:"plan,omitempty"`
	State   json.RawMessage `json:"state,omitempty"`
	// Pending is set from before a statement is sent until its outcome is stored.
	Pending *fingerprint `json:"pending,omitempty"`
}

// Open reads the job's intent, if it has one.
func Open(ctx context.Context, config Config) (*Runner, error) {
	r := &Runner{config: config, unflushed: make(chan struct{}, 1)}
	if err := r.background.load(ctx, config.Store); err != nil {
		return nil, err
	}
	if config.Go != nil {
		config.Go(r.flushWhenIdle)
	}
	note, err := config.Store.Note(ctx, jobstore.NoteIntent)
	if err != nil || note == nil {
		return r, err
	}
	if err := json.Unmarshal(note, &r.interrupted); err != nil {
		return nil, damaged(err)
	}
	return r, nil
}

func damaged(err error) error {
	return &errclass.Error{Class: errclass.NeedsPerson, Cause: "the job's record of an unfinished statement is damaged", Err: err,
		Advice: advice.Words("make the target's table definitions equal to the source's").Then(advice.StartOver()).
			Or(advice.Words("restore the whole target from a backup"))}
}

// A Task is all that the target does for one of the source's statements.
type Task struct {
	runner *Runner
	intent intent
	// usedSentinel says that a sentinel table may be left to drop.
	usedSentinel bool
	// later is the statement that RunLater was given, or nil.
	later *backgroundRun
	// deferred says that Finish has left the record to the next commit.
	deferred bool
}

// Begin starts the task for a statement. If a crash interrupted that task, it resumes it and decides whether its
// last step ran. statement identifies the source's statement on any server that logs it, and at is its position,
// for messages.
func (r *Runner) Begin(ctx context.Context, statement, at string) (*Task, error) {
	if err := r.connect(ctx); err != nil {
		return nil, err
	}
	t := &Task{runner: r, intent: intent{Statement: statement, At: at}}
	if r.interrupted == nil {
		return t, nil
	}
	old := &Task{runner: r, intent: *r.interrupted}
	if err := old.resolvePending(ctx); err != nil {
		return nil, err
	}
	switch {
	case old.intent.Statement == statement:
		t = old
	case old.State() != nil || old.intent.Pending != nil && old.intent.Pending.Kind == observed:
		return nil, &errclass.Error{
			Class: errclass.NeedsPerson, At: at,
			Cause:  "the target has run all or part of the statement at " + old.intent.At + ", but this source logs another statement before that one",
			Advice: advice.Words("run the job from the source that it read last, until it has passed that statement"),
		}
	}
	r.interrupted = nil
	return t, nil
}

// Abandon returns a task that runs nothing, and forgets any that a crash interrupted.
func (r *Runner) Abandon() *Task {
	r.interrupted = nil
	return &Task{runner: r}
}

func (r *Runner) connect(ctx context.Context) error {
	if r.conn != nil {
		return nil
	}
	conn, err := r.config.Store.DialShared(ctx)
	if err != nil {
		return err
	}
	// A fingerprint must not depend on the target's global settings.
	if _, err := conn.Exec(ctx, partition.SessionSettings+", @@session.sql_quote_show_create = 1"); err != nil {
		return err
	}
	r.conn = conn
	return nil
}

// resolvePending decides whether the statement that was being sent at a crash ran, and stores the answer.
func (t *Task) resolvePending(ctx context.Context) error {
	f := t.intent.Pending
	if f == nil || f.Kind == repeatable || f.Kind == observed {
		return nil
	}
	now, err := t.runner.digestNow(ctx, f)
	if err != nil {
		return fmt.Errorf("find out whether the statement at %s ran: %w", t.intent.At, err)
	}
	ran := now != f.Before
	if ran && f.After != "" && now != f.After {
		return &errclass.Error{
			Class: errclass.NeedsPerson, Subject: f.Objects[0].String(), At: t.intent.At,
			Cause:  "the statement was under way when the job was interrupted, and the target now looks neither as before it nor as after it",
			Advice: advice.ByHand("make the target's tables what the statement leaves on the source"),
		}
	}
	t.runner.config.Logger.Info("found a statement that was under way", "at", t.intent.At, "ran", ran, "evidence", string(f.Kind))
	if ran {
		t.intent.State = f.Then
	}
	t.intent.Pending, t.usedSentinel = nil, f.Kind == sentinelTable
	return t.store(ctx, nil)
}

// State returns what the last step that ran, or the last Save, left. It is nil
// while the task has changed nothing, and the caller is then free to plan anew.
func (t *Task) State() json.RawMessage { return t.intent.State }

// Plan returns what SetPlan was given, before a crash too.
func (t *Task) Plan() json.RawMessage { return t.intent.Plan }

// SetPlan sets what is stored with the next step. partial names the tables that
// are between two of the source's states until the task is finished.
func (t *Task) SetPlan(plan json.RawMessage, partial []string) {
	t.intent.Plan, t.intent.Tables, t.intent.Partial = plan, partial, len(partial) > 0
}

// Save stores a state inside conn's open transaction, or on its own if conn is nil.
func (t *Task) Save(ctx context.Context, conn *db.Conn, state json.RawMessage) error {
	t.intent.State, t.intent.Pending = state, nil
	return t.store(ctx, conn)
}

// store writes the intent, or removes it if there is nothing to remember.
func (t *Task) store(ctx context.Context, conn *db.Conn) error {
	fill := func(tx *jobstore.Tx) error {
		if t.intent.State == nil && t.intent.Pending == nil {
			tx.DeleteNote(jobstore.NoteIntent)
			return nil
		}
		note, err := json.Marshal(t.intent)
		tx.PutNote(jobstore.NoteIntent, note)
		return err
	}
	if conn == nil {
		return t.runner.update(ctx, fill)
	}
	return t.runner.config.Store.Update(ctx, conn, fill)
}

// Finish stores what record writes together with the removal of the intent, and starts the statement of RunLater.
// With mayDefer that may be left to the next commit, if the caller changes nothing on the target until then or calls Flush.
func (t *Task) Finish(ctx context.Context, mayDefer bool, record func(*jobstore.Tx) error) (err error) {
	r := t.runner
	fill := func(tx *jobstore.Tx) error {
		tx.DeleteNote(jobstore.NoteIntent)
		if t.later != nil {
			r.background.add(t.later)
		}
		return record(tx)
	}
	t.deferred = mayDefer && r.config.Go != nil && !t.usedSentinel && !t.intent.Partial
	err = t.Amend(ctx, fill)
	switch {
	case err != nil && t.later != nil:
		t.later.err = err
		close(t.later.done)
	case err != nil:
	case t.usedSentinel:
		r.dropSentinel(ctx)
	case t.later != nil:
		r.start(t.later)
	}
	return err
}

// Amend stores what fill writes in the way that Finish has stored the record, and no earlier.
func (t *Task) Amend(ctx context.Context, fill func(*jobstore.Tx) error) error {
	r := t.runner
	if !t.deferred {
		return r.update(ctx, fill)
	}
	defer r.flushSoon()
	return r.withNote(fill, r.config.Store.Defer)
}
