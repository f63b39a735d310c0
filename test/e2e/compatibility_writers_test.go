package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/partwise/partwise/internal/testkit/clitest"
	"github.com/partwise/partwise/internal/testkit/mysqltest"
)

func requireWriter(t *testing.T, log, table, writer, why string) {
	t.Helper()
	if !regexp.MustCompile(fmt.Sprintf(`table=%s writer=%s why=.*%s`, table, writer, why)).MatchString(log) {
		t.Errorf("want the %s writer for %s because of %q:\n%s", writer, table, why, log)
	}
}

func TestAutoChoosesAWriterForEachTable(t *testing.T) {
	t.Parallel()
	source, target, job := pair(t)
	both(t, source, target, "CREATE DATABASE d")
	const id, a, b = "id INT PRIMARY KEY, ", "a INT UNSIGNED", "b VARCHAR(5) CHARSET latin1"
	tables := map[string]struct{ columns, writer, why string }{
		"same":      {id + a + "," + b, "binlog", ""},
		"trailing":  {id + a + "," + b + ", own INT NOT NULL DEFAULT 3", "binlog", ""},
		"between":   {id + "own INT," + a + "," + b, "sql", "number 2 on the source and 3"},
		"reordered": {id + b + "," + a, "sql", "number"},
		"wider":     {id + "a BIGINT," + b, "sql", "bigint"},
		"recoded":   {id + a + ", b VARCHAR(5) CHARSET utf8mb4", "sql", "utf8mb4"},
	}
	for name, c := range tables {
		source.Exec(t, "CREATE TABLE d.`"+name+"` ("+id+a+","+b+")")
		target.Exec(t, "CREATE TABLE d.`"+name+"` ("+c.columns+")")
	}
	job.CatchUp(t, "--from", "now")
	for name := range tables {
		table := "d.`" + name + "`"
		source.Exec(t, "INSERT INTO "+table+" VALUES (1, 4294967295, 'é'), (2, 2, 'b'), (3, 3, 'c')", "SET binlog_row_image = MINIMAL",
			"UPDATE "+table+" SET b = '€' WHERE id = 2", "DELETE FROM "+table+" WHERE id = 3")
	}
	job.Run(t, "--writer", "binlog").Require(t, 4, "--writer auto")
	log := job.CatchUp(t, "--writer", "auto").Stderr
	for name, c := range tables {
		if got := target.Value(t, "SELECT GROUP_CONCAT(id, ':', a, b ORDER BY id) FROM d.`"+name+"`"); got != "1:4294967295é,2:2€" {
			t.Errorf("%s has %s", name, got)
		}
		source.Exec(t, "DELETE FROM d.`"+name+"`")
		if c.writer == "sql" {
			requireWriter(t, log, "d."+name, c.writer, c.why)
		}
	}
	log = job.CatchUp(t).Stderr
	for name, c := range tables {
		requireWriter(t, log, "d."+name, c.writer, c.why)
	}
}

func TestAGeneratedValueThatWarnsIsReplayed(t *testing.T) {
	t.Parallel()
	source, target, job := pair(t)
	source.Exec(t, "CREATE DATABASE d", "USE d", "SET sql_mode = ''",
		"CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(10), n INT AS (s + 0) STORED, short CHAR(2) AS (s) VIRTUAL, q DOUBLE AS (1 / id) STORED, KEY (short))",
		"INSERT INTO t (id, s) VALUES (0, '12abc'), (1, '7'), (2, 'words')", "UPDATE t SET s = CONCAT(s, 'x')", "DELETE FROM t WHERE id = 2")
	job.CatchUp(t, "--from", "earliest", "--writer", "sql")
	mysqltest.RequireEqual(t, source, target)
}

func TestAColumnThatTheTargetLacksStops(t *testing.T) {
	t.Parallel()
	source, target, job := pair(t)
	both(t, source, target, "CREATE DATABASE d", "CREATE TABLE d.t (id INT PRIMARY KEY, v INT)")
	job.CatchUp(t, "--from", "now")
	target.Exec(t, "ALTER TABLE d.t DROP v")
	before := source.GTIDExecuted(t)
	source.Exec(t, "INSERT INTO d.t VALUES (1, 1)")
	requireStop(t, job, before, nil, `no column "v"`)
}

func TestTriggersAreWithheldPrintedAndRefused(t *testing.T) {
	t.Parallel()
	source, target, job := pair(t)
	source.Exec(t, "CREATE DATABASE d", "USE d", "CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE audit (id INT)",
		"CREATE TRIGGER second AFTER INSERT ON t FOR EACH ROW BEGIN INSERT INTO audit VALUES (NEW.id); INSERT INTO audit VALUES (0); END",
		"CREATE TRIGGER dropped AFTER DELETE ON t FOR EACH ROW DELETE FROM audit", "DROP TRIGGER dropped", "SET sql_mode = ANSI_QUOTES",
		`CREATE TRIGGER "first" AFTER INSERT ON t FOR EACH ROW PRECEDES second INSERT INTO "audit" VALUES (-NEW.id)`, "INSERT INTO t VALUES (1)")
	job.CatchUp(t, "--from", "earliest", "--writer", "sql").Require(t, 0, "partwise triggers")
	if count := target.Value(t, "SELECT COUNT(*) FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = 'd'"); count != "0" {
		t.Fatalf("the target has %s triggers", count)
	}
	target.Script(t, clitest.Run(t, "triggers", "--target", job.Target).Require(t, 0).Stdout)
	mysqltest.RequireEqual(t, source, target)

	source.Exec(t, "INSERT INTO d.t VALUES (2)")
	job.Run(t, "--writer", "sql").Require(t, 3, "d.t", "has triggers", "a second time")
	job.CatchUp(t, "--writer", "auto")
	mysqltest.RequireEqual(t, source, target)
}

func TestARowThatOnlySQLCanSendDoesNotFireANewTrigger(t *testing.T) {
	t.Parallel()
	source, target, job := pair(t)
	target.Exec(t, "SET GLOBAL max_allowed_packet = 1048576")
	source.Exec(t, "CREATE DATABASE d", "CREATE TABLE d.t (id INT PRIMARY KEY, a LONGBLOB)", "CREATE TABLE d.audit (id INT)", "INSERT INTO d.t VALUES (1, '')")
	job.CatchUp(t, "--from", "earliest")
	source.Exec(t, "UPDATE d.t SET a = 'seen'")
	p := job.Start(t, "--schema-lease", "1h")
	p.Await(t, "the update", func() bool { return target.Value(t, "SELECT a FROM d.t") == "seen" })
	target.Exec(t, "CREATE TRIGGER d.added AFTER INSERT ON d.t FOR EACH ROW INSERT INTO d.audit VALUES (NEW.id)")
	source.Exec(t, "INSERT INTO d.t VALUES (2, '')", "INSERT INTO d.t VALUES (3, REPEAT('x', 900000))")
	p.Wait(t).Require(t, 4, "max_allowed_packet", "id=3")
	if got := target.Value(t, "SELECT CONCAT(COUNT(*), ' ', (SELECT COUNT(*) FROM d.audit)) FROM d.t"); got != "2 0" {
		t.Errorf("the target's table and its audit have %s rows, want 2 0", got)
	}
}
