package barrier_test

import (
	"testing"

	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/mysqltest"
)

func TestStatementsKeepTheSourcesSystemZone(t *testing.T) {
	target := mysqltest.Start(t)
	t.Setenv("TZ", "XST-7XDT,M3.5.0,M10.5.0")
	j := jobBetween(t, mysqltest.Start(t), target)
	j.start("CREATE TABLE t (at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP PRIMARY KEY) PARTITION BY RANGE (UNIX_TIMESTAMP(at)) "+
		"(PARTITION p0 VALUES LESS THAN (UNIX_TIMESTAMP('2026-01-01 00:00:00')), PARTITION p1 VALUES LESS THAN (UNIX_TIMESTAMP('2026-02-01')))",
		"ALTER TABLE t ADD PARTITION (PARTITION p2 VALUES LESS THAN (UNIX_TIMESTAMP('2026-07-01')))",
		"INSERT INTO t VALUES ('2025-12-31 23:00:00'), ('2026-01-01 01:00:00'), ('2026-06-30 23:30:00')",
		"ALTER TABLE t DROP PARTITION p0", "ALTER TABLE t ADD COLUMN seen DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP",
		"ALTER TABLE t MODIFY seen DATETIME NULL", "CREATE TABLE u (at DATETIME)", "INSERT INTO u VALUES ('2026-01-01'), ('2026-07-01')")
	j.requireEqual()
	j.onSource("ALTER TABLE u MODIFY at TIMESTAMP NULL")
	j.stops(fault.Precondition, "system time zone", "TZ")
}
