package binlog

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

const (
	packetHeaderSize = 4
	maxPacket        = mysql.MaxPayloadLen
)

var (
	errSilent  = errors.New("the source is silent")
	errGarbled = errors.New("the source sent a malformed packet")
)

// packetReader reads the packets of a running binlog dump straight into slabs. go-mysql's
// reader would copy each event twice and cannot be interrupted and resumed.
type packetReader struct {
	conn     *client.Conn
	socket   deadlineReader
	in       slabReader
	sequence uint8
}

func newPacketReader(conn *client.Conn, timeout time.Duration) *packetReader {
	w := &packetReader{conn: conn, socket: deadlineReader{conn: conn.Conn.Conn, timeout: timeout}, sequence: conn.Sequence}
	w.in = slabReader{source: &w.socket, size: socketSlabSize}
	return w
}

func packetSize(header []byte) int { return int(le.Uint32(header)) & maxPacket }

func (w *packetReader) buffered() bool {
	have := len(w.in.unread) - packetHeaderSize
	return have >= 0 && have >= packetSize(w.in.unread)
}

// event returns the next event. If ctx ends first, nothing is consumed.
func (w *packetReader) event(ctx context.Context) ([]byte, error) {
	w.socket.ctx = ctx
	payload, err := w.payload()
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading from the source: %w", err)
	case len(payload) > headerSize && payload[0] == mysql.OK_HEADER && sizeOf(payload[1:]) == len(payload)-1:
		return payload[1:], nil
	case len(payload) > 3 && payload[0] == mysql.ERR_HEADER:
		return nil, dumpError(payload)
	case len(payload) > 0 && payload[0] == mysql.EOF_HEADER:
		return nil, errors.New("the source ended the stream")
	}
	return nil, errGarbled
}

func (w *packetReader) payload() ([]byte, error) {
	header, err := w.in.peek(packetHeaderSize)
	if err != nil {
		return nil, err
	}
	size := packetSize(header)
	if size == maxPacket {
		// More packets follow, and the event's own header tells how many.
		if header, err = w.in.peek(packetHeaderSize + 1 + headerSize); err != nil {
			return nil, err
		}
		size = max(size, 1+sizeOf(header[packetHeaderSize+1:]))
	}
	packets := size/maxPacket + 1
	raw, err := w.in.peek(size + packets*packetHeaderSize)
	if err != nil {
		return nil, err
	}
	w.in.skip(len(raw))
	payload := raw[packetHeaderSize : packetHeaderSize+size : packetHeaderSize+size]
	for i := range packets {
		packet, want := raw[i*(packetHeaderSize+maxPacket):], min(size-i*maxPacket, maxPacket)
		if packetSize(packet) != want || packet[3] != w.sequence {
			return nil, errGarbled
		}
		w.sequence++
		if i > 0 {
			copy(payload[i*maxPacket:], packet[packetHeaderSize:packetHeaderSize+want])
		}
	}
	return payload, nil
}

func dumpError(payload []byte) error {
	refusal := &mysql.MyError{Code: le.Uint16(payload[1:]), Message: string(payload[3:])}
	if text := refusal.Message; len(text) >= 6 && text[0] == '#' {
		refusal.State, refusal.Message = text[1:6], text[6:]
	}
	switch {
	case refusal.Code != mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG:
		return fmt.Errorf("reading the source's binary log: %w", refusal)
	case strings.Contains(refusal.Message, "same server_uuid/server_id"):
		// The log is fine, and the other reader may be a predecessor on its way out.
		return errors.New("another reader connected to the source with the same server id")
	}
	return fmt.Errorf("%w: %w", ErrPurged, refusal)
}

// deadlineReader reads a socket until ctx ends or nothing has arrived for the timeout.
// It checks both once for each system call, not for each event.
type deadlineReader struct {
	conn    net.Conn
	ctx     context.Context //nolint:containedctx // io.Reader has no other way to pass it.
	timeout time.Duration
	waited  time.Duration // since the last byte, over reads that ctx cut short
}

func (r *deadlineReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	started := time.Now()
	// The minimum lets bytes be read that arrived between two calls.
	if err := r.conn.SetReadDeadline(started.Add(max(r.timeout-r.waited, 10*time.Millisecond))); err != nil {
		return 0, err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(r.ctx, func() {
		_ = r.conn.SetReadDeadline(started) // a failure means that the read has ended anyway
		close(interrupted)
	})
	n, err := r.conn.Read(p)
	if !stop() {
		<-interrupted // or it could cut short the next read
	}
	if n > 0 {
		r.waited = 0
		return n, nil
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, err
	}
	r.waited += time.Since(started)
	if r.waited < r.timeout && r.ctx.Err() != nil {
		return 0, r.ctx.Err()
	}
	return 0, errSilent
}
