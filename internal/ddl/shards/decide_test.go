package shards

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/partwise/partwise/schema"
)

var name = schema.Name{DB: "m", Table: "t"}

// table has the column id and the given elements, which must be spelled as a server prints them.
func table(elements ...string) *schema.Table {
	sql := "CREATE TABLE `t` (\n  " + strings.Join(append([]string{"`id` int NOT NULL"}, elements...), ",\n  ") + "\n) ENGINE=InnoDB DEFAULT CHARSET=latin1"
	d := schema.NewDictionary()
	if _, err := d.Apply(schema.ParseStatement(sql, schema.Session{DB: name.DB}), nil); err != nil {
		panic(err)
	}
	t := *d.Table(name)
	t.Definition = sql
	return &t
}

func having(job string, t *schema.Table) Writer { return Writer{Job: job, Table: t} }

func altering(job string, before, after *schema.Table) Writer {
	changes := Alteration{Before: before, After: after}.Changes(Describe(before, name), Describe(after, name))
	return Writer{Job: job, Table: before, Proposal: &Proposal{ID: job, Statement: "ALTER of " + job, Changes: changes}}
}

func creating(job string, t *schema.Table, drops int) Writer {
	p := &Proposal{ID: job, Statement: "CREATE of " + job, Creates: true, Changes: Creation(Describe(t, name))}
	return Writer{Job: job, Proposal: p, Record: Record{Drops: drops}}
}

func past(job string, before, after *schema.Table) Writer {
	return Writer{Job: job, Table: after, Record: Record{}.After(altering(job, before, after).Proposal)}
}

func swapping(job, description string, running bool) Writer {
	return Writer{Job: job, Table: table(), Proposal: &Proposal{ID: job, Statement: description, Changes: []Change{OpaqueChange(description)}, Running: running}}
}

func (v Verdict) brief() string {
	words := append([]string{string(v.Action)}, v.Jobs...)
	if v.Action == Run && len(v.Serves) > 0 {
		words = append(words, fmt.Sprint("for ", len(v.Serves)))
	}
	return strings.TrimSpace(strings.Join(append(words, v.Statement), " "))
}

func TestDecide(t *testing.T) {
	const n, x = "`n` int DEFAULT NULL", "`x` int DEFAULT NULL"
	var (
		bare, withN, withX, both = table(), table(n), table(x), table(n, x)
		wide, text, required     = table("`n` bigint DEFAULT NULL"), table("`n` char(1) DEFAULT NULL"), table("`n` int NOT NULL")
		indexed, unique          = table(n, "KEY `n` (`n`)"), table(n, "UNIQUE KEY `n` (`n`)")
	)
	expecting := altering("a", withN, bare)
	expecting.Record.Created = true
	// ahead has added and dropped a column, which the late shard has yet to do.
	ahead := swapping("a", "swap", false)
	ahead.Record = past("a", bare, required).Record.After(altering("a", required, bare).Proposal)
	// These two stand as ahead and a late shard do, after more statements than a record lists.
	oldAhead, oldLate := swapping("a", "swap", false), altering("b", bare, required)
	for range maxPassed {
		oldLate.Record = oldLate.Record.After(oldLate.Proposal).After(altering("b", required, bare).Proposal)
	}
	oldAhead.Record = oldLate.Record.After(oldLate.Proposal).After(altering("a", required, bare).Proposal)
	swappedBefore := swapping("a", "swap", false)
	swappedBefore.Record = Record{}.After(swappedBefore.Proposal)
	for _, c := range []struct {
		name    string
		target  *schema.Table
		writers []Writer // the first decides
		want    string
	}{
		{"a nullable column runs at once", bare, []Writer{altering("a", bare, withN), having("b", bare)}, "run"},
		{"so does a plain index", withN, []Writer{altering("a", withN, indexed), having("b", withN)}, "run"},
		{"and a wider type", withN, []Writer{altering("a", withN, wide), having("b", withN)}, "run"},
		{"a late shard passes", withN, []Writer{altering("b", bare, withN), past("a", bare, withN)}, "pass"},
		{"also if the column is wider by now", wide, []Writer{altering("b", bare, withN), past("a", bare, withN)}, "pass"},
		{"but not if it began wider", wide, []Writer{altering("b", bare, withN), past("a", bare, wide)}, "stop a ALTER of a"},
		{"another type conflicts", text, []Writer{altering("b", bare, withN), past("a", bare, text)}, "stop a ALTER of a"},
		{"a job killed after its statement passes", withN, []Writer{altering("a", bare, withN), having("b", bare)}, "pass"},
		{"a required column waits", bare, []Writer{altering("a", bare, required), having("b", bare)}, "wait b"},
		{"so does a unique key", withN, []Writer{altering("a", withN, unique), having("b", withN)}, "wait b"},
		{"and a narrower type", wide, []Writer{altering("a", wide, withN), having("b", wide)}, "wait b"},
		{"only late jobs are named", withN, []Writer{altering("a", withN, bare), altering("b", withN, bare), having("c", withN)}, "wait c"},
		{"the last one runs it for all", withN, []Writer{altering("c", withN, bare), altering("a", withN, bare), altering("b", withN, bare)}, "run for 2"},
		{"a shard that joined after the statement agrees", withN, []Writer{altering("a", withN, bare), having("b", bare)}, "run"},
		{"a job without the table has no say", withN, []Writer{altering("a", withN, bare), having("b", nil)}, "run"},
		{"unless it has yet to create it", withN, []Writer{expecting, having("b", nil)}, "wait b"},
		{"a change made by hand ends the wait", bare, []Writer{altering("a", withN, bare), having("b", withN)}, "pass"},
		{"shards do not wait for each other", both, []Writer{altering("a", both, withN), altering("b", both, withX)}, "stop b ALTER of b"},
		{"a statement that has run is not hidden from its job", bare, []Writer{altering("b", bare, text), altering("a", withN, bare)}, "yield a"},
		{"a swap waits", bare, []Writer{swapping("a", "swap", false), having("b", bare)}, "wait b"},
		{"and runs once", bare, []Writer{swapping("b", "swap", false), swapping("a", "swap", false)}, "run for 1"},
		{"while it may be under way the others yield", bare, []Writer{swapping("a", "swap", false), swapping("b", "swap", true)}, "yield b"},
		{"and its job finishes it", bare, []Writer{swapping("b", "swap", true), swapping("a", "swap", false)}, "run"},
		{"a shard that is ahead lets a late one add", bare, []Writer{altering("b", bare, required), ahead}, "run"},
		{"and drop", required, []Writer{altering("b", required, bare), ahead}, "run"},
		{"and waits for it", bare, []Writer{ahead, altering("b", bare, required)}, "wait b"},
		{"also after many statements", bare, []Writer{oldAhead, oldLate}, "wait b"},
		{"and lets it add then", bare, []Writer{oldLate, oldAhead}, "run"},
		{"a shard that has joined since one swap runs the next for both", bare, []Writer{swapping("b", "swap", false), swappedBefore}, "run for 1"},
		{"different swaps conflict", bare, []Writer{swapping("a", "swap", false), swapping("b", "other", false)}, "stop b other"},
		{"the first shard creates", nil, []Writer{creating("a", bare, 0), having("b", nil)}, "run"},
		{"the next finds the table ahead", indexed, []Writer{creating("b", bare, 0), having("a", indexed)}, "pass"},
		{"or adds what it lacks", bare, []Writer{creating("b", withN, 0), having("a", bare)}, "run"},
		{"or stops if its rows do not fit", required, []Writer{creating("b", bare, 0), past("a", bare, required)}, "stop a ALTER of a"},
		{"a table that comes back changed waits", withN, []Writer{creating("a", text, 1), having("b", withN)}, "wait b"},
		{"until all have dropped it", withN, []Writer{creating("a", text, 1), creating("b", text, 1)}, "replace `n` int DEFAULT NULL"},
	} {
		s := Situation{Self: c.writers[0], Others: c.writers[1:]}
		if c.target != nil {
			s.Target = Describe(c.target, name)
		}
		if got := Decide(s).brief(); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestOnlyWhatTheTargetLacksIsRun(t *testing.T) {
	const n, x = "`n` int DEFAULT NULL", "`x` int DEFAULT NULL"
	target := Describe(table(n), name)
	v := Decide(Situation{Target: target, Self: altering("b", table(), table(n, x)), Others: []Writer{past("a", table(), table(n))}})
	if got, ok := Actions(v.Due, target); !ok || !slices.Equal(got, []string{"ADD COLUMN " + x + " AFTER `n`"}) {
		t.Errorf("got the actions %q, %v", got, ok)
	}
}

func TestDecideStored(t *testing.T) {
	first := Stored{Digest: "one"}.After(true)
	second := Stored{Digest: "two", Self: first.AfterDrop()}.After(true)
	follower := Stored{Digest: "one"}.After(false)
	for _, c := range []struct {
		name, digest string
		exists       bool
		self, other  Record
		want         Action
	}{
		{"the first shard creates", "one", false, Record{}, Record{}, Run},
		{"the next passes", "one", true, Record{}, first, Pass},
		{"also if the first is a definition ahead", "one", true, Record{}, second, Pass},
		{"the furthest replaces what it has dropped", "two", true, first.AfterDrop(), follower, Replace},
		{"other words are compared", "uno", true, Record{}, first, Compare},
		{"as is another answer to the same DROP", "three", true, follower.AfterDrop(), second, Compare},
	} {
		v := DecideStored(Stored{Digest: c.digest, Creates: true, Exists: c.exists, Self: c.self, Others: []Holder{{"other", c.other}}})
		if v.Action != c.want {
			t.Errorf("%s: got %s, want %s", c.name, v.Action, c.want)
		}
	}
}

func TestTheShardAheadRunsEachOfManyDefinitions(t *testing.T) {
	var ahead, late Record
	// A view goes back and forth between two definitions, and one shard stays two statements behind.
	for i := range 3 * maxPassed {
		digest := fmt.Sprint(i % 3 % 2)
		s := Stored{Digest: digest, Exists: i > 0, Self: ahead, Others: []Holder{{Job: "late", Record: late}}}
		if got := DecideStored(s).Action; got != Run {
			t.Fatalf("statement %d: the shard ahead is told to %s", i, got)
		}
		ahead = s.After(true)
		if i < 2 {
			continue
		}
		s = Stored{Digest: fmt.Sprint((i - 2) % 3 % 2), Exists: true, Self: late, Others: []Holder{{Job: "ahead", Record: ahead}}}
		if got := DecideStored(s).Action; got != Pass {
			t.Fatalf("statement %d: the late shard is told to %s", i-2, got)
		}
		late = s.After(false)
	}
}
