package jobstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/partwise/partwise/internal/base/retry"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/grouprepl"
)

var (
	// ErrFenced says that another instance has taken the job over.
	ErrFenced = errors.New("another instance has taken over the job")
	// ErrLeft says that Config.OnStandby ended the wait for the lease.
	ErrLeft = errors.New("left the job to its leader")
)

// pollEvery is how often a standby looks at the lease.
const pollEvery = 250 * time.Millisecond

// leaseTimes are the intervals that govern a lease.
type leaseTimes struct {
	lease        time.Duration // how long a renewal lasts
	renew        time.Duration // between renewals, and between the watchdog's looks
	replyTimeout time.Duration // before a reply is overdue
}

var defaultLeaseTimes = leaseTimes{lease: 6 * time.Second, renew: time.Second, replyTimeout: 4 * time.Second}

// Config says which job to lead.
type Config struct {
	Target db.Server
	Job    string
	// Instance is unique to this process, which may then take over from itself at once.
	Instance string
	// Logger may be nil.
	Logger *slog.Logger
	// OnStandby, if set, is called a few times a second while another instance
	// leads. Status.Started is false until that one has created the job.
	OnStandby func(Status) (leave bool)

	times leaseTimes // zero: defaultLeaseTimes
}

// Store is one leader session: a job's state from taking its lease to giving it up. Its methods
// may be called from several goroutines at once, except that Load and Create come before any other write.
type Store struct {
	config Config
	times  leaseTimes
	hash   string
	job    string // the job's name as a literal
	lock   string // the name of the leader's user lock, unique to this leader session, as a literal
	ours   string // matches the lease's row while this leader session lasts
	fence  uint64
	member grouprepl.Member // the server that the lease was taken on
	// afterCrash says that the last leader did not give the lease up.
	afterCrash bool

	leaseConn *session
	closing   chan struct{}           // asks the keeper to give up the lease
	abort     context.CancelCauseFunc // ends the keeper now
	kept      context.Context         // ends with the keeper's error
	keepers   sync.WaitGroup

	idle     chan *db.Conn
	dialled  atomic.Uint64
	version  atomic.Uint64 // of the last progress row sent
	loaded   atomic.Bool   // the progress rows carry this leader session's fence
	advanced atomic.Bool   // progress was saved in this leader session
	// lastHistory is the number of the last entry that this leader session has written, or 0.
	lastHistory atomic.Uint64
	gtidBase    gtidBase
	upstream    atomic.Pointer[[]string]

	mu         sync.Mutex
	closed     bool
	restarting bool
	sessions   map[int]*session // by lock number
	health     Health
	stopped    string

	xa xaLedger
	// xaWriting orders the writes that the ledger asks for, and the sweeps that follow them.
	xaWriting sync.Mutex

	// deferred is what Defer has left for the next commit, or nil. deferredMu is held while it is changed or
	// written, and guards deferredErr, the failure of a commit that may have stored it.
	deferred    atomic.Pointer[Tx]
	deferredMu  sync.Mutex
	deferredErr error
}

// Lead waits until this instance leads the job and no session of an earlier
// leader is left. From then on the lease is renewed until Close.
func Lead(ctx context.Context, config Config) (*Store, error) {
	if err := CheckJobName(config.Job); err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.Instance = cmp.Or(config.Instance, rand.Text())
	s := &Store{
		config: config, times: cmp.Or(config.times, defaultLeaseTimes),
		hash: jobHash(config.Job), job: text(config.Job), lock: "'partwise:leader:" + rand.Text() + "'",
		closing: make(chan struct{}), idle: make(chan *db.Conn, 2), sessions: map[int]*session{},
	}
	s.ours = "job = " + s.job + " AND lock_name = " + s.lock
	if err := s.begin(ctx); err != nil {
		return nil, explain(err)
	}
	if err := s.endOldSessions(ctx); err != nil {
		s.Close()
		return nil, explain(err)
	}
	return s, nil
}

// begin takes the lease and starts to keep it.
func (s *Store) begin(ctx context.Context) (err error) {
	// The target reaps this session soon if its peer vanishes. A renewal that
	// waits for a lock fails, and is sent again.
	if s.leaseConn, err = open(ctx, s.config.Target, ", wait_timeout = 120, lock_wait_timeout = 8, innodb_lock_wait_timeout = 8"); err != nil {
		return err
	}
	// Instances that start together can deadlock in creating the same tables.
	for again := true; again; again = db.Code(err) == mysql.ER_LOCK_DEADLOCK {
		err = s.awaitLease(ctx)
	}
	var watcher *session
	if err == nil {
		watcher, err = open(ctx, s.config.Target, "")
	}
	if err != nil {
		_ = s.leaseConn.Close()
		return err
	}
	s.kept, s.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	s.keepers.Go(func() { s.abort(explain(s.renewals(s.kept))) })
	s.keepers.Go(func() { s.abort(explain((&watchdog{store: s, conn: watcher}).run(s.kept))) })
	return nil
}

func (s *Store) awaitLease(ctx context.Context) error {
	if err := s.reachPrimary(ctx); err != nil {
		return err
	}
	if err := ensureSchema(ctx, s.leaseConn.Conn); err != nil {
		return err
	}
	for said := uint64(0); ; {
		var held *lease
		var status Status
		err := withTimeout(ctx, queryTimeout, func(ctx context.Context) (err error) {
			held, err = s.tryLease(ctx)
			if held != nil && s.config.OnStandby != nil {
				status, err = snapshotStatus(ctx, s.leaseConn.Conn, s.config.Job, readJob)
			}
			return err
		})
		if err != nil {
			return err
		}
		if held == nil {
			// The primary may have moved away and back while this instance stood by.
			return s.reachPrimary(ctx)
		}
		if err := s.stillPrimary(ctx, s.leaseConn.Conn); err != nil {
			return err
		}
		if s.config.OnStandby != nil && s.config.OnStandby(status) {
			return ErrLeft
		}
		if held.fence != said {
			said = held.fence
			s.config.Logger.Info("standing by: another instance leads the job", "job", s.config.Job, "host", held.leader.Host, "pid", held.leader.PID)
		}
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

// tryLease takes the lease, or returns it if another instance holds it.
func (s *Store) tryLease(ctx context.Context) (*lease, error) {
	conn := s.leaseConn.Conn
	for {
		last, err := readLease(ctx, conn, s.job)
		switch {
		case err != nil:
			return nil, err
		case !last.exists:
			_, err = conn.Exec(ctx, "INSERT IGNORE INTO _partwise.lease (job) VALUES ("+s.job+")")
		case last.live && last.instance != s.config.Instance:
			return &last, nil
		default:
			var won bool
			won, err = s.claim(ctx, last)
			if won {
				return nil, nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

// claim replaces the lease that was read, unless it has changed hands or,
// having expired, was renewed after all.
func (s *Store) claim(ctx context.Context, last lease) (won bool, err error) {
	conn := s.leaseConn.Conn
	if _, err := conn.Exec(ctx, "DO GET_LOCK("+s.lock+", 0)"); err != nil {
		return false, err
	}
	host, _ := os.Hostname() // for display only
	n, err := conn.Exec(ctx, fmt.Sprintf("UPDATE _partwise.lease SET fence = fence + 1, lock_name = %s, instance = %s, host = %s, pid = %d,"+
		" %s, caught_up = FALSE, waiting_for = NULL WHERE job = %s AND fence = %d AND expires_at <=> %s",
		s.lock, text(s.config.Instance), messageText(host, 250), os.Getpid(), s.extension(), s.job, last.fence, datetime(last.expires)))
	s.fence, s.afterCrash = last.fence+1, !last.released
	return n == 1, err
}

// AfterCrash reports that the last leader was killed or cut off, and did not give the lease up.
func (s *Store) AfterCrash() bool { return s.afterCrash }

// Keep returns nil when ctx ends, and earlier if the lease can no longer be
// kept: with ErrFenced, or with an error that wraps db.ErrConnection if the
// target is gone or silent.
func (s *Store) Keep(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.kept.Done():
	}
	if err := context.Cause(s.kept); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Close closes the job's sessions and gives up the lease. It does not wait
// long for the target: a lease whose connection has closed is free too.
func (s *Store) Close() {
	s.mu.Lock()
	if !s.closed {
		s.closed = true
		close(s.closing)
	}
	for _, session := range s.sessions {
		_ = session.Close()
	}
	s.mu.Unlock()
	defer time.AfterFunc(2*time.Second, func() { s.abort(nil) }).Stop()
	s.keepers.Wait()
}

// ScratchPrefix starts the name of every table that the job makes for itself
// in Schema. It is 21 characters of [a-z0-9_]. Forget drops such tables.
func (s *Store) ScratchPrefix() string { return "tmp_" + s.hash[:16] + "_" }

// Member is the target's place in its group when the leader session began.
func (s *Store) Member() grouprepl.Member { return s.member }

// reachPrimary makes sure, on a group, that the lease's session is on the
// primary and sees every commit of earlier primaries.
//
// User locks stay behind in a failover, so the sessions of an earlier primary
// cannot be ended. They need not be: the group ordered each of their commits
// before the election, or never will. But a new primary can take writes before
// it has applied them all, and progress read then would be too old.
func (s *Store) reachPrimary(ctx context.Context) (err error) {
	s.member, err = grouprepl.Inspect(ctx, s.leaseConn.Conn)
	err = cmp.Or(err, s.member.CheckWritable())
	if err != nil || s.member.Group == "" {
		return err
	}
	return grouprepl.Sync(ctx, s.leaseConn.Conn)
}

// stillPrimary fails once the member has lost its role or its majority. Nothing
// else would tell: there, a commit waits for ever and an idle job only fails to renew.
func (s *Store) stillPrimary(ctx context.Context, conn *db.Conn) error {
	if s.member.Group == "" {
		return nil
	}
	now, err := grouprepl.Inspect(ctx, conn)
	return cmp.Or(err, now.CheckWritable())
}
