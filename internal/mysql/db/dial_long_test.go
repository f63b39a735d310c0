//go:build long

package db_test

import (
	"context"
	"testing"
	"time"

	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/testkit/clitest"
	"github.com/partwise/partwise/internal/testkit/faultproxy"
	"github.com/partwise/partwise/internal/testkit/mysqltest"
)

func TestAConnectionThatFallsSilentAfterItsLoginIsGivenUp(t *testing.T) {
	proxy := clitest.Proxy(t, mysqltest.Shared(t))
	proxy.Mute(faultproxy.Query("SET SESSION"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := parse(t, proxy.URL()).Dial(ctx); !errclass.Transient(err) || ctx.Err() != nil {
		t.Fatalf("got %v, want a lost connection", err)
	}
}
