package schema

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/internal/testkit/mysqltest"
)

func TestVersionNoticesEveryChange(t *testing.T) {
	conn := mysqltest.Shared(t).Conn(t)
	name := Name{DB: "cache_version", Table: "it's é"}
	run := func(statement string) {
		t.Helper()
		if _, err := conn.Exec(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	read := func() version {
		t.Helper()
		versions, err := readVersions(t.Context(), conn, []Name{name, {DB: name.DB, Table: "parent"}})
		if err != nil {
			t.Fatal(err)
		}
		return versions[name]
	}
	run("CREATE DATABASE cache_version")
	run("USE cache_version")
	run("SET foreign_key_checks = 0, timestamp = 1700000000") // CREATE_TIME stands still
	run("CREATE TABLE parent (id INT PRIMARY KEY)")
	last := read()
	for _, statement := range []string{
		"CREATE TABLE %s (id INT AUTO_INCREMENT PRIMARY KEY, s VARCHAR(9), p INT, e ENUM('a'))",
		"ALTER TABLE %s MODIFY s VARCHAR(10)",
		"ALTER TABLE %s MODIFY s VARCHAR(10) COLLATE utf8mb4_bin",
		"ALTER TABLE %s MODIFY e ENUM('a', 'b')",
		"ALTER TABLE %s MODIFY s VARCHAR(10) COLLATE utf8mb4_bin AFTER p",
		"ALTER TABLE %s ALTER p SET DEFAULT 1",
		"ALTER TABLE %s ADD KEY k (s, id)",
		"ALTER TABLE %s DROP KEY k, ADD UNIQUE k (s, id)",
		"ALTER TABLE %s DROP KEY k, ADD UNIQUE k (s(3), id)",
		"ALTER TABLE %s ADD CONSTRAINT f FOREIGN KEY (p) REFERENCES parent (id)",
		"ALTER TABLE %s DROP FOREIGN KEY f",
		"CREATE TRIGGER g BEFORE INSERT ON %s FOR EACH ROW SET NEW.p = 1",
		"ALTER TABLE %s PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10), PARTITION b VALUES LESS THAN (20))",
		"ALTER TABLE %s REORGANIZE PARTITION a INTO (PARTITION c VALUES LESS THAN (10))",
		"ALTER TABLE %s REORGANIZE PARTITION b INTO (PARTITION b VALUES LESS THAN (30))",
		"ALTER TABLE %s REMOVE PARTITIONING",
		"ALTER TABLE %s ENGINE = MyISAM",
	} {
		run(fmt.Sprintf(statement, db.Ident(name.Table)))
		now := read()
		if now == last || now == noVersion {
			t.Errorf("unnoticed: %s", statement)
		}
		run("INSERT INTO " + db.Ident(name.Table) + " () VALUES ()")
		run("DELETE FROM " + db.Ident(name.Table))
		last = read()
		if last != now {
			t.Errorf("rows moved the version after: %s", statement)
		}
	}
}

func TestCacheOnAServer(t *testing.T) {
	server := mysqltest.Shared(t)
	target, err := db.ParseURL(server.URL())
	if err != nil {
		t.Fatal(err)
	}
	const lease = time.Second
	sessions := make(chan uint32, 16)
	c := NewCache(CacheConfig{Lease: lease, Dial: func(ctx context.Context) (Conn, error) {
		conn, err := target.Dial(ctx)
		if err == nil {
			sessions <- conn.ID()
		}
		return conn, err
	}})
	go func() { _ = c.Run(t.Context()) }()

	name := Name{DB: "cache_server", Table: "t"}
	if _, err := c.Lookup(t.Context(), name); !errors.Is(err, ErrNoTable) {
		t.Fatalf("got %v", err)
	}
	server.Exec(t, "CREATE DATABASE cache_server",
		"CREATE TABLE cache_server.t (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10))")
	if _, err := c.Fresh(t.Context(), name); err != nil {
		t.Fatal(err)
	}
	server.Exec(t, "ALTER TABLE cache_server.t REORGANIZE PARTITION a INTO (PARTITION b VALUES LESS THAN (10))",
		fmt.Sprint("KILL ", <-sessions))
	time.Sleep(lease)
	table, err := c.Lookup(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := table.Layout.Name(0); got != "b" {
		t.Errorf("partition %q a lease after it was renamed to b", got)
	}
}

// countedConn counts its statements.
type countedConn struct {
	Conn
	statements *atomic.Int64
}

func (c countedConn) Query(ctx context.Context, query string) ([][]sql.NullString, error) {
	c.statements.Add(1)
	return c.Conn.Query(ctx, query)
}

func TestTheFirstReadOfOneOfManyTablesIsOneStatement(t *testing.T) {
	server := mysqltest.Shared(t)
	target, err := db.ParseURL(server.URL())
	if err != nil {
		t.Fatal(err)
	}
	var statements atomic.Int64
	c := NewCache(CacheConfig{Lease: time.Hour, Dial: func(ctx context.Context) (Conn, error) {
		conn, err := target.Dial(ctx)
		return countedConn{conn, &statements}, err
	}})
	go func() { _ = c.Run(t.Context()) }()
	lookUp := func(read func(context.Context, Name) (*Table, error), table string) *Table {
		t.Helper()
		found, err := read(t.Context(), Name{DB: "cache_many", Table: table})
		if err != nil {
			t.Fatal(err)
		}
		return found
	}
	trigger := func(table string) {
		server.Exec(t, fmt.Sprintf("CREATE TRIGGER cache_many.on_%s BEFORE INSERT ON cache_many.%[1]s FOR EACH ROW SET @a = 1", table))
	}
	server.Exec(t, "CREATE DATABASE cache_many")
	for _, table := range []string{"plain", "Listed", "fresh", "later", "new"} {
		server.Exec(t, "CREATE TABLE cache_many."+table+" (id INT AUTO_INCREMENT PRIMARY KEY)")
	}
	trigger("Listed")
	for i := range manyTables + 1 {
		if _, err := c.Lookup(t.Context(), Name{DB: "cache_many", Table: fmt.Sprint("absent", i)}); !errors.Is(err, ErrNoTable) {
			t.Fatal(err)
		}
	}
	statements.Store(0)
	plain := lookUp(c.Lookup, "plain")
	if n := statements.Load(); n != 1 {
		t.Errorf("a table without triggers took %d statements", n)
	}
	trigger("fresh")
	trigger("later")
	found := []*Table{lookUp(c.Lookup, "Listed"), lookUp(c.Fresh, "fresh")}
	c.InvalidateDatabase("cache_many")
	for _, table := range append(found, lookUp(c.Lookup, "later")) {
		if len(table.Triggers) != 1 {
			t.Errorf("%s has the triggers %q", table.Name, table.Triggers)
		}
	}

	statements.Store(0)
	c.Created(Name{DB: "cache_many", Table: "new"})
	lookUp(c.Lookup, "new")
	if n := statements.Load(); n != 1 {
		t.Errorf("a table that was just created took %d statements", n)
	}
	trigger("new")
	if triggers := lookUp(c.Fresh, "new").Triggers; len(triggers) != 1 {
		t.Errorf("the new table has the triggers %q", triggers)
	}

	// A renewal must not take inserts for a change.
	server.Exec(t, "INSERT INTO cache_many.plain VALUES (7)")
	conn, err := target.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if renewed, err := loadTable(t.Context(), conn, plain.Name, loadOptions{known: plain}); err != nil || !reflect.DeepEqual(renewed, plain) {
		t.Errorf("after an insert the table is %+v, %v", renewed, err)
	}
}
