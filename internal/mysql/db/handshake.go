package db

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

// dialTimeout covers one member's connection and handshake together, and again the start of its session.
const dialTimeout = 10 * time.Second

var errNotMySQL = errors.New("what listens there does not greet like MySQL: check the port")

func (s Server) handshake(ctx context.Context, to endpoint) (*client.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, to.network, to.address)
	if err != nil {
		return nil, err
	}
	// go-mysql's context covers only the dial, and a server can accept and then say nothing.
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	raw, err := s.logIn(ctx, socket, to)
	if !stop() {
		err = errors.New("the server did not finish its greeting")
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return raw, nil
}

func (s Server) logIn(ctx context.Context, socket net.Conn, to endpoint) (raw *client.Conn, err error) {
	greeting, offersTLS, err := readGreeting(socket)
	if err != nil {
		return nil, err
	}
	config, err := s.security.config(to, offersTLS)
	if err != nil {
		return nil, err
	}
	// go-mysql trusts every packet of a login to be well formed, and a server to have an RSA key.
	defer func() {
		if recover() != nil {
			err = errors.New("the server's answer to the login cannot be read; without TLS, caching_sha2_password needs it to have an RSA key")
		}
	}()
	login := &loginConn{Conn: socket, unread: greeting}
	raw, err = client.ConnectWithDialer(ctx, to.network, to.address, s.user, *s.password, "",
		func(context.Context, string, string) (net.Conn, error) { return login, nil },
		func(c *client.Conn) error {
			c.SetTLSConfig(config)
			c.SetAttributes(map[string]string{"program_name": "partwise"})
			return errors.Join(c.SetCapability(mysql.CLIENT_FOUND_ROWS), c.SetCollation("utf8mb4_general_ci"))
		})
	if err != nil {
		return nil, tlsFailure(err)
	}
	login.done = true
	if secured, ok := raw.Conn.Conn.(*tls.Conn); ok {
		raw.Conn.Conn = fastCloseConn{Conn: secured, socket: socket}
	} else {
		raw.Conn.Conn = socket
	}
	return raw, nil
}

// readGreeting reads the server's first packet. go-mysql has to be told before
// it whether to use TLS, and only the packet says whether the server can.
func readGreeting(socket io.Reader) (packet []byte, offersTLS bool, err error) {
	const (
		headerSize, largest = 4, 1 << 10
		// After the server's version come its NUL, the connection's id, half of the salt and a filler.
		beforeCapabilities = 1 + 4 + 8 + 1
	)
	packet = make([]byte, headerSize+largest)
	if _, err := io.ReadFull(socket, packet[:headerSize]); err != nil {
		return nil, false, fmt.Errorf("read the server's greeting: %w", err)
	}
	size := binary.LittleEndian.Uint32(packet) // the sequence number above it is 0
	if size < 3 || size > largest {
		return nil, false, errNotMySQL
	}
	packet = packet[:headerSize+size]
	body := packet[headerSize:]
	if _, err := io.ReadFull(socket, body); err != nil {
		return nil, false, fmt.Errorf("read the server's greeting: %w", err)
	}
	if body[0] == mysql.ERR_HEADER {
		return nil, false, &mysql.MyError{Code: binary.LittleEndian.Uint16(body[1:]), State: mysql.DEFAULT_MYSQL_STATE, Message: string(body[3:])}
	}
	end := bytes.IndexByte(body, 0)
	if body[0] != mysql.ClassicProtocolVersion || end < 0 || len(body) < end+beforeCapabilities+2 {
		return nil, false, errNotMySQL
	}
	return packet, uint32(binary.LittleEndian.Uint16(body[end+beforeCapabilities:]))&mysql.CLIENT_SSL != 0, nil
}

// loginConn is a socket during the login. It replays the greeting that readGreeting consumed.
type loginConn struct {
	net.Conn
	unread []byte
	done   bool
}

func (o *loginConn) Read(p []byte) (int, error) {
	if len(o.unread) == 0 {
		return o.Conn.Read(p)
	}
	n := copy(p, o.unread)
	o.unread = o.unread[n:]
	return n, nil
}

// Write hides errors during the login, so that the next read reports the cause: a server
// that refuses a client's certificate says why and hangs up while the client is still writing.
func (o *loginConn) Write(p []byte) (int, error) {
	n, err := o.Conn.Write(p)
	if err != nil && !o.done {
		return len(p), nil
	}
	return n, err
}

// fastCloseConn is a TLS connection that closes at once. crypto/tls would first wait
// up to five seconds to send close_notify to a peer that has stopped reading.
type fastCloseConn struct {
	net.Conn
	socket net.Conn
}

func (a fastCloseConn) Close() error { return a.socket.Close() }
