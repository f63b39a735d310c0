package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/partwise/partwise/applier"
	"github.com/partwise/partwise/internal/command/catchup"
)

type catchupCommand struct {
	Source string `required:"" placeholder:"URL" help:"The server that the replica replicates from, as mysql://user@host:port with its options."`
	Target string `required:"" placeholder:"URL" help:"The native replica, as mysql://user@host:port with its options."`
	Abort  bool   `help:"Hand an unfinished or running catch-up back to native replication, at the nearest transaction boundary."`

	Consistency string `default:"auto" enum:"auto,transaction,partition" help:"transaction shows readers whole transactions, and partition splits them for speed. auto splits them under offline_mode, which it turns on if no application is connected."`
	Workers     count  `placeholder:"N" help:"Connections that write to the target at once (default: from 2 to 32, by what the target can take)."`
	SpoolDir    string `placeholder:"DIR" help:"Where the binlog is kept that is read ahead (default: the user's cache directory)."`
	SpoolSize   size   `placeholder:"SIZE" help:"Most disk space for that binlog (default: ${spool}). A larger transaction is applied by one connection."`
}

func (c *catchupCommand) Run(ctx context.Context, in call) error {
	display := newDisplay(os.Stderr)
	logger := slog.New(slog.NewTextHandler(display, nil))
	rescue, err := catchup.New(catchup.Config{
		Replay: applier.Config{
			Source: c.Source, Target: c.Target, Consistency: applier.Consistency(c.Consistency),
			Workers: int(c.Workers), SpoolDir: c.SpoolDir, SpoolSize: int64(c.SpoolSize), Logger: in.scope(in.job()).Logger(logger),
			Invocation: in.invocation(in.job()),
		},
		Abort: c.Abort,
		Watch: func(replay *applier.Applier) func() { return display.watch(replay, logger) },
	})
	if err != nil {
		return err
	}
	limitMemory(applier.DefaultMemory)
	ctx, done := stopOnSignal(ctx, rescue.Stop)
	defer done()

	started := time.Now()
	result, err := rescue.Run(ctx)
	if err != nil {
		return err
	}
	if !result.HandedBack {
		_, err = fmt.Println("no catch-up is under way, and nothing was changed")
		return err
	}
	if err := printSummary(os.Stdout, result.Rows, applier.Progress{GTIDs: result.Executed}, time.Since(started)); err != nil {
		return err
	}
	_, err = fmt.Println("native replication is running")
	return err
}
