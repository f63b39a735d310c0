package route

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/partwise/partwise/binlog"
	"github.com/partwise/partwise/schema"
)

// Partition is a source partition under the number and names that it had at some time.
type Partition struct {
	Table schema.Name
	// Number is binlog.NoPartition where the log gives none.
	Number binlog.PartitionID
	// Name is empty if unknown. Targets lists the target's partitions that take its rows.
	Name, Targets string
}

// Tally counts the committed rows of a partition.
type Tally struct {
	Partition
	Rows atomic.Uint64
	// Conflicts counts those of Rows that met drift on the target and overwrote it.
	Conflicts atomic.Uint64
}

// Tallies holds the counts of a run, across its connections. The zero value is empty.
type Tallies struct {
	mu  sync.Mutex
	all map[Partition]*Tally
}

func (ts *Tallies) of(p Partition) *Tally {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.all == nil {
		ts.all = map[Partition]*Tally{}
	}
	if ts.all[p] == nil {
		ts.all[p] = &Tally{Partition: p}
	}
	return ts.all[p]
}

// Conflicts sums the conflicts of all partitions.
func (ts *Tallies) Conflicts() (n uint64) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, tally := range ts.all {
		n += tally.Conflicts.Load()
	}
	return n
}

// Sorted lists the partitions that have rows, by table and number.
func (ts *Tallies) Sorted() []*Tally {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	var sorted []*Tally
	for _, tally := range ts.all {
		if tally.Rows.Load() > 0 {
			sorted = append(sorted, tally)
		}
	}
	slices.SortFunc(sorted, func(a, b *Tally) int {
		return cmp.Or(a.Table.Compare(b.Table), cmp.Compare(a.Number, b.Number), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Targets, b.Targets))
	})
	return sorted
}
