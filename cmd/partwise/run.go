package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"strconv"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/partwise/partwise/applier"
	"github.com/partwise/partwise/schema"
)

var runDefaults = kong.Vars{
	"job":    applier.DefaultJob,
	"memory": humanize.IBytes(applier.DefaultMemory), "spool": humanize.IBytes(applier.DefaultSpoolSize),
	"stop": applier.DefaultStopTimeout.String(), "lease": schema.DefaultLease.String(),
}

type runCommand struct {
	Source string `required:"" placeholder:"URL|file://DIR" help:"The source, as mysql://user@host:port with its options, or a directory of its binlog files."`
	jobFlags
	From     string         `placeholder:"GTIDSET|FILE:POS|DUMP|earliest|now" help:"Where a new job starts; a GTID set is what the target already has, and a DUMP the backup that it was loaded from. A stored checkpoint wins."`
	Snapshot bool           `help:"Start a new job by copying the source's definitions and rows; with a wider filter, copy the added tables."`
	Until    string         `placeholder:"GTIDSET|before:GTID|TIME|caught-up" help:"Exit at this point of the binlog. A TIME needs its zone, as in 2025-11-30T14:05:00Z."`
	Timeout  time.Duration  `placeholder:"DURATION" help:"Exit 1, and say why, if --until is not reached in this time."`
	Delay    *time.Duration `placeholder:"DURATION" help:"Apply each transaction only once it is this old. The job stores it, and 0 turns it off."`

	RecordGTIDs *bool `name:"record-gtids" help:"For a target that is to become a native replica: keep the job out of its binlog, and at the end record the applied GTIDs as executed. The job stores it, and =false turns it off."`

	Workers          count   `placeholder:"N" help:"Connections that write to the target at once (default: from 2 to 32, by what the target can take)."`
	MaxRowsPerSecond count   `placeholder:"N" help:"Limit the rate of writing, for a target that also serves reads."`
	Consistency      *string `placeholder:"MODE" enum:"auto,transaction,partition" help:"transaction shows readers whole transactions, partition splits them for speed, and auto splits them only on a target in offline_mode. The job stores it (default: auto)."`
	Writer           *string `placeholder:"WRITER" enum:"auto,binlog,sql" help:"How rows are sent: auto, binlog or sql. The job stores it (default: auto)."`
	Accounts         *string `placeholder:"MODE" enum:"auto,follow,leave" help:"follow copies and replays users, roles and grants; leave says that the target's are its own; auto follows for a new job of the whole server that has the grants. The job stores it (default: auto)."`

	Include         []string `sep:"none" placeholder:"DB.TABLE" help:"Replay only these tables; * is a wildcard. Repeatable."`
	Exclude         []string `sep:"none" placeholder:"DB.TABLE" help:"Leave these tables out. Repeatable."`
	Rename          []string `sep:"none" placeholder:"FROM=TO" help:"Give a database or table another name on the target. Repeatable."`
	KeepDropped     []string `sep:"none" placeholder:"DB.TABLE" help:"Keep the rows of partitions that the source drops. Repeatable."`
	AssumeNoHistory []string `sep:"none" placeholder:"DB.TABLE" help:"State that the target holds no older history of these tables, where a new job cannot tell. Repeatable."`
	SourceSchema    string   `placeholder:"FILE|target" help:"The source's tables as of --from: a schema dump, or the target's if they were equal."`

	shareFlags

	TwoWay  bool     `help:"Both sites take writes, and an opposing job has this flag too (MySQL 8.4 or later)."`
	Home    []string `sep:"none" placeholder:"DB.TABLE:PATTERN" help:"The partitions that this source may write; a change in another stops the job. Repeatable."`
	OnDrift string   `default:"stop" enum:"stop,source-wins" help:"At a row that is missing, duplicate or changed on the target: stop, or source-wins to overwrite and count it."`

	SchemaLease time.Duration `default:"${lease}" help:"How long the target's tables are cached; 0 is until they are found changed. Rows are safe with any value."`
	Memory      size          `default:"${memory}" help:"Resident memory to stay within."`
	SpoolDir    string        `placeholder:"DIR" help:"Where the binlog is kept that is read ahead. The job stores it (default: the user's cache directory)."`
	SpoolSize   size          `placeholder:"SIZE" help:"Most disk space for that binlog. The job stores it (default: ${spool})."`
	StopTimeout time.Duration `default:"${stop}" help:"How long a signal waits for a whole transaction."`

	httpFlags
}

// shareFlags give a job a share of some tables.
type shareFlags struct {
	Where         []string `sep:"none" lines:"" placeholder:"DB.TABLE:CONDITION" help:"Take only the rows that meet this condition, as in 'shop.orders:id % 4 = 0'. Repeatable."`
	AddColumn     []string `sep:"none" lines:"" placeholder:"DB.TABLE.COLUMN=VALUE" help:"Mark this source's rows with a constant, so that several sources can write one table. Repeatable."`
	ExcludeColumn []string `sep:"none" placeholder:"DB.TABLE.COLUMN" help:"Leave this column out; its values are stored nowhere. Repeatable."`
}

// size is a number of bytes, such as 256MiB.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n == 0 || n > 1<<60 {
		return fmt.Errorf("%q is not a size such as 512MiB", text)
	}
	*s = size(n)
	return nil
}

// count is a number from 1 up; it is 0 only where its flag is not given.
type count int

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 1 {
		return fmt.Errorf("%q is not a number from 1 up", text)
	}
	*c = count(n)
	return nil
}

// decodeDuration names the units, since a DBA is used to bare seconds and to days.
func decodeDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%q is not a duration in s, m or h, such as 90s, 1h30m or 48h", text)
	}
	target.SetInt(int64(d))
	return nil
}

// orZero and givenZero read a flag that the job stores, which is nil if it was omitted.
func orZero[T comparable](flag *T) (value T) {
	if flag != nil {
		value = *flag
	}
	return value
}

func givenZero[T comparable](flag *T) bool {
	var zero T
	return flag != nil && *flag == zero
}

func (c *runCommand) config(in call, logger *slog.Logger) applier.Config {
	return applier.Config{
		Source: c.Source, Target: c.Target, Job: c.Job, From: c.From, Snapshot: c.Snapshot, Until: c.Until, Timeout: c.Timeout,
		RecordGTIDs: orZero(c.RecordGTIDs), NoRecordGTIDs: givenZero(c.RecordGTIDs), Delay: orZero(c.Delay), NoDelay: givenZero(c.Delay),
		StayUp:  c.HTTP != "" && c.Until == "",
		Workers: int(c.Workers), MaxRowsPerSecond: int(c.MaxRowsPerSecond),
		Consistency: applier.Consistency(orZero(c.Consistency)), Writer: applier.Writer(orZero(c.Writer)), Accounts: applier.Accounts(orZero(c.Accounts)),
		Include: c.Include, Exclude: c.Exclude, Rename: c.Rename, KeepDropped: c.KeepDropped,
		Where: c.Where, AddColumn: c.AddColumn, ExcludeColumn: c.ExcludeColumn,
		AssumeNoHistory: c.AssumeNoHistory, SourceSchema: c.SourceSchema,
		TwoWay: c.TwoWay, Home: c.Home, OnDrift: applier.OnDrift(c.OnDrift),
		SchemaLease: c.SchemaLease, NoSchemaLease: c.SchemaLease == 0, Memory: int64(c.Memory),
		SpoolDir: c.SpoolDir, SpoolSize: int64(c.SpoolSize), StopTimeout: max(c.StopTimeout, time.Nanosecond), Logger: logger,
		Invocation: in.invocation(c.jobFlags),
	}
}

func (c *runCommand) Run(ctx context.Context, in call) error {
	display := newDisplay(os.Stderr)
	logger := slog.New(slog.NewTextHandler(display, nil))
	job, err := applier.New(c.config(in, logger))
	if err != nil {
		return err
	}
	stopServing, err := c.serve(ctx, job)
	if err != nil {
		return err
	}
	defer stopServing()
	limitMemory(int64(c.Memory))
	ctx, leave := stopOnSignal(ctx, job.Stop)
	defer leave()

	started := time.Now()
	stopWatching := display.watch(job, logger)
	err = job.Run(ctx)
	stopWatching()
	if summary := job.Summary(); err == nil || len(summary) > 0 {
		err = errors.Join(err, printSummary(os.Stdout, summary, job.Progress(), time.Since(started)))
	}
	return err
}
