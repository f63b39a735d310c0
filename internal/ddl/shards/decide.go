package shards

import (
	"slices"

	"github.com/partwise/partwise/internal/table/compat"
	"github.com/partwise/partwise/schema"
)

// Proposal is a statement that a job has reached with all earlier rows committed. It is stored until the job has passed it.
type Proposal struct {
	// ID tells it from the job's other statements.
	ID string `json:"id"`
	// Table is its subject, by its name on the target.
	Table     schema.Name `json:"table"`
	Statement string      `json:"statement"`
	Creates   bool        `json:"creates,omitempty"`
	Changes   []Change    `json:"changes,omitempty"`
	// Running says that an Opaque change may be under way. Serves then has the IDs of the
	// other jobs' proposals that it carries out, by job.
	Running bool              `json:"running,omitempty"`
	Serves  map[string]string `json:"serves,omitempty"`
}

// binds reports whether any of some changes is Binding.
func binds(changes []Change) bool {
	return slices.ContainsFunc(changes, func(c Change) bool { return c.Class == Binding })
}

// IsOpaque reports whether the table will not show that the statement has run.
func (p *Proposal) IsOpaque() bool {
	return slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Kind == Opaque })
}

// Writer is a job whose flags give it a share of the table, and that is not sealed.
type Writer struct {
	Job string
	// Table is its source's table at its checkpoint, in the target's columns. It is nil if the source has none.
	Table  *schema.Table
	Record Record
	// Proposal is nil unless the job stands at a statement on this table that nobody has carried out for it.
	Proposal *Proposal
	// Busy means that it tells by the table's definition whether a statement of its own has run.
	Busy bool
}

// Situation is all that bears on a job's Proposal.
type Situation struct {
	// Target is nil if there is no such table.
	Target Definition
	Self   Writer
	Others []Writer
}

// Action is what a job is to do about its statement.
type Action string

// The actions.
const (
	// Pass goes on without running anything.
	Pass Action = "pass"
	// Run makes the changes that are due.
	Run Action = "run"
	// Replace drops the object, which no other shard has any more, and creates it anew.
	Replace Action = "replace"
	// Wait is for other jobs to reach the statement, and Yield for them to finish an earlier one.
	Wait  Action = "wait"
	Yield Action = "yield"
	// Stop means that the shards' definitions conflict.
	Stop Action = "stop"
	// Compare passes if the object on the target has the statement's definition, and otherwise stops.
	Compare Action = "compare"
)

// Verdict is the answer to a Situation.
type Verdict struct {
	Action Action
	// Due are the changes that the target lacks, for Run.
	Due []Change
	// Serves is as in Proposal, for Run.
	Serves map[string]string
	// Jobs are those to wait for, or the one that the statement conflicts with if that is known.
	Jobs []string
	// Element is what the conflict is about, if it is one. Statement is the other side's, or else the target's element.
	Element   ID
	Statement string
}

// Decide judges the proposal of s.Self.
func Decide(s Situation) Verdict {
	own := s.Self.Proposal
	if own.Running {
		return Verdict{Action: Run, Due: own.Changes, Serves: own.Serves}
	}
	if busy := s.jobs(func(w Writer) bool { return w.Busy || w.Proposal != nil && w.Proposal.Running }); busy != nil {
		return Verdict{Action: Yield, Jobs: busy}
	}
	if own.Creates {
		return s.create()
	}
	due := s.due(s.Self)
	if len(due) == 0 {
		return Verdict{Action: Pass}
	}
	for _, c := range due {
		if v, found := s.obstacle(c); found {
			return v
		}
	}
	if !binds(due) {
		return Verdict{Action: Run, Due: due}
	}
	return s.awaitOthers(due)
}

func (s Situation) jobs(match func(Writer) bool) (names []string) {
	for _, w := range s.Others {
		if match(w) {
			names = append(names, w.Job)
		}
	}
	return names
}

// uses reports whether another job has the table, or has yet to create it as this job's
// source did. One that has dropped it more often than this job is past it.
func (s Situation) uses(w Writer) bool {
	return w.Table != nil || s.Self.Record.Created && w.Record.Drops <= s.Self.Record.Drops
}

// Users names the other jobs for whose sake the table must stay when this one drops it.
func (s Situation) Users() []string { return s.jobs(s.uses) }

// due returns the changes of a writer's ALTER that the target lacks.
func (s Situation) due(w Writer) []Change {
	if w.Proposal == nil || w.Proposal.Creates {
		return nil
	}
	if w.Proposal.IsOpaque() {
		return w.Proposal.Changes
	}
	return slices.DeleteFunc(slices.Clone(w.Proposal.Changes), func(c Change) bool { return s.shows(w, c) })
}

// shows reports whether the target has a writer's change, or what a later statement has made of it.
func (s Situation) shows(w Writer, c Change) bool {
	present := s.Target.Find(c.ID)
	switch {
	case present == nil || c.drops():
		return present == nil && c.drops()
	case c.Class == Cosmetic:
		return present.SQL == c.SQL || present.widerThan(c.Element) || s.anyone(func(other Writer) bool { return other.Record.made(c) > w.Record.made(c) })
	case present.same(c.Element):
		return true
	case !present.widerThan(c.Element):
		return false
	case c.Adds:
		// Only a column that began as this one does has been widened from it.
		return s.anyone(func(other Writer) bool { return other.Record.made(c) > 0 }) || !s.anyone(func(other Writer) bool { return other.Record.added(c.ID) })
	}
	return c.Class == Additive
}

func (s Situation) anyone(match func(Writer) bool) bool {
	return match(s.Self) || slices.ContainsFunc(s.Others, match)
}

// obstacle finds what another shard has done, or is about to do, to the element of a change that is due.
func (s Situation) obstacle(c Change) (_ Verdict, found bool) {
	if c.Adds && s.Target.Find(c.ID) != nil {
		return s.conflictWithTarget(c.ID), true
	}
	for _, w := range s.Others {
		if w.Proposal == nil || w.Proposal.Creates || !binds(w.Proposal.Changes) || c.Class == Cosmetic {
			continue
		}
		i := slices.IndexFunc(w.Proposal.Changes, func(other Change) bool { return other.ID == c.ID && !other.equal(c) && other.Class != Cosmetic })
		switch {
		case i < 0:
		case len(s.due(w)) == 0:
			// It has yet to see that its statement has run, and this change would hide that.
			return Verdict{Action: Yield, Jobs: []string{w.Job}}, true
		case w.Proposal.Changes[i].Class == Binding || !s.shows(w, w.Proposal.Changes[i]):
			return conflictWith(w, c.ID), true
		}
	}
	return Verdict{}, false
}

func conflictWith(w Writer, id ID) Verdict {
	return Verdict{Action: Stop, Jobs: []string{w.Job}, Element: id, Statement: w.Proposal.Statement}
}

// conflictWithTarget names the statement that the target's element comes from, if a job remembers it.
func (s Situation) conflictWithTarget(id ID) Verdict {
	v := Verdict{Action: Stop, Element: id, Statement: "no " + id.String()}
	if present := s.Target.Find(id); present != nil {
		v.Statement = present.SQL
	}
	for _, w := range s.Others {
		if statement := w.Record.origin(id); statement != "" {
			v.Jobs, v.Statement = []string{w.Job}, statement
			break
		}
		if p := w.Proposal; p != nil && slices.ContainsFunc(p.Changes, func(c Change) bool { return c.ID == id && s.shows(w, c) }) {
			return conflictWith(w, id) // it ran that, and was interrupted
		}
	}
	return v
}

// awaitOthers runs binding changes once every other job agrees to them.
func (s Situation) awaitOthers(due []Change) Verdict {
	v := Verdict{Action: Run, Due: due, Serves: map[string]string{}}
	for _, w := range s.Others {
		theirs := s.due(w)
		switch {
		case !s.uses(w):
		case binds(theirs) && w.isPast(s.Self, due):
			// It stands at a later statement, and writes nothing until this job is there too.
		case !s.agrees(w, due) && binds(theirs) && !s.agrees(s.Self, theirs) && !s.Self.isPast(w, theirs):
			return conflictWith(w, ID{}) // each would wait for the other
		case !s.agrees(w, due):
			v.Action, v.Jobs = Wait, append(v.Jobs, w.Job)
		case len(theirs) > 0 && !slices.ContainsFunc(theirs, func(c Change) bool { return !slices.ContainsFunc(due, c.equal) }):
			v.Serves[w.Job] = w.Proposal.ID
		case w.Proposal != nil && w.Proposal.IsOpaque():
			return conflictWith(w, ID{}) // part of such a statement cannot be run
		}
	}
	return v
}

// isPast reports whether a writer has passed the changes that another has only reached. All pass an opaque one together,
// so a higher count of those only shows that the other has joined later.
func (w Writer) isPast(late Writer, changes []Change) bool {
	return !slices.ContainsFunc(changes, func(c Change) bool { return c.Kind == Opaque || w.Record.made(c) <= late.Record.made(c) })
}

// agrees reports whether a writer proposes each of the binding changes, or has no need to.
func (s Situation) agrees(w Writer, changes []Change) bool {
	return !slices.ContainsFunc(changes, func(c Change) bool {
		proposes := w.Proposal != nil && !w.Proposal.Creates && slices.ContainsFunc(w.Proposal.Changes, c.equal)
		return c.Class == Binding && !proposes && !s.hasResult(w, c)
	})
}

// hasResult reports whether a writer's table is as a change leaves it, as that of a shard which joined after the statement.
func (s Situation) hasResult(w Writer, c Change) bool {
	if w.Table == nil || w.Table.ColumnsUnknown {
		return false
	}
	present, column, key := s.Target.Find(c.ID), w.Table.Column(c.Name), w.Table.Key(c.Name)
	switch {
	case c.Kind == Column && c.drops():
		return column == nil && (c.Renames == "" || w.Table.Column(c.Renames) != nil)
	case c.Kind == Column:
		// A dictionary has no defaults, so it tells only of a change to something else.
		return column != nil && sameColumn(*column, *c.Column) && (present == nil || !sameColumn(*column, *present.Column) && !c.narrowsAndRedefines(*present))
	case c.Kind == Key && c.drops():
		return key == nil
	case c.Kind == Key && key == nil:
		return present != nil && present.optional() && c.optional() // it has yet to add this index, in either form
	case c.Kind == Key:
		return sameKey(*key, *c.Key) && (present == nil || !sameKey(*key, *present.Key))
	case c.Kind == Options:
		return w.Table.Engine+" "+w.Table.Collation == c.Meaning
	}
	return false
}

// narrowsAndRedefines reports that a change narrows a column and changes its default or the like too.
func (c Change) narrowsAndRedefines(old Element) bool {
	return old.Meaning != c.Meaning && compat.Widens(*c.Column, *old.Column)
}
