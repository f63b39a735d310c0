package jobstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/partwise/partwise/internal/mysql/db"
	"github.com/partwise/partwise/schema"
)

const (
	historyEntries    = 1000
	maxHistoryChanges = 64 << 10
)

// History records one replayed statement for people to read. A job keeps its
// last 1,000. Long text is cut, and Changes above 64 KiB are left out.
type History struct {
	// At is the statement's position, and Source its text.
	At, Source string
	// Target is what ran on the target.
	Target []string
	// Changes says how the dictionary changed.
	Changes json.RawMessage
}

// addHistory needs the lock of checkFence. A transaction that is rolled back leaves a gap in the numbers.
func (s *Store) addHistory(ctx context.Context, out *script, entries []History) error {
	if len(entries) == 0 {
		return nil
	}
	number := s.lastHistory.Load()
	if number == 0 {
		_, err := queryRow(ctx, out.conn, "SELECT number FROM _partwise.history WHERE job = "+s.job+" ORDER BY number DESC LIMIT 1", &number)
		if err != nil {
			return err
		}
	}
	s.lastHistory.Store(number + uint64(len(entries)))
	rows := listStatement{conn: out, head: "INSERT INTO _partwise.history VALUES "}
	for _, entry := range entries {
		changes := "NULL"
		if n := len(entry.Changes); n > 0 && n <= maxHistoryChanges {
			changes = db.Bytes(entry.Changes)
		}
		number++
		rows.add(ctx, fmt.Sprintf("(%s,%d,%s,%s,%s,%s)", s.job, number, text(clip(entry.At, maxMessage)),
			text(clip(entry.Source, maxMessage)), text(clip(strings.Join(entry.Target, ";\n"), maxMessage)), changes))
	}
	if err := rows.flush(ctx); err != nil || number <= historyEntries {
		return err
	}
	return out.ExecAll(ctx, fmt.Sprintf("DELETE FROM _partwise.history WHERE job = %s AND number <= %d", s.job, number-historyEntries))
}

// Replayed is an entry of a job's history, without its changes to the dictionary.
type Replayed struct {
	// Target is empty if nothing ran there.
	At, Source, Target string
}

// IsRepair reports that a repair has made the entry. The lines of its Target that are comments name rows.
func (r Replayed) IsRepair() bool { return strings.HasPrefix(r.Source, repairSource) }

// ReadHistory returns a job's last entries, the newest first.
func ReadHistory(ctx context.Context, conn *db.Conn, job string, limit int) ([]Replayed, error) {
	query := fmt.Sprintf("SELECT at, source, target FROM _partwise.history WHERE job = %s ORDER BY number DESC LIMIT %d", text(job), limit)
	entries, err := queryRows(ctx, conn, query, func(row []sql.NullString) Replayed { return Replayed{row[0].String, row[1].String, row[2].String} })
	return entries, explain(err)
}

// repairSource starts the Source of each entry of the history that a repair has made.
const repairSource = "partwise verify --repair: "

// RepairedRow is a drifted row that replay came across during a repair, and made equal to the source's.
type RepairedRow struct {
	Table     schema.Name `json:"table"`
	Partition string      `json:"partition,omitempty"`
	Key       string      `json:"key"`
	Kind      string      `json:"kind"`
}

// The kinds of RepairedRow say how it differed.
const (
	RepairedMissing = "missing"
	RepairedExtra   = "extra"
	RepairedChanged = "changed"
	// RepairedGone is a row that the source deleted, and the target lacked already.
	RepairedGone = "gone"
	// RepairedRefused is a row whose change the target refused, so that it was read from the source.
	RepairedRefused = "refused"
)

// AddRepair records in the job's history what a repair does to a table, one change a line.
func (tx *Tx) AddRepair(table schema.Name, lines ...string) {
	tx.AddHistory(History{Source: repairSource + table.String(), Target: lines})
}

// AddRepairedRows records rows in the job's history. at is the place in the binlog of the first.
func (tx *Tx) AddRepairedRows(at string, rows []RepairedRow) error {
	const longestKey = 300
	for len(rows) > 0 {
		entry := History{At: at, Source: repairSource + rows[0].Table.String(), Changes: json.RawMessage{'['}}
		for table := rows[0].Table; len(rows) > 0 && rows[0].Table == table && len(entry.Changes) < maxHistoryChanges/2; rows = rows[1:] {
			row := rows[0]
			row.Key = clip(row.Key, longestKey)
			encoded, err := json.Marshal(row)
			if err != nil {
				return err
			}
			entry.Changes, entry.Target = append(append(entry.Changes, encoded...), ','), append(entry.Target, fmt.Sprintf("-- repaired %s (%s)", row.Key, row.Kind))
		}
		entry.Changes[len(entry.Changes)-1] = ']'
		tx.AddHistory(entry)
	}
	return nil
}

// LastHistory returns the number of the newest entry of a job's history, or 0.
func LastHistory(ctx context.Context, conn *db.Conn, job string) (number uint64, err error) {
	_, err = queryRow(ctx, conn, "SELECT MAX(number) FROM _partwise.history WHERE job = "+text(job), &number)
	return number, explain(err)
}

// ReadRepairedRows returns the rows recorded after an entry of a job's history. all is false if the history has dropped entries since.
func ReadRepairedRows(ctx context.Context, conn *db.Conn, job string, after uint64) (repaired []RepairedRow, all bool, err error) {
	rows, err := conn.Query(ctx, fmt.Sprintf("SELECT changes FROM _partwise.history WHERE job = %s AND number > %d AND source LIKE '%s%%' AND changes IS NOT NULL ORDER BY number",
		text(job), after, repairSource))
	if err != nil {
		return nil, false, explain(err)
	}
	for _, row := range rows {
		var some []RepairedRow
		if err := json.Unmarshal([]byte(row[0].String), &some); err != nil {
			return nil, false, Damaged(err)
		}
		repaired = append(repaired, some...)
	}
	last, err := LastHistory(ctx, conn, job)
	return repaired, last <= after+historyEntries, err
}
