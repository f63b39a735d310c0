package binlogwriter

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/apply/writeset"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/table/binlogenc"
	"github.com/partwise/partwise/internal/testkit/binlogtest"
	"github.com/partwise/partwise/internal/testkit/mysqltest"
	"github.com/partwise/partwise/schema"
)

func TestMain(m *testing.M) { mysqltest.Main(m) }

const fill = "INSERT t (id, v) WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 1000) SELECT n, 0 FROM s"

// logged gives both servers the table d.t, runs changes on the source alone, and returns their events.
func logged(t testing.TB, source, target *mysqltest.Server, columns string, changes ...string) (*Table, []*binlog.Rows) {
	t.Helper()
	for _, server := range []*mysqltest.Server{source, target} {
		server.Exec(t, "DROP DATABASE IF EXISTS d", "CREATE DATABASE d", "USE d", "CREATE TABLE t ("+columns+")", fill, "FLUSH BINARY LOGS")
	}
	source.Exec(t, append([]string{"USE d"}, changes...)...)
	events := binlogtest.Rows(t, source)
	table, err := schema.LoadTable(t.Context(), target.Conn(t), schema.Name{DB: "d", Table: "t"})
	if err != nil {
		t.Fatal(err)
	}
	return NewTable(events[0].Table, table, writeset.New(events[0].Table, []int{0, 1, 2}, table)), events
}

func write(t *testing.T, target *mysqltest.Server, table *Table, events []*binlog.Rows) error {
	t.Helper()
	conn := target.Conn(t)
	w, err := Open(t.Context(), conn, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(conn.ExecAll(t.Context(), "BEGIN"), w.Write(t.Context(), table, events, time.Now()), w.Flush(t.Context())); err != nil {
		return errors.Join(err, conn.Close())
	}
	return conn.ExecAll(t.Context(), "COMMIT")
}

func TestArrangingKeepsTheEffectWithLessWork(t *testing.T) {
	const keyed, unique, keyless = "id INT PRIMARY KEY, v INT", "id INT PRIMARY KEY, v INT, u INT UNIQUE", "id INT, v INT"
	source, target := mysqltest.Pair(t)
	for name, c := range map[string]struct {
		columns      string
		changes      []string
		events, rows int
	}{
		"a hot row is one update":       {keyed, []string{"UPDATE t SET v=1 WHERE id=1", "UPDATE t SET v=2 WHERE id=1", "UPDATE t SET v=3 WHERE id=1"}, 1, 1},
		"an insert takes its updates":   {keyed, []string{"INSERT t VALUES (0,0)", "UPDATE t SET v=1 WHERE id=0"}, 1, 1},
		"a reinsert is an update":       {keyed, []string{"UPDATE t SET v=1 WHERE id=1", "DELETE FROM t WHERE id=1", "INSERT t VALUES (1,5)"}, 1, 1},
		"an insert and its delete stay": {keyed, []string{"INSERT t VALUES (0,0)", "DELETE FROM t WHERE id=0"}, 2, 2},
		"minimal images stay":           {keyed, []string{"SET binlog_row_image=MINIMAL", "UPDATE t SET v=1 WHERE id=1", "UPDATE t SET v=2 WHERE id=1"}, 2, 2},
		"a hand-off keeps its order": {unique, []string{
			"UPDATE t SET u=7 WHERE id=9", "UPDATE t SET u=8 WHERE id=9", "UPDATE t SET u=7 WHERE id=1", "UPDATE t SET u=NULL WHERE id=9",
		}, 3, 3},
		"independent rows share a scan": {keyless, []string{"UPDATE t SET v=1 WHERE id=9", "DELETE FROM t WHERE id=5", "UPDATE t SET v=1 WHERE id=2"}, 2, 3},
		"dependent rows do not":         {keyless, []string{"UPDATE t SET v=1 WHERE id=9", "UPDATE t SET v=2 WHERE id=9", "UPDATE t SET v=1 WHERE id=2"}, 2, 3},
	} {
		table, events := logged(t, source, target, c.columns, c.changes...)
		runs, rows := arrange(events, table), 0
		for _, r := range runs {
			rows += len(r.rows)
		}
		if len(runs) != c.events || rows != c.rows {
			t.Errorf("%s: %d events with %d rows, want %d with %d", name, len(runs), rows, c.events, c.rows)
		}
		if err := write(t, target, table, events); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		mysqltest.RequireEqual(t, source, target)
	}
}

func TestFoldingHidesNoDrift(t *testing.T) {
	source, target := mysqltest.Pair(t)
	for _, c := range []struct {
		drift   string
		changes []string
		want    uint16
	}{
		{"DELETE FROM d.t WHERE id=1", []string{"DELETE FROM t WHERE id=1", "INSERT t VALUES (1,5)"}, 1032},
		{"DELETE FROM d.t WHERE id=1", []string{"UPDATE t SET v=1 WHERE id=1", "UPDATE t SET v=0 WHERE id=1"}, 1032},
		{"INSERT d.t VALUES (0,0)", []string{"INSERT t VALUES (0,0)", "UPDATE t SET v=1 WHERE id=0", "DELETE FROM t WHERE id=0"}, 1062},
	} {
		table, events := logged(t, source, target, "id INT PRIMARY KEY, v INT", c.changes...)
		target.Exec(t, c.drift)
		if err := write(t, target, table, events); db.Code(err) != c.want {
			t.Errorf("%v after %s: got %v, want error %d", c.changes, c.drift, err, c.want)
		}
	}
}

func TestNothingFollowsAStatementThatFailsWhileTheNextIsBuilt(t *testing.T) {
	source, target := mysqltest.Pair(t)
	// The rows fill three statements.
	table, events := logged(t, source, target, "id INT PRIMARY KEY, v INT, pad TEXT", "UPDATE t SET v = 1, pad = REPEAT('x', 1500)")
	target.Exec(t, "DELETE FROM d.t WHERE id = 1")
	ctx, conn := t.Context(), target.Conn(t)
	w, err := Open(ctx, conn, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	if err := w.Write(ctx, table, events, time.Now()); db.Code(err) != 1032 {
		t.Fatalf("got %v, want error 1032", err)
	}
	// Events that are discarded are not sent either.
	if err := errors.Join(w.Write(ctx, table, events[1:3], time.Now()), w.Discard(), w.Flush(ctx)); err != nil {
		t.Fatal(err)
	}
	if changed, err := conn.QueryValue(ctx, "SELECT SUM(v) FROM d.t"); changed != "0" || err != nil {
		t.Errorf("%s rows are changed (%v)", changed, err)
	}
}

func BenchmarkArrangeAndEncode(b *testing.B) {
	source, target := mysqltest.Pair(b)
	var changes []string
	for i := range 1000 {
		changes = append(changes, fmt.Sprint("UPDATE t SET v = v + 1 WHERE id = ", 1+i*i%1000))
	}
	table, events := logged(b, source, target, "id INT PRIMARY KEY, v INT", changes...)
	// With no limit nothing is sent.
	w := &Writer{limit: 1 << 30}
	for b.Loop() {
		w.encoder = binlogenc.Encoder{Events: w.encoder.Events[:0]}
		if err := w.Write(b.Context(), table, events, time.Time{}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(events)), "ns/row")
}
