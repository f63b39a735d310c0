//go:build versions

package definitions_test

import (
	"testing"

	"github.com/partwise/partwise/internal/mysqltest"
)

func TestAwkwardDefinitionsAcrossVersions(t *testing.T) {
	for _, pair := range [][2]string{{"5.7", "8.4"}, {"8.0", "8.4"}, {"9.6", "9.6"}} {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			r := newRig(t, mysqltest.Start(t, mysqltest.Version(pair[0])), mysqltest.Start(t, mysqltest.Version(pair[1])))
			if pair[0] != "9.6" {
				r.copyAwkward()
				return
			}
			r.source.Exec(t, "CREATE DATABASE l", "CREATE LIBRARY l.lib LANGUAGE JAVASCRIPT AS $$ export function f() { return 1 } $$")
			r.copyAwkward()
			r.requireSame("SHOW CREATE LIBRARY l.lib")
		})
	}
}
