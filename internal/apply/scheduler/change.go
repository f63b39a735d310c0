package scheduler

import (
	"iter"
	"maps"

	"github.com/partwise/partwise/internal/state/checkpoint"
)

// Work is a change's content. The scheduler asks for its writeset only when lanes alone leave workers idle.
type Work interface {
	// Keys appends the change's writeset: hashes of the unique key values that it touches. Two changes that share none
	// can be applied in either order. ok is false if the writeset is unknown.
	Keys(keys []uint64) (_ []uint64, ok bool)
	// Ties appends what foreign keys add to the writeset. A change also depends on each earlier one that has a mark
	// among its probes. ok is false if they are unknown.
	Ties(marks, probes []uint64) (_, _ []uint64, ok bool)
}

// Group is a table, or tables that foreign keys tie together. Changes in
// different groups never depend on each other.
type Group uint32

// Numbering identifies one way of dividing a group into lanes. DDL that is not logged can renumber partitions.
type Numbering uint32

// Kind says how far a change may overtake others in its lane.
type Kind uint8

const (
	// Serial changes keep their lane's order.
	Serial Kind = iota
	// Scan changes are Serial, and lock rows in every lane of their group.
	Scan
	// Keyed changes may overtake those with which they share no key.
	Keyed
	// Insert changes are Keyed, and independent of each other whatever their keys: unless another kind of change lies
	// between two inserts, the source held both rows at once.
	Insert
)

func (k Kind) keyed() bool { return k == Keyed || k == Insert }

// Change is rows of one kind, in one lane or moving between two.
type Change[W Work] struct {
	Work W
	// Rows are the numbers of the change's rows in the log.
	Rows checkpoint.Span
	// Only, unless nil, lists which of Rows are the change's, because gathered changes interleave. The changes that
	// have the others must be added before the next call of Next.
	Only checkpoint.Set
	// Table names the target's table in progress records.
	Table string
	// Memory is what holding the change costs, and Weight what writing it costs, both in bytes.
	Memory, Weight int
	// Size counts against Limits.MaxSize.
	Size int
	// Digest is the log's digest at Rows.To.
	Digest uint32
	Group  Group
	// Old and New are the lanes within Group. They differ only for a move.
	Old, New  int32
	Numbering Numbering
	Kind      Kind
	// LocksGaps says that writing the change may lock rows other than its own.
	LocksGaps bool
	// Irreversible says that a rollback does not undo the change. Its Kind must be Serial or Scan.
	Irreversible bool

	// endsTransaction means that a commit may follow this change in Whole mode.
	endsTransaction bool
	// offset is the memory of everything read before this change.
	offset int64
}

func (c *Change[W]) moves() bool { return c.Old != c.New }

// Batch is one target transaction on one connection, or a part of one.
type Batch[W Work] struct {
	Worker int
	// Changes are in an order in which they can be applied. There may be none.
	Changes []Change[W]
	// Ahead is how many of Changes may be written before it is the batch's Turn. A worker that does so must roll back
	// if the turn does not come soon: an earlier batch may be waiting for its locks, which InnoDB cannot see as a
	// deadlock.
	Ahead int
	// Early says that earlier transactions were open when the batch was formed. If it Continues, its worker holds locks
	// before its turn even if none of its own changes are Ahead, and a rollback calls for Scheduler.Rewind.
	Early bool
	// Continues says that the worker's open transaction holds earlier batches,
	// and Open that it stays open for the next: a large transaction in Whole mode.
	Continues, Open bool
	// Progress is what to commit with the changes, unless Open.
	Progress checkpoint.Progress
	// Weight is the sum over Changes.
	Weight int
	// Extent includes the batches that this one continues.
	Extent Extent[W]

	commit
	// in is the batch's transaction in Whole mode.
	in *transaction[W]
	// first is the batch's earliest change in the log.
	first  position[W]
	lanes  []*lane[W]
	groups []*group
	// mixed says that the batch holds anything but Insert changes.
	mixed bool
	// writeset is what the batch added to Scheduler.writesets, or nil while it has not been computed.
	writeset *writeset
}

// Extent sums up the changes of one target transaction.
type Extent[W Work] struct {
	// First and Last are those that were taken first and last. In Whole mode that is the log's order.
	First, Last   W
	Changes, Size int
}

// Tables lists the tables that the batch's target transaction writes, each with
// the number after its last row.
func (b *Batch[W]) Tables() iter.Seq2[string, uint64] { return maps.All(b.tables) }

// position is where a change lies in the log, by row number and by the memory of all that was read before it.
type position[W Work] struct {
	work   W
	seq    uint64
	offset int64
}

func (p position[W]) min(other position[W]) position[W] {
	if other.seq < p.seq {
		return other
	}
	return p
}

func (c *Change[W]) position() position[W] { return position[W]{c.Work, c.Rows.From, c.offset} }

// queue is a first-in, first-out list of changes.
type queue[W Work] struct {
	changes []Change[W]
	weight  int
	// array is the memory that push has given changes, which move through it as they are dropped.
	array []Change[W]
}

func (q *queue[W]) empty() bool      { return len(q.changes) == 0 }
func (q *queue[W]) head() *Change[W] { return &q.changes[0] }

func (q *queue[W]) push(c *Change[W]) {
	if n := len(q.changes); n == cap(q.changes) {
		if len(q.array) <= 2*n {
			// append grows a long slice by a quarter, and would copy each change five times.
			q.array = make([]Change[W], 3*n+1)
		}
		copy(q.array, q.changes)
		clear(q.changes)
		q.changes = q.array[:n]
	}
	q.changes = append(q.changes, *c)
	q.weight += c.Weight
}

// countFor estimates how many changes make up a weight.
func (q *queue[W]) countFor(weight int) int {
	if weight >= q.weight {
		return len(q.changes)
	}
	return len(q.changes)*max(weight, 0)/q.weight + 1
}

// drop removes the first n changes, and lets go of their content at once.
func (q *queue[W]) drop(n int) {
	for i := range n {
		q.weight -= q.changes[i].Weight
	}
	clear(q.changes[:n])
	q.changes = q.changes[n:]
	if q.empty() {
		q.changes, q.array = nil, nil
	}
}
