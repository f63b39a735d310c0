package check_test

import "testing"

func TestAJobKeepsTheValuesOfAnotherInASharedTable(t *testing.T) {
	a := newSite(t)
	b := a.secondSource()
	const create = "CREATE TABLE t (id INT PRIMARY KEY, v INT)"
	a.onBoth(create)
	b.onSource(create)
	// A sealed job is in nobody's way, and a job without claims is one that was never checked.
	a.CatchUp(t, "--job", "a", "--from", "now")
	a.onTarget("INSERT INTO _partwise.control VALUES ('a', 'sealed', '{}', NULL)")
	b.CatchUp(t, "--job", "b", "--from", "now")
	a.onTarget("DELETE FROM _partwise.control WHERE name = 'sealed'")
	a.onTarget("DELETE FROM _partwise.note WHERE name = 'claims'")

	a.onSource("INSERT INTO t VALUES (1, 7)")
	a.CatchUp(t, "--job", "a")
	for _, statement := range []string{"ALTER TABLE t DROP COLUMN v", "ALTER TABLE t ENGINE = blackhole"} {
		b.onSource(statement)
		b.Job.Run(t, "--job", "b").Require(t, 4, `job "a"`, "remove its rows or their values")
		b.Order(t, "skip", "--job", "b").Require(t, 0)
	}
	a.requireOnTarget("SELECT v FROM d.t", "7")
}
