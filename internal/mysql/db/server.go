// Package db connects to MySQL servers and quotes what is sent to them.
package db

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

// Server is where a MySQL server, or each member of a cluster, listens and the
// account to use there.
type Server struct {
	endpoints []endpoint
	user      string
	// password is behind a pointer so that fmt cannot print it with a struct that holds a Server.
	password *string
	// passwordHint is appended to the error for a refused login.
	passwordHint string
	security     *security
	url          string
	// given is the URL with its password, behind a pointer for the same reason.
	given *string
	// session is run on every new connection.
	session []string
	// checks must all pass for a member to be used.
	checks []func(context.Context, *Conn) error
	// preference is nil unless Prefer has set it.
	preference Preference
	// lastGood indexes endpoints. Copies share it, so that one failover serves them all.
	lastGood *atomic.Int32
	// rationing is nil unless Rationed has set it.
	rationing *Rationing
}

// An endpoint is where one member listens.
type endpoint struct {
	network, address string
	// host is the name that its certificate should bear.
	host string
}

// WithSession returns the server with a statement that every connection from Dial runs first.
func (s Server) WithSession(statement string) Server {
	s.session = append(slices.Clip(s.session), statement)
	return s
}

// Members returns a server for each address, in the URL's order. They keep the
// session statements, but not the checks given to Choose.
func (s Server) Members() []Server {
	members := make([]Server, len(s.endpoints))
	for i, to := range s.endpoints {
		members[i] = s
		members[i].endpoints, members[i].checks, members[i].lastGood = []endpoint{to}, nil, new(atomic.Int32)
	}
	return members
}

// Choose returns the server with one more check of its members. Dial and DialRaw
// try the members in turn, the last good one first, until one passes all checks,
// and otherwise return the members' errors joined.
func (s Server) Choose(check func(context.Context, *Conn) error) Server {
	s.checks, s.lastGood = append(slices.Clip(s.checks), check), new(atomic.Int32)
	return s
}

// A Preference reports whether the member with a server_uuid is wanted.
type Preference func(uuid string) bool

// Prefer returns the server with a preference for certain members of its group. The
// checks given to Choose find it in Conn.Preference; see grouprepl.AsSource.
func (s Server) Prefer(preference Preference) Server {
	s.preference = preference
	return s
}

// Preference is that of the Server which the connection was dialled from, or nil.
func (c *Conn) Preference() Preference { return c.preference }

// String names the server without its password.
func (s Server) String() string {
	addresses := make([]string, len(s.endpoints))
	for i, to := range s.endpoints {
		addresses[i] = to.address
	}
	return s.user + "@" + strings.Join(addresses, ",")
}

// URL returns the URL that ParseURL was given, with its options but without its password.
func (s Server) URL() string { return s.url }

// GoString keeps the password out of %#v.
func (s Server) GoString() string { return s.String() }

// Dial opens a connection to the first member that passes every check, starting with the last one that did.
func (s Server) Dial(ctx context.Context) (*Conn, error) {
	if s.rationing != nil {
		return s.rationing.dial(ctx, s.Rationed(nil).Dial)
	}
	if len(s.endpoints) == 0 {
		return nil, errors.New("no server is named")
	}
	first := int(s.lastGood.Load())
	failures := make([]error, len(s.endpoints))
	for turn, left := 0, len(s.endpoints); left > 0; turn++ {
		i := (first + turn) % len(s.endpoints)
		if failures[i] != nil {
			continue
		}
		conn, err := s.dialMember(ctx, s.endpoints[i])
		if err == nil {
			s.lastGood.Store(int32(i))
			return conn, nil
		}
		// A member that never answers must not use up the time of every later call too.
		s.lastGood.CompareAndSwap(int32(i), int32((i+1)%len(s.endpoints)))
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if !errors.Is(err, ErrOtherMember) {
			failures[i], left = err, left-1
		}
	}
	if len(failures) == 1 {
		return nil, failures[0]
	}
	return nil, errors.Join(failures...)
}

// DialRaw opens a go-mysql connection that speaks utf8mb4 and counts matched
// rather than changed rows. It runs none of WithSession's statements, and is not pinged.
func (s Server) DialRaw(ctx context.Context) (*client.Conn, error) {
	s.session = nil
	conn, err := s.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return conn.Detach(ctx)
}

func (s Server) dialMember(ctx context.Context, to endpoint) (*Conn, error) {
	raw, err := s.handshake(ctx, to)
	if err != nil {
		hint := ""
		if Code(err) == mysql.ER_ACCESS_DENIED_ERROR {
			hint = s.passwordHint
		}
		return nil, fmt.Errorf("connect to %s@%s: %w%s", s.user, to.address, wrapTransportError(err), hint)
	}
	conn := &Conn{raw: raw, preference: s.preference}
	if err := s.initSession(ctx, conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	conn.keepAlive()
	return conn, nil
}

// initSession runs the session's statements, and then the checks given to Choose.
// It has a time limit, since nothing else watches the session yet, and the server's own begin with firstStatement.
func (s Server) initSession(ctx context.Context, conn *Conn) error {
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, fmt.Errorf("%w: the server is silent after the login", ErrConnection))
	defer cancel()
	if err := conn.ExecAll(ctx, append([]string{firstStatement}, s.session...)...); err != nil {
		return err
	}
	for _, check := range s.checks {
		if err := check(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}
