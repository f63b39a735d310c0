package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/barrier"
	"github.com/partwise/partwise/internal/check"
	"github.com/partwise/partwise/internal/control"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/progress"
	"github.com/partwise/partwise/internal/seed"
	"github.com/partwise/partwise/internal/source"
	"github.com/partwise/partwise/internal/state"
	"github.com/partwise/partwise/schema"
)

// A Rehearsal goes through the start of a run, and writes nothing. Its Env has
// no Store or Cache, and no Writers if the target is not usable.
type Rehearsal struct {
	Env
	Request Request
	Name    string
	Survey  check.Survey
	// Conn is a session on the target, if that is usable.
	Conn *db.Conn
	// Brief means that the backlog is not to be read.
	Brief bool

	findings []check.Finding
}

// Findings returns what the job's position and tables add to the Survey. A bad flag is an error.
func (r *Rehearsal) Findings(ctx context.Context) ([]check.Finding, error) {
	var stored *Job
	if r.Conn != nil {
		var err error
		// The survey has whatever else keeps the state from being read.
		if stored, err = Read(ctx, r.Conn, r.Name); fault.Transient(err) {
			return nil, err
		} else if e, ok := errors.AsType[*fault.Error](err); ok && e.Class == fault.NeedsPerson {
			return []check.Finding{check.Of(check.JobState, err)}, nil
		}
	}
	if stored == nil {
		err := r.create(ctx)
		return r.findings, err
	}
	err := r.resume(ctx, stored)
	return r.findings, err
}

// note keeps a failure that a person has to mend as a finding, and returns any other.
func (r *Rehearsal) note(kind check.Kind, err error) error {
	if e, ok := errors.AsType[*fault.Error](fault.Access(err)); ok && e.Class != fault.Usage {
		r.findings = append(r.findings, check.Of(kind, err))
		return nil
	}
	return err
}

func (r *Rehearsal) resume(ctx context.Context, j *Job) error {
	if err := j.admit(r.Request, r.Name); err != nil {
		return err
	}
	status, err := state.ReadStatus(ctx, r.Conn, r.Name)
	if err != nil {
		return r.note(check.JobState, err)
	}
	switch {
	case status.Sealed:
		r.findings = append(r.findings, check.Of(check.JobState, control.ErrSealed(r.Name)))
	case status.Paused:
		r.findings = append(r.findings, check.Finding{Kind: check.Waiting, Cause: "the job is paused", Next: "partwise resume"})
	case status.Error != "":
		r.findings = append(r.findings, check.Finding{Kind: check.Caution,
			Cause: "the job's last run stopped with an error, which returns unless it has been mended", Next: "see partwise status"})
	}
	if _, err := r.log(ctx, j, status.Progress.Mark); err != nil {
		return err
	}
	findings, err := j.Recheck(ctx, r.Env, r.Conn, r.Name, r.Survey.SourceUsable)
	r.findings = append(r.findings, findings...)
	if err != nil || !j.Widening() || !r.Survey.SourceUsable {
		return r.note(check.JobState, err)
	}
	has, _, err := barrier.ReadDictionary(ctx, r.Conn, r.Name)
	if err == nil {
		err = j.checkWider(has)
	}
	if err != nil {
		return err
	}
	return r.copy(ctx, j.wider, func(name schema.Name) bool { return j.wider.Filter.Admits(name) && !j.Filter.Admits(name) })
}

// copy checks a snapshot of some of the source's objects.
func (r *Rehearsal) copy(ctx context.Context, j *Job, admits func(schema.Name) bool) error {
	if r.Survey.LogUsable && !r.Brief {
		s, err := j.capture(ctx, r.Env, admits)
		if err == nil {
			for _, hidden := range s.Hidden {
				cause, next, _ := strings.Cut(hidden, "; ")
				r.findings = append(r.findings, check.Finding{Kind: check.UsefulGrant, Cause: cause, Next: next})
			}
			return r.compare(ctx, j, s.Dictionary, s.mark, true)
		}
		if err := r.note(check.MissingGrant, err); err != nil {
			return err
		}
	}
	return r.asOfToday(ctx, j, admits, true)
}

// compare adds what a dictionary shows without the log. A finding that is there already is left out.
func (r *Rehearsal) compare(ctx context.Context, j *Job, dictionary *schema.Dictionary, at progress.Mark, snapshot bool) error {
	start, others, err := j.firstStart(ctx, r.Env, &seed.Result{Dictionary: dictionary}, at)
	if err != nil {
		return r.note(check.JobState, err)
	}
	start.Snapshot, start.LogUnread = snapshot, !snapshot
	findings, err := check.Tables(ctx, start)
	findings = append(others, findings...)
	if !snapshot && !r.startsNow() {
		findings = slices.DeleteFunc(findings, func(f check.Finding) bool { return f.Kind == check.MissingTable })
		findings = check.Doubted(findings, "as the source is today; its log since --from was not read")
	}
	known := map[check.Finding]bool{}
	for _, f := range r.findings {
		known[f] = true
	}
	r.findings = append(r.findings, slices.DeleteFunc(findings, func(f check.Finding) bool { return known[f] })...)
	return r.note(check.NoAccess, err)
}

// log reports whether the source can send its log from a mark.
func (r *Rehearsal) log(ctx context.Context, j *Job, at progress.Mark) (bool, error) {
	var findings []check.Finding
	var err error
	switch {
	case r.Files != nil && !r.Brief:
		findings, err = check.Files(ctx, r.Files, at)
	case r.Survey.LogUsable:
		findings, err = r.Survey.Log(ctx, source.Config{Server: r.Source, From: at, Base: j.Base})
	default:
		return r.Files != nil, nil
	}
	r.findings = append(r.findings, findings...)
	return r.Files != nil || !slices.ContainsFunc(findings, func(f check.Finding) bool { return f.Kind != check.ShortRetention }), err
}

func (r *Rehearsal) create(ctx context.Context) error {
	if r.Request.from == "" && r.Conn != nil && r.Files != nil {
		_, _, asked := create(ctx, r.Env, r.Request) // files have no now, so it asks for a starting point
		return asked
	}
	if r.Request.from == "" && !r.Request.snapshot && r.Survey.StateReadable {
		r.findings = append(r.findings, check.Finding{Kind: check.Undecided,
			Cause: fmt.Sprintf("the target has no job %q and no starting point was given, so this checks a start from now", r.Name),
			Next:  "give --from or --snapshot, as run needs"})
	}
	j := &Job{KeepDropped: r.Request.keepDropped}
	from, found, err := r.firstMark(ctx, j)
	if err == nil && found {
		found, err = r.log(ctx, j, from)
	}
	j.Filter = j.fit(r.Request.filter)
	switch {
	case err != nil || r.Conn == nil:
		return err
	case r.Request.snapshot && r.Survey.SourceUsable:
		return r.copy(ctx, j, j.Filter.Admits)
	case found && (!r.Brief || r.Files != nil):
		seeded, err := j.seed(ctx, r.Env, r.Request, from)
		if err != nil {
			return r.note(check.MissingLog, err)
		}
		report, err := j.examine(ctx, r.Env, r.Request, seeded, from)
		r.findings = append(r.findings, report.Findings...)
		return r.note(check.MissingLog, err)
	case r.Survey.SourceUsable:
		return r.asOfToday(ctx, j, j.Filter.Admits, false)
	}
	return nil
}

func (r *Rehearsal) startsNow() bool { return r.Request.from == "" || r.Request.from == "now" }

// firstMark also fills in what the job keeps of its source.
func (r *Rehearsal) firstMark(ctx context.Context, j *Job) (mark progress.Mark, found bool, err error) {
	version := r.Survey.Session.Version
	j.SourceVersion, j.LowerCaseNames = fmt.Sprintf("%d.%d.%d", version/10000, version/100%100, version%100), r.Survey.Session.LowerCaseNames
	var info source.Info
	switch {
	case r.Files != nil && r.Conn != nil && r.Request.from != "":
		mark, info, err = startInFiles(ctx, r.Env, r.Request.from)
	case !r.Survey.LogUsable:
		return mark, false, nil
	case r.startsNow():
		mark, info, err = r.currentMark(ctx)
	default:
		mark, info, err = startLive(ctx, r.Env, r.Request.from)
	}
	if err != nil {
		return mark, false, r.note(check.MissingLog, err)
	}
	j.Base, j.SourceVersion, j.LowerCaseNames = mark.GTIDs, info.Version, info.LowerCaseTableNames != 0
	return mark, true, nil
}

// currentMark is the start from now, without a run's wait for prepared XA transactions.
func (r *Rehearsal) currentMark(ctx context.Context) (progress.Mark, source.Info, error) {
	conn, info, err := source.Connect(ctx, r.Source)
	if err != nil {
		return progress.Mark{}, info, err
	}
	defer conn.Close()
	mark, err := source.Current(ctx, r.Source, conn, info)
	return mark, info, err
}

// asOfToday compares the tables without the log, which alone can say what they were at an earlier start.
func (r *Rehearsal) asOfToday(ctx context.Context, j *Job, admits func(schema.Name) bool, snapshot bool) error {
	today, _, err := schema.Load(ctx, schema.LoadConfig{Dial: check.Dialer(r.Source), Admits: admits})
	if err != nil {
		return r.note(check.NoAccess, err)
	}
	return r.compare(ctx, j, today, progress.Mark{Server: r.Survey.SourceUUID}, snapshot)
}
