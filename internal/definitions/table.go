package definitions

import (
	"context"
	"regexp"
	"strings"

	"github.com/partwise/partwise/internal/db"
	"github.com/partwise/partwise/internal/fault"
	"github.com/partwise/partwise/schema"
)

// columnStart matches a column's name at the start of its line in SHOW CREATE TABLE.
const columnStart = "(?m)^  (`(?:[^`]|``)+`) "

var (
	// inheritedCollation matches a COLLATE that has no CHARACTER SET before it.
	// That is the table's own, and sent back it would turn into the column's.
	inheritedCollation = regexp.MustCompile(columnStart + `(\w+(?:\((?:[^')]|'[^']*')*\))?) COLLATE \w+`)
	// lossyDefault matches the defaults that may be printed inexactly: a FLOAT is
	// cut to six digits, and 5.7 shows an emoji as a question mark.
	lossyDefault = regexp.MustCompile(columnStart + `(float|(?:var)?char\(\d+\)) [\w ]*DEFAULT ('(?:[^']|'')*')`)
)

func showTable(ctx context.Context, conn *db.Conn, k key) (reading, error) {
	t, err := schema.LoadTable(ctx, conn, k.name)
	if err != nil {
		return reading{}, err
	}
	sql := inheritedCollation.ReplaceAllString(t.Definition, "  $1 $2")
	for _, m := range lossyDefault.FindAllStringSubmatch(sql, -1) {
		line, column, isFloat, printed := m[0], m[1], m[2] == "float", m[3]
		var literal string
		switch {
		case isFloat && printed != "'0'":
			literal, err = askDefault(ctx, conn, k, "DEFAULT("+column+") + 0e0")
		case strings.Contains(printed, "?"):
			literal, err = askDefault(ctx, conn, k, "CONCAT('_utf8mb4 0x', HEX(CONVERT(DEFAULT("+column+") USING utf8mb4)))")
		}
		if err != nil {
			return reading{}, err
		}
		if literal != "" {
			sql = strings.Replace(sql, line, strings.TrimSuffix(line, printed)+literal, 1)
		}
	}
	t.Definition, t.Triggers = "", nil
	return reading{plain(k, sql), t}, nil
}

// askDefault evaluates an expression over a column's default. It returns "" if
// the server does not tell, as for a NOT NULL column of an empty table.
func askDefault(ctx context.Context, conn *db.Conn, k key, expression string) (string, error) {
	for _, from := range []string{k.sql() + " LIMIT 1", "(SELECT 1 AS `partwise row`) AS `partwise row` LEFT JOIN " + k.sql() + " ON FALSE"} {
		rows, err := conn.Query(ctx, "SELECT "+expression+" FROM "+from)
		if err != nil && (db.Code(err) == 0 || fault.Transient(err)) {
			return "", err
		}
		// A refusal means that the column has changed since, and the table is read again, or that its rows are hidden.
		if len(rows) > 0 {
			return rows[0][0].String, nil
		}
	}
	return "", nil
}
