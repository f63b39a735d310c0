package definitions

import (
	"github.com/partwise/partwise/internal/once"
	"github.com/partwise/partwise/schema"
)

// Statement returns the definition as if the source had logged it. source gives the Version and LowerCaseNames.
func (d Definition) Statement(source schema.Session) once.Statement {
	return once.Statement{SQL: d.SQL, Parsed: d.parse(source), Session: d.session(source)}
}
