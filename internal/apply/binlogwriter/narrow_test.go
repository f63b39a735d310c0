package binlogwriter

import (
	"bytes"
	"runtime"
	"strings"
	"testing"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/testkit/binlogtest"
	"github.com/partwise/partwise/internal/testkit/mysqltest"
)

func imagesOf(events []*binlog.Rows) (images []byte) {
	for _, event := range events {
		images = append(images, event.Images...)
	}
	return images
}

func TestBeforeImagesHaveOnlyKeysAndTheTargetLogsWholeRows(t *testing.T) {
	source, target := mysqltest.Pair(t)
	checkNarrowing(t, source, target)
}

func checkNarrowing(t *testing.T, source, target *mysqltest.Server) {
	t.Helper()
	const padded, partitioned = "pad CHAR(60) DEFAULT 'a value of some length, so that events fill up'", ") PARTITION BY HASH (id) (PARTITION a, PARTITION b"
	for _, c := range []struct {
		columns, change string
		trimmed         bool
	}{
		{"id INT PRIMARY KEY, v INT, " + padded + ", KEY (v, pad)", "UPDATE t SET v = id", true},
		{"id INT PRIMARY KEY, v INT, " + padded, "UPDATE t SET id = id + 1 ORDER BY id DESC", true},
		{"v INT, " + padded + ", id INT, PRIMARY KEY (id, pad(3))", "DELETE FROM t WHERE id > 9", true},
		{"id INT PRIMARY KEY, v INT, pad TEXT DEFAULT (REPEAT('x', 99))" + partitioned, "UPDATE t SET v = id", true},
		{"id INT PRIMARY KEY, v INT, " + padded, "UPDATE t SET v = 1, pad = NULL WHERE id = 7", true},
		{"id INT PRIMARY KEY, v INT, " + padded, "UPDATE t SET v = 1 WHERE id < 4; DELETE FROM t WHERE id IN (5, 6)", true},
		// These keys cannot be compared here, so each event's rows stay together.
		{"id INT, v INT, pad CHAR(9) DEFAULT 'é', PRIMARY KEY (id, pad)", "UPDATE t SET v = 1 WHERE id < 4; DELETE FROM t WHERE id IN (2, 3)", true},
		{"id INT NOT NULL UNIQUE, v INT, " + padded, "UPDATE t SET v = id", false},
		{"id INT PRIMARY KEY, v INT, pad TEXT AS (REPEAT(v, 99)) STORED", "UPDATE t SET v = id", false},
	} {
		table, events := logged(t, source, target, c.columns, strings.Split(c.change, ";")...)
		like, _ := new(narrower).narrow(arrange(events, table)[0], table)
		if trimmed := !logsAll(like); trimmed != c.trimmed {
			t.Errorf("%s on (%s): trimmed is %t", c.change, c.columns, trimmed)
		}
		if err := write(t, target, table, events); err != nil {
			t.Fatalf("%s on (%s): %v", c.change, c.columns, err)
		}
		mysqltest.RequireEqual(t, source, target)
		if !bytes.Equal(imagesOf(binlogtest.Rows(t, target)), imagesOf(events)) {
			t.Errorf("%s on (%s): the target has logged other images than the source", c.change, c.columns)
		}
	}
}

func TestALargeRowIsSentWithoutACopy(t *testing.T) {
	const size = 4 << 20
	source, target := mysqltest.Pair(t)
	table, events := logged(t, source, target, "id INT PRIMARY KEY, v INT, body LONGBLOB",
		"UPDATE t SET v = 1 WHERE id = 1", "UPDATE t SET body = REPEAT('abcd', 1 << 20) WHERE id = 2", "UPDATE t SET v = 1 WHERE id = 3")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if err := write(t, target, table, events); err != nil {
		t.Fatal(err)
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/4 {
		t.Errorf("writing %d bytes has allocated %d", size, allocated)
	}
	mysqltest.RequireEqual(t, source, target)
}
