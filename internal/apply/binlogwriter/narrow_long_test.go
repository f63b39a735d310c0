//go:build long

package binlogwriter

import (
	"testing"

	"github.com/partwise/partwise/internal/testkit/mysqltest"
)

func TestNarrowingOnOtherReleases(t *testing.T) {
	for _, version := range []string{"8.0.33", "9.6.0"} {
		t.Run(version, func(t *testing.T) {
			checkNarrowing(t, mysqltest.Start(t, mysqltest.Version(version)), mysqltest.Start(t, mysqltest.Version(version)))
		})
	}
}
