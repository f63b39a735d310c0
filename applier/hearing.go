package applier

import (
	"sync/atomic"
	"time"
)

// quietSpell is less than a source waits before a heartbeat, and more than lies
// between the records with which it opens a stream.
const quietSpell = 400 * time.Millisecond

// hearing knows up to when the reader has had all that the source committed. An
// empty buffer does not tell: the source may be slow to send, or gone silent.
type hearing struct {
	// upTo is in Unix nanoseconds, or 0 while unknown.
	upTo atomic.Int64
	// last and waited describe the reader's previous wait.
	last   *transaction
	waited time.Time
}

// note is called by the reader before each wait, with the last transaction begun.
func (h *hearing) note(last *transaction, now time.Time) {
	switch {
	case last != h.last:
		h.upTo.Store(min(last.Time.UnixNano(), now.UnixNano()))
	case !h.waited.IsZero() && now.Sub(h.waited) > quietSpell:
		// What ended the previous wait began no transaction: a heartbeat.
		h.upTo.Store(now.UnixNano())
	}
	h.last, h.waited = last, now
}

// time is zero while nothing has been heard.
func (h *hearing) time() time.Time {
	if upTo := h.upTo.Load(); upTo > 0 {
		return time.Unix(0, upTo)
	}
	return time.Time{}
}
