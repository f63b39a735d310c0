package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/partwise/partwise/internal/testkit/mysqld"
)

const (
	unfilteredName = "partwise, unfiltered"
	oneJobName     = "one job"
	// shareWorkers is the --workers of each job in a split.
	shareWorkers = "4"
	shards       = 4
)

// A share is one job's part of the table t.
type share struct {
	name string
	// where is the condition of its rows, or empty. flags are its other flags.
	where, flags string
	// alter gives the target's table its columns.
	alter string
	// onSource and onTarget list the columns to compare, if they are not the table's own.
	onSource, onTarget string
	// goal is the speed-up over the unfiltered job that it must reach, and maxCPU the part of that job's CPU time that
	// it must stay within. Either may be 0.
	goal, maxCPU float64
}

const orderNames = "id, account, amount, note, created"

// shareWorkloads compare jobs that have a share of a load with one that has all of it. n scales a size.
func shareWorkloads(n func(int) int) []workload {
	load, coldRows := n(800_000), n(120_000)
	loaded := func(name, title, layout, quarter string) workload {
		return workload{
			name: name + "-shares", title: "shares of 800,000 rows in one transaction, " + title + " × 8", baseline: unfilteredName,
			setup: []string{orders(layout)}, backlog: []string{insertOrders(load)},
			entrants: func(r *rig) []*contender { return r.shareContenders(quarter) },
		}
	}
	scattered := func(name, reads string, d disk, goal float64) workload {
		return workload{
			name: name, title: "12,000 scattered updates split over four targets, each reading " + reads, baseline: oneJobName, disk: d,
			setup:    wideOrders("PRIMARY KEY (id)", byHash(8), coldRows),
			backlog:  transactions(n(12_000), "UPDATE t SET amount = amount + 1 WHERE id = "+pick("a", coldRows)+";"),
			entrants: func(r *rig) []*contender { return r.splitContenders(goal) },
		}
	}
	return []workload{
		loaded("range-load", "RANGE", byRange(load), fmt.Sprintf("id <= %d", 2*max(1, load/8))),
		loaded("hash-load", "HASH", byHash(8), "id % 4 = 0"),
		scattered("split", "one page in 2 ms", serialDisk(2*time.Millisecond), 3),
		scattered("split-faster-disk", "one page in 1 ms", serialDisk(time.Millisecond), 3),
		// With read-ahead these targets hardly wait, so the machine's cores are the limit.
		scattered("split-parallel-reads", "any number of pages in 1 ms", smallPoolDisk, 0),
	}
}

// shareContenders run after the unfiltered job, whose CPU time they are measured against. quarter is the condition for
// two of the eight partitions.
func (r *rig) shareContenders(quarter string) (contenders []*contender) {
	var unfilteredCPU float64
	for _, s := range []share{
		{name: unfilteredName},
		{name: "a quarter of the partitions", where: quarter, maxCPU: 0.5},
		// It keeps nearly all rows, so that the rate is not bought by leaving them out.
		{name: "a condition on each row", where: "account % 100 <> 0 AND note <> 'void'", goal: 0.7},
		{
			name: "an excluded column", flags: "--exclude-column bench.t.note", alter: "DROP note",
			onSource: "id, account, amount, created", onTarget: "id, account, amount, created", goal: 0.7,
		},
		{
			name: "an added column", flags: "--add-column bench.t.shard=7", alter: "ADD shard BIGINT NOT NULL, DROP PRIMARY KEY, ADD PRIMARY KEY (shard, id)",
			onSource: orderNames + ", 7", onTarget: orderNames + ", shard", goal: 0.7,
		},
	} {
		catchUp := func(ctx context.Context) (sample, error) {
			args, err := r.prepareShare(ctx, r.target, s, "--writer", "binlog")
			if err != nil {
				return sample{}, err
			}
			figures, err := r.timePartwise(ctx, args...)
			if s.name == unfilteredName {
				unfilteredCPU = figures.CPUSeconds
			}
			if s.maxCPU > 0 && unfilteredCPU > 0 {
				figures.Costs = append(figures.Costs, cost{Name: "CPU of " + s.name, Unit: "× unfiltered", Value: figures.CPUSeconds / unfilteredCPU, Limit: s.maxCPU})
			}
			return figures, err
		}
		check := func(ctx context.Context) error { return r.requireShare(ctx, r.target, s) }
		contenders = append(contenders, &contender{entry: entry{Name: s.name, Goal: s.goal}, catchUp: catchUp, check: check})
	}
	return contenders
}

// prepareShare creates a share's job on a rewound target, and returns the arguments that catch it up.
func (r *rig) prepareShare(ctx context.Context, target *mysqld.Server, s share, flags ...string) ([]string, error) {
	if s.alter != "" {
		if err := execute(ctx, target, "ALTER TABLE bench.t "+s.alter); err != nil {
			return nil, err
		}
	}
	args := slices.Concat([]string{"run", "--source", r.source.URL() + plain, "--target", target.URL() + plain}, strings.Fields(r.Flags+" "+s.flags), flags)
	if s.where != "" {
		args = append(args, "--where", "bench.t:"+s.where)
	}
	start := r.backlog.upTo(r.backlog.start)
	_, err := r.timePartwise(ctx, slices.Concat(args, []string{"--from", start, "--until", start})...)
	return append(args, "--until", "caught-up"), err
}

// requireShare compares all of a target's rows with those that the source's own WHERE selects.
func (r *rig) requireShare(ctx context.Context, target *mysqld.Server, s share) error {
	digest := func(server *mysqld.Server, columns, where string) (string, error) {
		conn, err := server.Dial(ctx)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return conn.QueryValue(ctx, "SELECT CONCAT(COUNT(*), ' rows with checksum ', IFNULL(SUM(CRC32(CONCAT_WS('|', "+cmp.Or(columns, orderNames)+"))), 0))"+
			" FROM bench.t WHERE "+cmp.Or(where, "TRUE"))
	}
	want, sourceErr := digest(r.source, s.onSource, s.where)
	got, err := digest(target, s.onTarget, "")
	err = errors.Join(sourceErr, err)
	if err == nil && got != want {
		err = fmt.Errorf("the target has %s, and the source's share %s", got, want)
	}
	return err
}

// splitContenders are one job into the target, and a job for each quarter of the rows into a target of its own.
func (r *rig) splitContenders(goal float64) []*contender {
	one := func(ctx context.Context) (sample, error) {
		args, err := r.prepareShare(ctx, r.target, share{}, "--workers", shareWorkers)
		if err != nil {
			return sample{}, err
		}
		return r.timePartwise(ctx, args...)
	}
	return []*contender{
		{entry: entry{Name: oneJobName}, catchUp: one},
		// split has compared the rows before it closes the other targets.
		{entry: entry{Name: "four shares", Goal: goal}, catchUp: r.split, check: func(context.Context) error { return nil }},
	}
}

// split times four jobs from their start until the last has exited. The target's CPU time is that of the first target.
func (r *rig) split(ctx context.Context) (_ sample, err error) {
	installation, err := mysqld.Find(ctx, r.MySQL)
	if err != nil {
		return sample{}, err
	}
	targets := []*mysqld.Server{r.target}
	defer func() {
		for _, target := range targets[1:] {
			err = errors.Join(err, target.Close())
		}
	}()
	for len(targets) < shards {
		target, err := installation.Start(ctx, mysqld.Config{Durable: true, Flags: serverFlags})
		if err != nil {
			return sample{}, err
		}
		targets = append(targets, target)
	}
	var shares []share
	var jobs [][]string
	for i, target := range targets {
		s := share{where: fmt.Sprintf("id %% %d = %d", shards, i)}
		if err := r.loadShare(ctx, target, i); err != nil {
			return sample{}, err
		}
		args, err := r.prepareShare(ctx, target, s, "--workers", shareWorkers)
		if err != nil {
			return sample{}, err
		}
		shares, jobs = append(shares, s), append(jobs, args)
	}
	figures, err := r.timeTogether(ctx, jobs)
	for i, target := range targets {
		if err == nil {
			err = r.requireShare(ctx, target, shares[i])
		}
	}
	return figures, err
}

// loadShare gives a target the starting rows of one shard, and a slow disk with nothing of them in memory.
func (r *rig) loadShare(ctx context.Context, target *mysqld.Server, shard int) error {
	var others []string
	for partition := range 2 * shards {
		if partition%shards != shard {
			others = append(others, fmt.Sprint("p", partition))
		}
	}
	statements := []string{"ALTER TABLE bench.t TRUNCATE PARTITION " + strings.Join(others, ", ")}
	if target != r.target {
		statements = slices.Concat([]string{"SET sql_log_bin = 0"}, r.backlog.setupStatements(), statements)
	}
	if err := execute(ctx, target, statements...); err != nil {
		return err
	}
	return r.restartOn(ctx, target, r.disk)
}

// timeTogether runs several processes of partwise at once.
func (r *rig) timeTogether(ctx context.Context, jobs [][]string) (sample, error) {
	each := make([]sample, len(jobs))
	all, err := r.timed(func() error {
		var group errgroup.Group
		for i, args := range jobs {
			group.Go(func() (err error) {
				each[i], err = r.timePartwise(ctx, args...)
				return err
			})
		}
		return group.Wait()
	})
	for _, s := range each {
		all.CPUSeconds, all.PeakMiB = all.CPUSeconds+s.CPUSeconds, max(all.PeakMiB, s.PeakMiB)
	}
	return all, err
}
