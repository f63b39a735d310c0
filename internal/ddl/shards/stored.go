package shards

import "slices"

// Holder is a job whose source may have a view or stored program of the same name on the target.
type Holder struct {
	Job    string
	Record Record
}

// Stored is a statement that defines or alters a view, routine, trigger or event. No row depends
// on those, so no job waits: the target has the definition of the shard that is furthest.
type Stored struct {
	Statement string
	// Digest identifies what the statement says after the object's name.
	Digest string
	// Creates means that it fails if the object exists, and Alters that it fails otherwise.
	Creates, Alters bool
	// Exists says that the target has the object.
	Exists bool
	Self   Record
	Others []Holder
}

// DecideStored judges such a statement.
func DecideStored(s Stored) Verdict {
	job, current := s.current()
	late := slices.ContainsFunc(s.Others, func(h Holder) bool { return h.Record.times(s.Digest) > s.Self.times(s.Digest) })
	// A definition that the shard has not had is another shard's answer to the same DROP.
	rivalled := job != "" && len(s.Self.Passed) > 0 && s.Self.times(current.Digest) == 0
	switch {
	case !s.Exists && (!s.Alters || !late):
		return Verdict{Action: Run}
	case late, current.Digest == s.Digest && job != "":
		return Verdict{Action: Pass}
	case !s.Creates:
		return Verdict{Action: Run}
	case s.Self.Dropped && !rivalled:
		return Verdict{Action: Replace}
	case job == "":
		return Verdict{Action: Compare}
	}
	return Verdict{Action: Compare, Jobs: []string{job}, Statement: current.Statement}
}

// current returns the last statement that was run on the object, and its job if that is another.
func (s Stored) current() (job string, last Passed) {
	for _, h := range append([]Holder{{Record: s.Self}}, s.Others...) {
		for _, p := range h.Record.Passed {
			if p.Version > last.Version {
				job, last = h.Job, p
			}
		}
	}
	return job, last
}

// After returns the job's record once it has passed the statement.
func (s Stored) After(ran bool) Record {
	passed := Passed{Statement: s.Statement, Digest: s.Digest}
	if _, last := s.current(); ran {
		passed.Version = last.Version + 1
	}
	return s.Self.with(passed)
}

func (r Record) times(digest string) int {
	return r.count(func(result Result) bool { return result == Result{Digest: digest} })
}

// MayHold reports whether another job's source may have a routine or event that this job's source drops. No dictionary
// has those. If neither job has seen the object defined, both sources had it when their jobs began.
func (r Record) MayHold(other Record) bool {
	if len(other.Passed)+other.Drops == 0 {
		return len(r.Passed) == 0
	}
	return !other.Dropped
}
