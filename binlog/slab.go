package binlog

import (
	"cmp"
	"io"
)

const (
	// slabSize is the usual size of a slab. A socket gets larger ones, since each costs a system call and a frame of the spool.
	slabSize, socketSlabSize = 32 << 10, 128 << 10
	// growth is how many times larger a buffer may be than the input that has arrived for it.
	growth = 32
)

// slabReader buffers like bufio.Reader but never overwrites what it has handed
// out, so that records need neither a copy nor an allocation of their own.
type slabReader struct {
	source io.Reader
	// size, unless 0, replaces slabSize.
	size   int
	unread []byte // its spare capacity is where the next read lands
}

// peek returns the next n bytes. After an error it may be called again, and
// nothing is lost.
func (s *slabReader) peek(n int) ([]byte, error) {
	for len(s.unread) < n {
		if len(s.unread) == cap(s.unread) {
			// A corrupt length must not claim much more memory than there is input.
			size, least := n, cmp.Or(s.size, slabSize)
			for size > max(least, growth*len(s.unread)) {
				size = (size + growth - 1) / growth
			}
			s.unread = append(make([]byte, 0, max(size, least)), s.unread...)
		}
		got, err := s.source.Read(s.unread[len(s.unread):cap(s.unread)])
		s.unread = s.unread[:len(s.unread)+got]
		if err != nil && len(s.unread) < n {
			return nil, err
		}
	}
	return s.unread[:n:n], nil
}

// skip passes over bytes that peek has returned.
func (s *slabReader) skip(n int) {
	s.unread = s.unread[n:]
	if cap(s.unread) == 0 {
		s.unread = nil // let go of a large event
	}
}

// event reads one whole event. It returns io.EOF only between events.
func (s *slabReader) event() ([]byte, error) {
	event, err := s.peek(headerSize)
	if err == nil {
		if sizeOf(event) < headerSize {
			return nil, malformed("event header")
		}
		event, err = s.peek(sizeOf(event))
	}
	if err == io.EOF && len(s.unread) > 0 { //nolint:errorlint // Read returns io.EOF itself.
		err = io.ErrUnexpectedEOF
	}
	s.skip(len(event))
	return event, err
}
