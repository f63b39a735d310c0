package readahead

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/partwise/partwise/internal/apply/sqlwriter"
	"github.com/partwise/partwise/internal/mysql/db"
)

const (
	// maxConnections is how many lookups run at once.
	maxConnections = 16
	// maxPerRequest is how many may share a statement, which costs the target as much as four of them.
	maxPerRequest = 8
	// idleTime ends a connection that has had no request, and refusalPause is how long none is opened after a failure.
	idleTime, refusalPause = 2 * time.Second, 30 * time.Second
)

// session makes each request a transaction of its own with no read view, so that its metadata locks last for a few page
// reads. The limits end one that waits behind DDL, or that DDL has turned into a scan.
const session = "SET autocommit = 1, transaction_isolation = 'READ-UNCOMMITTED', lock_wait_timeout = 1, max_execution_time = 1000," +
	" optimizer_switch = 'use_index_extensions=on' /*!80003 , optimizer_switch = 'use_invisible_indexes=on' */"

// request is lookups that go as one query.
type request struct {
	query    string
	canceled *atomic.Bool
}

// pool runs lookups on connections that exist only while there are some.
type pool struct {
	config   Config
	requests chan request
	// start serves one more connection.
	start func()

	mu sync.Mutex
	// open counts the connections that are served, and limit is how many may be.
	open, limit int
	failedAt    time.Time
	announced   bool
}

func newPool(ctx context.Context, group *errgroup.Group, config Config) *pool {
	p := &pool{config: config, requests: make(chan request, 4*maxPart)}
	p.start = func() {
		group.Go(func() error {
			p.closed(p.serve(ctx))
			return nil
		})
	}
	return p
}

// resize allows half of the connections that nothing else of the job may need, and returns that number.
func (p *pool) resize(ctx context.Context, conn *db.Conn, connected int) int {
	free := db.FreeConnections(ctx, conn, connected)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = min(max(free+p.open-p.config.Reserved, 0)/2, maxConnections)
	if time.Since(p.failedAt) < refusalPause {
		p.limit = 0
	}
	if p.limit > 0 && !p.announced {
		p.announced = true
		p.config.Logger.Info("reading ahead while the target waits for its disk", "connections", p.limit)
	}
	return p.limit
}

// submit queues lookups without waiting. cancel drops those that have not been sent.
func (p *pool) submit(queries []string) (cancel func()) {
	canceled := new(atomic.Bool)
	p.mu.Lock()
	defer p.mu.Unlock()
	for some := range slices.Chunk(queries, min(len(queries)/maxConnections+1, maxPerRequest)) {
		if p.open < p.limit {
			p.open++
			p.start()
		}
		select {
		case p.requests <- request{"SELECT EXISTS (" + strings.Join(some, ") a, EXISTS (") + ") a", canceled}:
		default:
		}
	}
	return func() { canceled.Store(true) }
}

// serve runs requests on one connection until it is idle, fails or is one too many.
func (p *pool) serve(ctx context.Context) error {
	conn, err := p.config.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := errors.Join(sqlwriter.SetUp(ctx, conn), conn.ExecAll(ctx, session)); err != nil {
		return err
	}
	for idle := time.NewTimer(idleTime); !p.overLimit(); idle.Reset(idleTime) {
		select {
		case <-ctx.Done():
			return nil
		case <-idle.C:
			return nil
		case r := <-p.requests:
			// The server's refusal may quote a key, and is of no consequence.
			if err := r.run(ctx, conn); errors.Is(err, db.ErrConnection) {
				return err
			}
		}
	}
	return nil
}

func (p *pool) overLimit() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open > p.limit
}

// closed notes the end of a connection. A failure closes the others too: the target may be short of them.
func (p *pool) closed(failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
	if failure != nil {
		p.limit, p.failedAt = 0, time.Now()
	}
}

func (r request) run(ctx context.Context, conn *db.Conn) error {
	if r.canceled.Load() {
		return nil
	}
	_, err := conn.Run(ctx, r.query)
	return err
}
