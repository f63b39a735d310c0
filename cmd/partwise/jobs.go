package main

import (
	"context"
	"fmt"

	"github.com/partwise/partwise/internal/cluster"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/internal/state"
)

// jobFlags name a job.
type jobFlags struct {
	Target string `required:"" placeholder:"URL" help:"The target, as mysql://user:password@host:port."`
	Job    string `default:"${job}" help:"The job's name. Jobs with different names are independent."`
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

func (f jobFlags) dial(ctx context.Context) (*db.Conn, error) {
	target, err := parseServer("--target", f.Target)
	if err != nil {
		return nil, err
	}
	return target.Dial(ctx)
}

type forgetCommand struct{ jobFlags }

func (c *forgetCommand) Run(ctx context.Context) error {
	target, err := parseServer("--target", c.Target)
	if err != nil {
		return err
	}
	if err := state.Forget(ctx, target, c.Job); err != nil {
		return err
	}
	_, err = fmt.Printf("job %q is forgotten\n", c.Job)
	return err
}
