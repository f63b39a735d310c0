package shards

import (
	"slices"
)

// maxPassed bounds the statements that a Record holds one by one.
const maxPassed = 50

// Record is what a job remembers of its source's statements on one object of the target.
type Record struct {
	// Drops counts how often the source has dropped the object, or renamed it away.
	Drops int `json:"drops,omitempty"`
	// Dropped means that it has not created the object since.
	Dropped bool `json:"dropped,omitempty"`
	// Created means that the job has seen its source create the table, so other shards are expected to.
	Created bool `json:"created,omitempty"`
	// Passed holds the last statements, oldest first, whichever job ran them.
	Passed []Passed `json:"passed,omitempty"`
	// Earlier counts the results of those before them. Jobs compare such counts to tell which is ahead.
	Earlier []Tally `json:"earlier,omitempty"`
}

// Tally says how many statements have had a result.
type Tally struct {
	Result
	Count int `json:"count"`
}

// Passed is a statement that a job has gone past.
type Passed struct {
	Statement string   `json:"statement"`
	Results   []Result `json:"results,omitempty"`
	// Digest identifies the definition of a view or stored program. Version, unless 0,
	// says that this job ran the statement, and orders it among those that any job ran.
	Digest  string `json:"digest,omitempty"`
	Version int    `json:"version,omitempty"`
}

// results gives the definition of a view or stored program as a Result without an ID.
func (p Passed) results() []Result {
	if p.Digest != "" {
		return []Result{{Digest: p.Digest}}
	}
	return p.Results
}

// Result is a Change in short.
type Result struct {
	ID
	Digest string `json:"digest"`
	Adds   bool   `json:"adds,omitempty"`
}

func (r Record) with(p Passed) Record {
	old := max(len(r.Passed)-maxPassed+1, 0)
	r.Earlier = slices.Clone(r.Earlier)
	for _, statement := range r.Passed[:old] {
		for _, result := range statement.results() {
			i := slices.IndexFunc(r.Earlier, func(t Tally) bool { return t.Result == result })
			if i < 0 {
				i, r.Earlier = len(r.Earlier), append(r.Earlier, Tally{Result: result})
			}
			r.Earlier[i].Count++
		}
	}
	r.Passed, r.Dropped = append(slices.Clone(r.Passed[old:]), p), false
	return r
}

// After returns the record once the job has passed a proposal.
func (r Record) After(p *Proposal) Record {
	passed := Passed{Statement: p.Statement}
	for _, c := range p.Changes {
		passed.Results = append(passed.Results, Result{c.ID, c.digest(), c.Adds})
	}
	return r.with(passed)
}

// AfterDrop returns the record once the source has dropped the object.
func (r Record) AfterDrop() Record {
	r.Drops, r.Dropped = r.Drops+1, true
	return r
}

// count counts the statements that have a result which matches.
func (r Record) count(match func(Result) bool) (n int) {
	for _, t := range r.Earlier {
		if match(t.Result) {
			n += t.Count
		}
	}
	for _, p := range r.Passed {
		if slices.ContainsFunc(p.results(), match) {
			n++
		}
	}
	return n
}

// made counts how often the job has passed a change.
func (r Record) made(c Change) int {
	return r.count(func(result Result) bool { return result.ID == c.ID && result.Digest == c.digest() })
}

func (r Record) added(id ID) bool {
	return r.count(func(result Result) bool { return result.ID == id && result.Adds }) > 0
}

// origin returns the last statement on an element, or else one that created the table without it, or "".
func (r Record) origin(id ID) string {
	for _, p := range slices.Backward(r.Passed) {
		if slices.ContainsFunc(p.Results, func(result Result) bool { return result.ID == id || result.Kind == Options && result.Adds }) {
			return p.Statement
		}
	}
	return ""
}
