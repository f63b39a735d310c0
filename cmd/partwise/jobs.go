package main

import (
	"context"
	"fmt"

	"github.com/partwise/partwise/internal/cluster"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/job"
	"github.com/partwise/partwise/internal/textfile"
)

// jobFlags name a job.
type jobFlags struct {
	Target string `required:"" placeholder:"URL" help:"The target, as mysql://user@host:port with its options."`
	Job    string `default:"${job}" help:"The job's name. Each table of a target belongs to one job."`
}

func parseServer(flag, url string) (db.Server, error) {
	server, err := db.ParseURL(url)
	switch {
	case err != nil:
		return server, fault.BadUsage(flag, err)
	case flag == "--source":
		return cluster.AsSource(server), nil
	}
	return cluster.AsTarget(server), nil
}

// jobTarget returns the target as a command that writes for the job must reach it.
func (f jobFlags) jobTarget(ctx context.Context) (db.Server, error) {
	target, err := parseServer("--target", f.Target)
	if err != nil {
		return target, err
	}
	return job.Target(ctx, target, f.Job)
}

func (f jobFlags) dial(ctx context.Context) (*db.Conn, error) {
	target, err := f.jobTarget(ctx)
	if err != nil {
		return nil, err
	}
	return target.Dial(ctx)
}

type forgetCommand struct {
	jobFlags
	SpoolDir string `placeholder:"DIR" help:"Where else to look for the job's spool, besides where it last ran."`
}

func (c *forgetCommand) Run(ctx context.Context) error {
	target, err := c.jobTarget(ctx)
	if err != nil {
		return err
	}
	if err := job.Forget(ctx, target, c.Job, textfile.Expand(c.SpoolDir)); err != nil {
		return err
	}
	_, err = fmt.Printf("job %q is forgotten\n", c.Job)
	return err
}
