package schema

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// SHOW CREATE TABLE passes its text through utf8mb3, which turns emoji and binary bytes
// into "?", and it cuts a FLOAT to six digits. The queries here get the true values with
// no privilege but SELECT, and write nothing.

// ExactDefinition returns the Definition of a table that LoadTable has read, with the
// members, defaults and expressions that SHOW CREATE TABLE misprints corrected. inexact
// names those whose true value could not be read. version is the server's, as in Session.
// The session that read the table must have had character_set_results=binary.
func ExactDefinition(ctx context.Context, q Querier, t *Table, version int) (text string, inexact []string, err error) {
	c := newCorrector(q, t.Name, t.Definition, Session{Version: version})
	for _, correct := range []func(context.Context) error{c.members, c.defaults, c.expressions} {
		if err := correct(ctx); err != nil {
			return "", nil, fmt.Errorf("reading the exact definition of %s: %w", t.Name, err)
		}
	}
	return c.String(), c.inexact, nil
}

// corrector collects replacements for parts of a SHOW CREATE TABLE.
type corrector struct {
	q       Querier
	table   Name
	text    string
	session Session
	// items are the columns, keys and constraints.
	items        []TokenList
	replacements []replacement
	inexact      []string
}

type replacement struct {
	start, end int
	text       string
}

func newCorrector(q Querier, table Name, text string, session Session) *corrector {
	return &corrector{q: q, table: table, text: text, session: session, items: Tokens(text, session).Inside().Items()}
}

// inParentheses returns what is in the parentheses that tokens begin with, or nil.
func inParentheses(tokens TokenList) TokenList {
	if !tokens.Is(0, "(") {
		return nil
	}
	return tokens.Inside()
}

func (c *corrector) shown(tokens TokenList) string {
	return c.text[tokens[0].Start:tokens[len(tokens)-1].End]
}

func (c *corrector) replace(tokens TokenList, text string) {
	c.replacements = append(c.replacements, replacement{tokens[0].Start, tokens[len(tokens)-1].End, text})
}

// String returns the text with the replacements.
func (c *corrector) String() string { return replaced(c.text, c.replacements) }

func replaced(text string, replacements []replacement) string {
	slices.SortFunc(replacements, func(a, b replacement) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for _, r := range replacements {
		out.WriteString(text[done:r.start] + r.text)
		done = r.end
	}
	return out.String() + text[done:]
}

// columns returns the items that begin with a name and a type.
func (c *corrector) columns() []TokenList {
	return slices.DeleteFunc(slices.Clone(c.items), func(item TokenList) bool { return len(item) < 2 || item[0].kind != nameToken })
}

// query returns no rows if the account may not read the table, the table has changed since, or the query timed out.
func (c *corrector) query(ctx context.Context, query string) ([][]sql.NullString, error) {
	const timedOut = 3024
	rows, err := c.q.Query(ctx, query)
	if isServerError(err, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR, mysql.ER_NO_SUCH_TABLE,
		mysql.ER_BAD_DB_ERROR, mysql.ER_BAD_FIELD_ERROR, mysql.ER_NO_DEFAULT_FOR_FIELD, timedOut) {
		return nil, nil
	}
	return rows, err
}

// maybeMisprinted reports whether SHOW CREATE TABLE may have lost characters of this text.
func maybeMisprinted(text string) bool { return strings.Contains(text, "?") || !isASCII(text) }

func isBinaryColumn(column TokenList) bool {
	return column[2:].After("SET").Is(0, "binary")
}

// members corrects the members of ENUM and SET columns.
func (c *corrector) members(ctx context.Context) error {
	for _, column := range c.columns() {
		if !column[1].isAny("enum", "set") {
			continue
		}
		members, binary := column.Inside().Items(), isBinaryColumn(column)
		var numbers []uint64
		for i, member := range members {
			// A binary member may also be printed as hex without its zeros, or by 5.7 only up to a zero byte.
			if strings.Contains(member[0].Text, "?") || binary && (len(member) > 1 && c.session.atLeast(80000) || member[0].Text == "") {
				numbers = append(numbers, uint64(i))
			}
		}
		if numbers == nil {
			continue
		}
		values, err := c.queryMembers(ctx, column, numbers)
		if err != nil {
			return err
		}
		if len(values) < len(numbers) {
			c.inexact = append(c.inexact, "the members of column "+display(column[0].Text))
		}
		for i, value := range values {
			if binary && !isASCII(value) {
				c.replace(members[i], fmt.Sprintf("x'%x'", value))
			} else {
				c.replace(members[i], quote(value))
			}
		}
	}
	return nil
}

// queryMembers returns what it can find of the members at these places, counted from 0: in UTF-8, or as bytes for a binary column.
func (c *corrector) queryMembers(ctx context.Context, column TokenList, places []uint64) (map[uint64]string, error) {
	name, number, value := backquoted(column[0].Text), "n + 1", "CONVERT(v USING utf8mb4)"
	if column[1].is("set") {
		number = "1 << n"
	}
	if isBinaryColumn(column) {
		value = "v"
	}
	// A recursive query's column has the type of its first part, which stays an ENUM or SET
	// if it is joined only with NULL. The numbers that the second part stores there become members.
	queries := []string{fmt.Sprintf("WITH RECURSIVE members (v, n) AS (SELECT NULL, 0 UNION ALL (SELECT %s, 100000 FROM %s WHERE FALSE)"+
		" UNION ALL SELECT %s, n + 1 FROM members WHERE n <= %d) SELECT /*+ SET_VAR(cte_max_recursion_depth = 100000) */ n - 1, HEX(%s)"+
		" FROM members WHERE n > 0 LIMIT 100000", name, c.table.sql(), number, places[len(places)-1], value)}
	if !c.session.atLeast(80000) {
		// Before 8.0 a member shows only in a row that has it and no other.
		queries = nil
		for _, n := range places {
			queries = append(queries, fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(2000) */ n, HEX(%s) FROM (SELECT %s AS v, %d AS n FROM %s) AS members"+
				" WHERE v + 0 = %s LIMIT 1", value, name, n, c.table.sql(), number))
		}
	}
	values := map[uint64]string{}
	for _, query := range queries {
		rows, err := c.query(ctx, query)
		if err != nil || len(rows) == 0 {
			return values, err
		}
		for _, row := range rows {
			n, errNumber := strconv.ParseUint(row[0].String, 10, 64)
			member, errMember := hex.DecodeString(row[1].String)
			if err := errors.Join(errNumber, errMember); err != nil {
				return nil, err
			}
			if _, wanted := slices.BinarySearch(places, n); wanted {
				values[n] = string(member)
			}
		}
	}
	return values, nil
}

// defaults corrects the defaults that are literals. One that is printed in hex is right.
func (c *corrector) defaults(ctx context.Context) error {
	for _, column := range c.columns() {
		value := column[2:].After("DEFAULT")
		if len(value) == 0 || value[0].kind != stringToken {
			continue
		}
		var exact string
		switch {
		case column[1].is("float") && !column[2].is("(") && value[0].Text != "0":
			exact = "DEFAULT(v) + 0e0"
		case maybeMisprinted(value[0].Text) || isBinaryColumn(column):
			// CONCAT gives the printed text the column's character set.
			exact = fmt.Sprintf("IF(HEX(DEFAULT(v)) = HEX(CONCAT(LEFT(DEFAULT(v), 0), %s)) OR HEX(DEFAULT(v)) = '', '', CONCAT('0x', HEX(DEFAULT(v))))", literal(value[0].Text))
		default:
			continue
		}
		// The table may be empty, and a row that an outer join makes up has no defaults until LIMIT has it stored.
		rows, err := c.query(ctx, fmt.Sprintf("SELECT %s FROM (SELECT t.%s AS v FROM (SELECT 1) AS one LEFT JOIN %s AS t ON FALSE LIMIT 1) AS stored_row",
			exact, backquoted(column[0].Text), c.table.sql()))
		switch {
		case err != nil:
			return err
		case len(rows) == 0 || !rows[0][0].Valid:
			c.inexact = append(c.inexact, "the default of column "+display(column[0].Text))
		case rows[0][0].String != "":
			c.replace(value[:1], rows[0][0].String)
		}
	}
	return nil
}

// expression is an expression in SHOW CREATE TABLE. query gives its stored text, in row number rank. what names it for people.
type expression struct {
	tokens      TokenList
	what, query string
	rank        int
}

func (c *corrector) findExpressions() (found []expression) {
	ofTable := " WHERE TABLE_SCHEMA = " + quote(c.table.DB) + " AND TABLE_NAME = " + quote(c.table.Table)
	for _, item := range c.items {
		at := slices.IndexFunc(item, func(t Token) bool { return t.kind == nameToken })
		if at < 0 {
			continue
		}
		name, rest := item[at].Text, item[at+1:]
		switch {
		case at == 0:
			from := " FROM information_schema.COLUMNS" + ofTable + " AND HEX(COLUMN_NAME) = HEX(" + literal(name) + ")"
			found = append(found,
				expression{inParentheses(rest.After("AS")), "the expression of column " + display(name), "SELECT GENERATION_EXPRESSION" + from, 0},
				expression{inParentheses(rest.After("DEFAULT")), "the default of column " + display(name), "SELECT COLUMN_DEFAULT" + from, 0})
		case item[0].is("CONSTRAINT"):
			found = append(found, expression{inParentheses(rest.After("CHECK")), "constraint " + display(name),
				"SELECT CHECK_CLAUSE FROM information_schema.CHECK_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = " + quote(c.table.DB) +
					" AND HEX(CONSTRAINT_NAME) = HEX(" + literal(name) + ")", 0})
		case at <= 2 && item[at-1].is("KEY"):
			for rank, part := range rest.Inside().Items() {
				found = append(found, expression{inParentheses(part), "index " + display(name), "SELECT EXPRESSION FROM information_schema.STATISTICS" +
					ofTable + " AND HEX(INDEX_NAME) = HEX(" + literal(name) + ") ORDER BY SEQ_IN_INDEX", rank})
			}
		}
	}
	return slices.DeleteFunc(found, func(e expression) bool { return len(e.tokens) == 0 || !maybeMisprinted(c.shown(e.tokens)) })
}

// expressions corrects generated columns, defaults that are expressions, CHECK constraints and functional indexes.
func (c *corrector) expressions(ctx context.Context) error {
	// Before 8.0 they are printed as they are stored.
	if !c.session.atLeast(80000) || !maybeMisprinted(c.text) {
		return nil
	}
	for _, e := range c.findExpressions() {
		rows, err := c.query(ctx, e.query)
		switch {
		case err != nil:
			return err
		case len(rows) <= e.rank || rows[e.rank][0].String == "":
			c.inexact = append(c.inexact, e.what)
		default:
			c.replace(e.tokens, storedExpression(rows[e.rank][0].String))
		}
	}
	return nil
}

// storedExpression undoes what information_schema does to an expression: it shows each byte as a character, and escapes it all once more.
func storedExpression(listed string) string {
	escapes := map[rune]string{'0': "\x00", 'n': "\n", 'r': "\r", 'Z': "\x1a"}
	var text []byte
	escaped := false
	for _, r := range listed {
		switch {
		case escaped:
			text, escaped = append(text, cmp.Or(escapes[r], string(r))...), false
		case r == '\\':
			escaped = true
		case r <= unicode.MaxLatin1:
			text = append(text, byte(r))
		default:
			text = utf8.AppendRune(text, r)
		}
	}
	return string(text)
}

// withBytesInHex rewrites the string literals that are not UTF-8 in hexadecimal. 5.7 prints their raw bytes under character_set_results=binary.
func withBytesInHex(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var hexes []replacement
	for _, t := range lex(text, Session{}, nil) {
		if t.kind == stringToken && !utf8.ValidString(t.Text) {
			hexes = append(hexes, replacement{t.Start, t.End, fmt.Sprintf(" x'%x'", t.Text)})
		}
	}
	return replaced(text, hexes)
}
