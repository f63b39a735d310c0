package binlog

import "time"

// Event is one of *Begin, *Rows, *Statement, *Commit and *Idle. Every
// transaction, DDL included, is a Begin, any number of Rows and Statements,
// and a Commit. Records from a Redactor also give *Omitted.
type Event interface{ isEvent() }

func (*Begin) isEvent()     {}
func (*Rows) isEvent()      {}
func (*Statement) isEvent() {}
func (*Commit) isEvent()    {}
func (*Idle) isEvent()      {}
func (*Omitted) isEvent()   {}

// Begin starts a transaction.
type Begin struct {
	GTID     GTID
	Position Position
	Time     time.Time // when it committed on this source; whole seconds from 5.7
	Length   uint64    // its size in the log in bytes, or 0 if unknown
	XA       *XID      // set if it starts with XA START
	// Session is that of its BEGIN or XA START, or nil. It has a time zone only if the first statement used one.
	Session *Session
}

// Commit ends a transaction.
type Commit struct {
	Next    Position // just after the transaction; a Stream can start here
	Outcome Outcome
	XID     XID // set for the three XA outcomes and for a one-phase XA commit
}

// Outcome is how a transaction ended.
type Outcome uint8

// A transaction that is XACommitted or XARolledBack has no rows: it decides
// an earlier one that ended XAPrepared. A one-phase XA commit is Committed.
// One that is RolledBack was logged for its non-transactional changes.
const (
	Committed Outcome = iota
	RolledBack
	XAPrepared
	XACommitted
	XARolledBack
)

// String names the outcome by the SQL that causes it.
func (o Outcome) String() string {
	return nameOf(o, "COMMIT", "ROLLBACK", "XA PREPARE", "XA COMMIT", "XA ROLLBACK")
}

// Idle reports progress between transactions: a heartbeat or a new file.
type Idle struct {
	Next Position // a Stream can start here
}

func nameOf[T ~uint8](value T, names ...string) string {
	if int(value) >= len(names) {
		return "unknown"
	}
	return names[value]
}
