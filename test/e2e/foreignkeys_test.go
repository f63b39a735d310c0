package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/partwise/partwise/internal/testkit/mysqltest"
)

func TestTiedTablesAreWrittenTableByTable(t *testing.T) {
	t.Parallel()
	const orders = 600
	source, target, job := pair(t)
	source.Exec(t, "CREATE DATABASE d", "CREATE TABLE d.customers (id INT PRIMARY KEY, spent INT)", "INSERT INTO d.customers SELECT n, 0 FROM "+numbers(300),
		"CREATE TABLE d.orders (id INT PRIMARY KEY, customer INT, FOREIGN KEY (customer) REFERENCES d.customers (id))",
		"CREATE TABLE d.items (id INT, line INT, PRIMARY KEY (id, line), FOREIGN KEY (id) REFERENCES d.orders (id) ON DELETE CASCADE)")
	var load []string
	for i := 1; i <= orders; i++ {
		load = append(load, "BEGIN", fmt.Sprint("UPDATE d.customers SET spent = spent + 1 WHERE id = ", 1+i%300),
			fmt.Sprintf("INSERT INTO d.orders VALUES (%d, %d)", i, 1+i%300), fmt.Sprintf("INSERT INTO d.items VALUES (%d, 1), (%[1]d, 2)", i))
		if i%50 == 0 {
			load = append(load, fmt.Sprint("DELETE FROM d.orders WHERE id = ", i-1), fmt.Sprintf("INSERT INTO d.orders VALUES (%d, 1)", i-1))
		}
		load = append(load, "COMMIT")
	}
	source.Exec(t, load...)
	requireNoSecondTry(t, job.CatchUp(t, "--from", "earliest").Require(t, 0))
	mysqltest.RequireEqual(t, source, target)
	events := countEvents(t, target, "Write_rows")
	if events > orders/2 {
		t.Errorf("%d orders were inserted with %d events", orders, events)
	}
}

func countEvents(t *testing.T, server *mysqltest.Server, kind string) (events int) {
	t.Helper()
	for _, file := range server.Query(t, "SHOW BINARY LOGS") {
		for _, event := range server.Query(t, "SHOW BINLOG EVENTS IN '"+file[0]+"'") {
			if event[2] == kind {
				events++
			}
		}
	}
	return events
}

func TestCascadesWaitForTheChangesThatTheyCannotReach(t *testing.T) {
	t.Parallel()
	const orders = 200
	source, target, job := pair(t)
	source.Exec(t, "CREATE DATABASE d", "CREATE TABLE d.orders (id INT PRIMARY KEY)",
		"CREATE TABLE d.items (id INT PRIMARY KEY, o INT, v INT, FOREIGN KEY (o) REFERENCES d.orders (id) ON DELETE CASCADE)",
		"CREATE TABLE d.notes (id INT PRIMARY KEY, o INT, v INT, FOREIGN KEY (o) REFERENCES d.orders (id) ON DELETE SET NULL)")
	job.CatchUp(t, "--from", "earliest")
	replay := func(statements ...string) (deletes int) {
		t.Helper()
		before := countEvents(t, target, "Delete_rows")
		source.Exec(t, slices.Concat([]string{"USE d", "BEGIN"}, statements, []string{"COMMIT"})...)
		requireNoSecondTry(t, job.CatchUp(t))
		mysqltest.RequireEqual(t, source, target)
		return countEvents(t, target, "Delete_rows") - before
	}
	var load []string
	for i := 1; i <= orders; i++ {
		load = append(load, fmt.Sprintf("INSERT orders VALUES (%d)", i), fmt.Sprintf("INSERT items VALUES (%d, %[1]d, 0)", i), fmt.Sprintf("INSERT notes VALUES (%d, %[1]d, 0)", i))
		if i%2 == 0 {
			load = append(load, fmt.Sprint("DELETE FROM orders WHERE id = ", i-1))
		}
	}
	if deletes := replay(load...); deletes > orders/10 {
		t.Errorf("%d cascades took %d events", orders/2, deletes)
	}
	// Each of these would end otherwise if it came before the delete.
	replay("DELETE FROM orders WHERE id = 2", "INSERT items VALUES (2, 4, 1)")
	replay("DELETE FROM orders WHERE id = 6", "INSERT orders VALUES (6)", "INSERT items VALUES (1006, 6, 1)")
	replay("DELETE FROM orders WHERE id = 8", "SET foreign_key_checks = 0", "INSERT items VALUES (1008, 8, 1)", "SET foreign_key_checks = 1")
	replay("DELETE FROM orders WHERE id = 10", "SET foreign_key_checks = 0", "UPDATE notes SET o = 10 WHERE id = 10", "SET foreign_key_checks = 1")
}
