// Package differential replays random workloads between real servers, under
// random settings, and compares source and target.
//
//	go test ./internal/differential -first 17 -seeds 1    # one seed again
package differential

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/partwise/partwise/applier"
	"github.com/partwise/partwise/internal/crew"
	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/dbdiff"
	"github.com/partwise/partwise/internal/mysqltest"
	"github.com/partwise/partwise/internal/runtest"
)

var (
	first     = flag.Uint64("first", 1, "the first seed")
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	shrinkFor = flag.Duration("shrink", 3*time.Minute, "how long to shrink the first failure; 0 goes on to the other seeds instead")
)

func TestRandomWorkloadsEndEqual(t *testing.T) {
	r := &rig{
		// Small events, since an event is the least that a batch holds.
		source: mysqltest.Start(t, mysqltest.Flags("--binlog-row-event-max-size=1024")),
		target: mysqltest.Start(t, mysqltest.Flags("--default-time-zone=-03:30")),
		spool:  t.TempDir(),
	}
	for seed := *first; seed < *first+*seeds; seed++ {
		s := generate(seed)
		failure := r.try(t, s)
		switch {
		case failure == nil:
		case *shrinkFor == 0:
			t.Errorf("seed %d: %v", seed, failure)
		default:
			s, failure = r.shrink(t, s, failure)
			t.Fatalf("seed %d: %v\n\n%s", seed, failure, s)
		}
	}
	t.Logf("%d seeds: %d statements, of which the source refused %d; %d rows replayed", *seeds, r.statements, r.refused, r.rows)
	if r.refused > r.statements/2 || r.rows < 100**seeds {
		t.Error("the workloads did too little to prove anything")
	}
}

// A rig is the pair of servers that every seed uses.
type rig struct {
	source, target *mysqltest.Server
	spool          string
	// jobs names the jobs, and the rest counts what they did.
	jobs, statements, refused, rows uint64
}

func (r *rig) shrink(t *testing.T, s scenario, failure error) (scenario, error) {
	deadline := time.Now().Add(*shrinkFor)
	small := shrink(s, func(candidate scenario) bool {
		// A fault in the ordering does not show every time.
		for range 2 {
			if time.Now().After(deadline) {
				break
			}
			if err := r.try(t, candidate); err != nil && !errors.Is(err, errSetup) {
				failure = err
				return true
			}
		}
		return false
	})
	return small, failure
}

var errSetup = errors.New("the scenario cannot be set up")

// try returns how a scenario fails, or nil.
func (r *rig) try(t *testing.T, s scenario) error {
	ctx, cancel := context.WithTimeout(t.Context(), runtest.Patience)
	defer cancel()
	r.jobs++
	if err := r.source.Reset(ctx); err != nil {
		t.Fatal(err)
	}
	r.target.Exec(t, "DROP DATABASE IF EXISTS d", r.target.ResetBinlogStatement())
	if err := r.load(ctx, s); err != nil {
		return err
	}
	uuid, last, _ := strings.Cut(r.source.GTIDExecuted(t), ":1-")
	transactions, _ := strconv.Atoi(last)
	for i, settings := range s.runs {
		until := "caught-up"
		if i+1 < len(s.runs) && transactions > len(s.runs) {
			until = fmt.Sprintf("%s:1-%d", uuid, transactions*(i+1)/len(s.runs))
		}
		if err := r.replay(ctx, settings, "earliest", until); err != nil {
			return err
		}
	}
	differences, err := dbdiff.Compare(ctx, r.source, r.target, s.scope, "d")
	if len(differences) > 0 {
		return errors.New(strings.Join(differences, "\n"))
	}
	return err
}

// load sets both servers up and runs the workload on the source.
func (r *rig) load(ctx context.Context, s scenario) error {
	source, err := setUp(ctx, r.source, s.sourceSetup())
	if err != nil {
		return err
	}
	defer source.Close()
	if !s.fromEarliest {
		target, err := setUp(ctx, r.target, s.targetSetup())
		if err != nil {
			return err
		}
		defer target.Close()
		if err := r.replay(ctx, s.runs[0], "now", "caught-up"); err != nil {
			return err
		}
	}
	for _, statement := range s.workload() {
		r.statements++
		if _, err := source.Exec(ctx, statement); err != nil && (db.Code(err) == 0 || db.Code(err) == mysql.ER_PARSE_ERROR) {
			return fmt.Errorf("%w: %s: %w\nthe source's log:\n%s", errSetup, statement, err, r.source.ErrorLog())
		} else if err != nil {
			r.refused++
		}
	}
	return nil
}

func setUp(ctx context.Context, server *mysqltest.Server, statements []string) (*db.Conn, error) {
	conn, err := server.Dial(ctx)
	if err != nil {
		return nil, err
	}
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return nil, errors.Join(fmt.Errorf("%w: %s: %w", errSetup, statement, err), conn.Close())
		}
	}
	return conn, nil
}

func (r *rig) replay(ctx context.Context, settings run, from, until string) error {
	var log bytes.Buffer
	a, err := applier.New(applier.Config{
		Source: r.source.URL(), Target: r.target.URL(), Job: fmt.Sprint("job", r.jobs), From: from, Until: until, SpoolDir: r.spool,
		Writer: settings.writer, Consistency: settings.consistency, Workers: settings.limits.Workers,
		Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return err
	}
	err = errors.Join(a.Run(crew.WithLimits(ctx, settings.limits)), ctx.Err())
	r.rows += a.Progress().Rows
	if err == nil && strings.Contains(log.String(), "the target refused a row") {
		// The serial second try mends what was written out of order, and so would hide it.
		err = errors.New("a row was refused at its first try")
	}
	if err != nil {
		return fmt.Errorf("%w\n%s", err, &log)
	}
	return nil
}
