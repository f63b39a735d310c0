package barrier

import (
	"context"
	"slices"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/schema"
)

// LacksZone reports whether replay would stop at a statement because it used the
// source's system time zone, which is not the target's and has no one offset for it.
func LacksZone(ctx context.Context, source, target *db.Conn, parsed *schema.Statement, session binlog.Session) (bool, error) {
	if session.TimeZone != systemZone || parsed.Kind != schema.CreateTable && parsed.Kind != schema.AlterTable {
		return false, nil
	}
	probes := (&replay{Statement: &Statement{logged: &binlog.Statement{Session: session}, parsed: parsed}}).zoneProbes()
	theirs, err := offsets(ctx, source, probes)
	if err != nil || len(slices.Compact(slices.Clone(theirs))) <= 1 {
		return false, err
	}
	ours, err := offsets(ctx, target, probes)
	return err == nil && !slices.Equal(theirs, ours), err
}
