package job_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/partwise/partwise/applier"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/mysqltest"
)

// nightly gives the source four days of June, and the target the same rows without partitions.
// It returns a job that starts there. bound is a format for a date.
func nightly(t *testing.T, s *site, by, bound string) applier.Config {
	t.Helper()
	const table = "CREATE TABLE t (id INT, day DATE, PRIMARY KEY (day, id))"
	days := ""
	for day := 1; day <= 6; day++ {
		days += fmt.Sprintf(", PARTITION p%d VALUES LESS THAN ("+bound+")", day, fmt.Sprintf("'2026-06-%02d'", day+1))
	}
	create := table + " PARTITION BY " + by + " (" + days[2:] + ")"
	s.onSource(create)
	s.onTarget(table)
	s.onBoth("INSERT INTO t VALUES (1, '2026-06-01'), (2, '2026-06-02'), (5, '2026-06-05'), (6, '2026-06-06')")
	dump := filepath.Join(t.TempDir(), "schema.sql")
	if err := os.WriteFile(dump, []byte("CREATE DATABASE d; USE d; "+create+";"), 0o600); err != nil {
		t.Fatal(err)
	}
	return applier.Config{From: s.source.GTIDExecuted(t), SourceSchema: dump}
}

func TestADropInTheBacklogDoesNotExplainYearsOfHistory(t *testing.T) {
	for by, bound := range map[string]string{"RANGE COLUMNS (day)": "%s", "RANGE (TO_DAYS(day))": "TO_DAYS(%s)"} {
		t.Run(by, func(t *testing.T) {
			s := newSite(t)
			known := nightly(t, s, by, bound)
			unknown := applier.Config{From: known.From}
			s.onSource("ALTER TABLE t DROP PARTITION p1", "ALTER TABLE t DROP PARTITION p2, p3, p4")
			s.onTarget("INSERT INTO t VALUES (0, '2026-05-20')")
			s.mustFail(known, fault.Precondition, "older history", "far below")
			s.mustFail(unknown, fault.Precondition, "older history", "far below")

			s.onTarget("DELETE FROM t WHERE id = 0")
			s.mustFail(unknown, fault.NeedsPerson, "--source-schema")
			s.mustRun(known)
			mysqltest.RequireSameRows(t, s.source, s.target)
		})
	}
}

func TestHistoryIsKeptThroughATruncateInTheBacklog(t *testing.T) {
	s := newSite(t)
	config := nightly(t, s, "RANGE COLUMNS (day)", "%s")
	config.KeepDropped = []string{"d.t"}
	s.onTarget("INSERT INTO t VALUES (0, '2024-01-01')")
	s.onSource("ALTER TABLE t TRUNCATE PARTITION p1", "ALTER TABLE t DROP PARTITION p2")
	s.mustRun(config)
	s.wantIDs("t", "0,2,5,6")
}

func TestKeepingNoTableIsWarnedOf(t *testing.T) {
	s := newSite(t)
	s.onBoth(ranged("t"))
	s.mustRun(applier.Config{KeepDropped: []string{"d.t", "d.typo"}})
	s.mustSay(s.log.String(), "matches no table", "pattern=d.typo")
	if strings.Contains(s.log.String(), "pattern=d.t\n") {
		t.Errorf("a pattern that matches is warned of:\n%s", &s.log)
	}
}
