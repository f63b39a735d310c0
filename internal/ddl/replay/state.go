package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/partwise/partwise/internal/base/advice"
	"github.com/partwise/partwise/internal/ddl/bootstrap"
	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/mysql/errclass"
	"github.com/partwise/partwise/internal/state/jobstore"
	"github.com/partwise/partwise/partition"
	"github.com/partwise/partwise/schema"
)

// A dictionary entry is stored under its schema.ObjectType. These kinds are stored beside them.
const (
	keptKind       = jobstore.KindKept
	misplacedKind  = "misplaced"
	deferredPrefix = "later "
)

// sourceState is what the job knows of the source's objects, by their names on the source. Most of it is stored as
// the job's objects on the target.
type sourceState struct {
	dictionary *schema.Dictionary
	// kept holds the ranges in which the target keeps rows that the source has dropped.
	kept map[schema.Name]partition.Kept
	// deferred holds the definitions that will be valid further on in the log.
	deferred  map[schema.Object]deferredEntry
	misplaced map[schema.Name]misplaced
	// unconfirmed holds the statements that the opposing job has yet to confirm.
	unconfirmed map[jobstore.Key]unconfirmed
	// opposing is what this run knows of the opposing job's statements.
	opposing opposing
	// readers holds what has been worked out for tables' row events since the last edit.
	readers map[schema.Name]*rowReader
}

// deferredEntry is an object as the live source had it. It is valid once transaction After has been replayed.
type deferredEntry struct {
	After bootstrap.Transaction
	Entry schema.Entry
	// Server is the server_uuid of the log that After's position refers to.
	Server string
	// Unlogged means that the logged DDL does not lead to this layout.
	Unlogged bool `json:",omitempty"`
	// Early means that After does not change the table, so the entry is valid during it too.
	Early bool `json:",omitempty"`
	// Supplied means that --source-schema has since given the layout until then.
	Supplied bool `json:"Vouched,omitempty"`
}

func keyOf(prefix string, o schema.Object) jobstore.Key {
	return tableKey(prefix+string(o.Type), o.Name)
}

func tableKey(kind string, name schema.Name) jobstore.Key {
	return jobstore.Key{Kind: kind, DB: name.DB, Name: name.Table}
}

// stored encodes a value of the job's state.
func stored[T any](key jobstore.Key, value T) jobstore.Object {
	return jobstore.Object{Kind: key.Kind, DB: key.DB, Name: key.Name, Entry: encode(value)}
}

func encode[T any](value T) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // the job's state holds nothing that JSON cannot
	}
	return encoded
}

// store puts a value, or removes its key.
func store[T any](tx *jobstore.Tx, key jobstore.Key, value T, remove bool) {
	if remove {
		tx.DeleteObject(key)
	} else {
		tx.PutObject(stored(key, value))
	}
}

// InitialObjects returns a new job's stored objects, for jobstore.Store.Create. start is from the log of the
// server with that server_uuid. kept holds the ranges that the target keeps from the start, by the tables' names
// on the source.
func InitialObjects(start *bootstrap.Result, server string, kept map[schema.Name]partition.Kept) iter.Seq[jobstore.Object] {
	var objects []jobstore.Object
	for _, e := range start.Dictionary.Entries() {
		objects = append(objects, stored(keyOf("", e.Object()), e))
	}
	for _, l := range start.Deferred {
		if !l.Entry.IsZero() {
			objects = append(objects, stored(keyOf(deferredPrefix, l.Entry.Object()), deferredEntry{After: l.After, Entry: l.Entry, Server: server}))
		}
	}
	for name, ranges := range kept {
		objects = append(objects, stored(tableKey(keptKind, name), ranges))
	}
	return slices.Values(objects)
}

// ReadDictionary reads a job's dictionary and kept ranges from the target, without leading the job.
func ReadDictionary(ctx context.Context, conn *db.Conn, job string) (*schema.Dictionary, map[schema.Name]partition.Kept, error) {
	objects, err := jobstore.ReadObjects(ctx, conn, job)
	if err != nil {
		return nil, nil, err
	}
	m, err := loadState(objects)
	if err != nil {
		return nil, nil, err
	}
	return m.dictionary, m.kept, nil
}

func loadState(objects []jobstore.Object) (*sourceState, error) {
	m := &sourceState{dictionary: schema.NewDictionary(), kept: map[schema.Name]partition.Kept{}, deferred: map[schema.Object]deferredEntry{},
		misplaced: map[schema.Name]misplaced{}, unconfirmed: map[jobstore.Key]unconfirmed{}, readers: map[schema.Name]*rowReader{}}
	for _, o := range objects {
		if err := m.load(o); err != nil {
			return nil, damaged(fmt.Sprintf("%s %s", o.Kind, schema.Name{DB: o.DB, Table: o.Name}), err)
		}
	}
	return m, nil
}

func damaged(what string, err error) error {
	return &errclass.Error{Class: errclass.NeedsPerson, Cause: "the job's record of " + what + " is damaged", Err: err,
		Advice: advice.StartOver()}
}

func (m *sourceState) load(o jobstore.Object) (err error) {
	switch {
	case o.Kind == keptKind:
		var kept partition.Kept
		err = json.Unmarshal(o.Entry, &kept)
		m.kept[schema.Name{DB: o.DB, Table: o.Name}] = kept
	case o.Kind == misplacedKind:
		var names misplaced
		err = json.Unmarshal(o.Entry, &names)
		m.misplaced[schema.Name{DB: o.DB, Table: o.Name}] = names
	case strings.HasPrefix(o.Kind, unconfirmedPrefix), strings.HasPrefix(o.Kind, announcedPrefix):
		var u unconfirmed
		err = json.Unmarshal(o.Entry, &u)
		m.unconfirmed[o.Key()] = u
	case strings.HasPrefix(o.Kind, deferredPrefix):
		var l deferredEntry
		err = json.Unmarshal(o.Entry, &l)
		m.deferred[l.Entry.Object()] = l
	default:
		var e schema.Entry
		err = json.Unmarshal(o.Entry, &e)
		m.dictionary.Put(e)
	}
	return err
}

// stateEdit is a change to sourceState. It is stored first, and applied in memory once that has committed.
type stateEdit struct {
	changes []schema.Change
	// An empty range or list, a deferredEntry without an Entry, and a zero statement are removals.
	kept        map[schema.Name]partition.Kept
	deferred    map[schema.Object]deferredEntry
	misplaced   map[schema.Name]misplaced
	unconfirmed map[jobstore.Key]unconfirmed
	// confirmed are statements of the opposing job.
	confirmed []jobstore.Key
}

func newEdit(changes ...schema.Change) *stateEdit {
	return &stateEdit{changes: changes, kept: map[schema.Name]partition.Kept{}, deferred: map[schema.Object]deferredEntry{},
		misplaced: map[schema.Name]misplaced{}, unconfirmed: map[jobstore.Key]unconfirmed{}}
}

func (e *stateEdit) isEmpty() bool {
	return len(e.changes)+len(e.kept)+len(e.deferred)+len(e.misplaced)+len(e.unconfirmed)+len(e.confirmed) == 0
}

func (e *stateEdit) write(tx *jobstore.Tx) {
	for _, c := range e.changes {
		store(tx, keyOf("", c.Object), c.New, c.New.IsZero())
	}
	for name, kept := range e.kept {
		store(tx, tableKey(keptKind, name), kept, kept.IsEmpty())
	}
	for o, l := range e.deferred {
		store(tx, keyOf(deferredPrefix, o), l, l.Entry.IsZero())
	}
	for name, names := range e.misplaced {
		store(tx, tableKey(misplacedKind, name), names, len(names) == 0)
	}
	for key, u := range e.unconfirmed {
		store(tx, key, u, u.isZero())
	}
	if len(e.confirmed) > 0 {
		tx.PutNote(confirmedNote, encode(e.confirmed))
	}
}

func (m *sourceState) applyEdit(e *stateEdit) {
	m.dictionary.Commit(e.changes)
	clear(m.readers)
	update(m.kept, e.kept, partition.Kept.IsEmpty)
	update(m.deferred, e.deferred, func(l deferredEntry) bool { return l.Entry.IsZero() })
	update(m.misplaced, e.misplaced, func(names misplaced) bool { return len(names) == 0 })
	update(m.unconfirmed, e.unconfirmed, unconfirmed.isZero)
}

// update copies changes into a map, or deletes their keys if they are removals.
func update[K comparable, V any](m, changes map[K]V, isRemoval func(V) bool) {
	for key, value := range changes {
		m[key] = value
		if isRemoval(value) {
			delete(m, key)
		}
	}
}

// commitEdit stores and applies an edit that no logged statement caused. why goes into the job's history.
func (b *Barrier) commitEdit(ctx context.Context, e *stateEdit, at, why string) error {
	return b.storeEdit(e, at, why, func(fill func(*jobstore.Tx) error) error { return b.config.Store.Update(ctx, nil, fill) })
}

// storeEdit is commitEdit with another way to write.
func (b *Barrier) storeEdit(e *stateEdit, at, why string, write func(fill func(*jobstore.Tx) error) error) error {
	if e.isEmpty() {
		return nil
	}
	err := write(func(tx *jobstore.Tx) error {
		e.write(tx)
		if len(e.changes) > 0 {
			tx.AddHistory(jobstore.History{At: at, Source: "-- " + why, Changes: encode(e.changes)})
		}
		return nil
	})
	if err == nil {
		b.applyEdit(e)
	}
	return err
}

func tableObject(name schema.Name) schema.Object {
	return schema.Object{Type: schema.TableObject, Name: name}
}

func (m *sourceState) isView(name schema.Name) bool {
	return m.dictionary.Get(schema.Object{Type: schema.ViewObject, Name: name}).View != nil
}

func tableChange(old, changed *schema.Table) schema.Change {
	return schema.Change{Object: tableObject(changed.Name), Old: schema.Entry{Table: old}, New: schema.Entry{Table: changed}}
}

// withLayoutOf returns t with another table's layout.
func withLayoutOf(t, other *schema.Table) *schema.Table {
	u := *t
	u.Layout, u.LayoutUnknown, u.PartitionColumns = other.Layout, other.LayoutUnknown, other.PartitionColumns
	return &u
}

// filledIn returns t with what is unknown in it taken from another definition of it.
func filledIn(t, other *schema.Table) *schema.Table {
	if t.ColumnsUnknown && !other.ColumnsUnknown {
		u := *other
		u.Name, u.Triggers, u.Definition = t.Name, t.Triggers, ""
		t = withLayoutOf(&u, t)
	}
	if t.LayoutUnknown && !other.LayoutUnknown {
		t = withLayoutOf(t, other)
	}
	return t
}
