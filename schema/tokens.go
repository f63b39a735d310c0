package schema

// Token is a word, name, literal or punctuation mark of a statement.
type Token struct {
	// Text is without quotes, and has its escapes resolved.
	Text string
	// Name marks what is never a keyword, and String a string literal.
	Name, String bool
	// Start and End are its bytes in the statement.
	Start, End int
}

// Tokens splits a statement in UTF-8 as the server does. Comments yield none,
// but for the version comments that the server would run.
func Tokens(text string, session Session) []Token {
	lexed := lex(text, session, nil)
	tokens := make([]Token, len(lexed))
	for i, t := range lexed {
		tokens[i] = Token{Text: t.text, Name: t.kind == nameToken, String: t.kind == stringToken, Start: t.start, End: t.end}
	}
	return tokens
}
