package schema

import "strings"

// SplitScript returns the statements of a script.
func SplitScript(text string) (statements []string) {
	s := newScript(strings.NewReader(text), func(string) {})
	for {
		statement, _, err := s.statement()
		if err != nil {
			return statements
		}
		if mode, ok := strings.CutPrefix(strings.ToUpper(statement), "SET SESSION SQL_MODE"); ok {
			s.mode = ParseSQLMode(strings.Trim(mode, " ='"))
		}
		statements = append(statements, statement)
	}
}
