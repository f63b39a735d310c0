package leader

import (
	"cmp"
	"log/slog"
	"runtime"
	"time"

	"github.com/partwise/partwise/internal/apply/scheduler"
	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/job/pipeline"
	"github.com/partwise/partwise/internal/job/setup"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/source/stream"
	"github.com/partwise/partwise/internal/table/ownership"
)

const (
	// usualWorkers is the number of workers where nothing speaks for another, and maxWorkers the most that are tried.
	usualWorkers, maxWorkers = 4, 32
	// otherSessions allows for the connections that a job opens on demand besides its workers', for DDL and copying.
	otherSessions = 24
)

// Options is an applier.Config that has been checked and parsed. Fields without a comment are described there.
type Options struct {
	Job string
	// Source is zero if SourceDir is set, and must then not be dialled. SourceURL is what the user gave for a directory.
	Source               db.Server
	SourceDir, SourceURL string
	Target               db.Server
	// Request is what a new job is created from. HasFrom says that --from was given.
	Request      setup.Request
	HasFrom      bool
	SourceSchema string
	Until        stream.Until
	Timeout      time.Duration
	// Settings has those that were given, and zero for each that is to have its stored value.
	Settings               setup.Settings
	NoDelay, NoRecordGTIDs bool

	StayUp, NativeReplica, TwoWay, SourceWins bool
	Homes                                     ownership.Homes

	Workers, MaxRowsPerSecond int
	Memory                    int64
	// Limits, unless zero, replace those that Workers and Memory give. A test makes batches of a few rows with them.
	Limits        scheduler.Limits
	SchemaLease   time.Duration
	NoSchemaLease bool
	StopTimeout   time.Duration
	Logger        *slog.Logger
	Invocation    advice.Invocation

	// salvage, unless nil, is what a session replays in place of the source.
	salvage *Remains
}

// limits gives the queues a quarter of the memory. The rest is for the workers'
// statements, the dictionary and the garbage collector's slack.
func (o *Options) limits() scheduler.Limits {
	return cmp.Or(o.Limits, scheduler.Limits{Workers: cmp.Or(o.Workers, maxWorkers), MinBatch: 128 << 10, MaxBatch: 8 << 20, Window: o.Memory / 4})
}

// leastWorkers is the number that tuning starts from. A small machine often has the target too, whose sessions spin on
// each other's latches once they outnumber the cores.
func (o *Options) leastWorkers() int {
	return cmp.Or(o.Workers, min(max(runtime.NumCPU(), 2), usualWorkers))
}

// live reports whether the source is a server, and neither a directory of files nor lost.
func (o *Options) live() bool { return o.SourceDir == "" && o.salvage == nil }

// endsInThePast reports whether --until ends the run before the source's present, where a copy has to end.
func (o *Options) endsInThePast() bool { return o.Until.IsSet() && !o.Until.IsCaughtUp() }

func (o *Options) consistency() pipeline.Consistency {
	return pipeline.Consistency(o.Settings.Consistency)
}
