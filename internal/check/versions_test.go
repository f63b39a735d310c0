//go:build versions

package check_test

import (
	"testing"

	"github.com/partwise/partwise/applier"
	"github.com/partwise/partwise/internal/mysqltest"
	"github.com/partwise/partwise/internal/runtest"
)

// Each release has its own words in SHOW GRANTS, its own privileges and its own variables.
func TestFindingsMendOtherVersions(t *testing.T) {
	for _, pair := range [][2]string{{"5.7", "8.0"}, {"8.0", "9.6"}, {"9.6", "8.4"}} {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			s := &site{T: t, source: mysqltest.Start(t, mysqltest.Version(pair[0])), target: mysqltest.Start(t, mysqltest.Version(pair[1]))}
			s.source.Exec(t, "CREATE DATABASE d")
			s.target.Exec(t, "CREATE DATABASE d")
			s.Job = runtest.Between(s.source, s.target)
			s.require(s.check(applier.Config{}))
			s.requireSnapshotAfterMending()
		})
	}
}
