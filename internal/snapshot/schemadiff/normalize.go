package schemadiff

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/partwise/partwise/schema"
)

// normalize gives each token one spelling. A literal loses its character set, which
// is that of whichever session last had the server print it.
func normalize(p schema.TokenList) (words []string) {
	for at := 0; at < len(p); at++ {
		t := p[at]
		word := strings.ToLower(t.Text)
		_, nextLiteral := literal(p[at+1:])
		switch value, size := literal(p[at:]); {
		case size > 0:
			words, at = append(words, quote(value)), at+size-1
		case !t.Name && strings.HasPrefix(word, "_") && nextLiteral > 0:
		default:
			words = append(words, strings.Replace(word, "utf8mb3", "utf8", 1))
		}
	}
	return words
}

// literal returns the string, plain or in hexadecimal, that the list starts with, and its number of tokens.
func literal(p schema.TokenList) (value string, size int) {
	var digits string
	switch {
	case len(p) == 0 || p[0].Name:
		return "", 0
	case p[0].String:
		return p[0].Text, 1
	case p.Is(0, "x") && len(p) > 1 && p[1].String && p[1].Start == p[0].End:
		digits, size = p[1].Text, 2
	case strings.HasPrefix(p[0].Text, "0x"):
		digits, size = p[0].Text[2:], 1
	}
	decoded, err := hex.DecodeString(digits)
	if err != nil {
		return "", 0
	}
	return string(decoded), size
}

func quote(value string) string {
	quoted := strconv.QuoteToGraphic(value)
	return "'" + requoter.Replace(quoted[1:len(quoted)-1]) + "'"
}

var requoter = strings.NewReplacer(`\"`, `"`, "'", "''")

func join(words []string) string {
	var text strings.Builder
	for i, word := range words {
		if i > 0 && !slices.Contains([]string{".", ",", ")"}, word) && words[i-1] != "." && words[i-1] != "(" {
			text.WriteByte(' ')
		}
		text.WriteString(word)
	}
	return text.String()
}

// Releases print one expression in different ways: isnull(a) is (a is null), a is (0 <> a),
// not(a) is (0 = a) or (a is false), and a regexp b is regexp_like(a,b).
var (
	synonyms = strings.NewReplacer(" 0 < > ", " ", " 0 = ", " not ", " is false ", " not ", " is true ", " ", " true ", " 1 ", " false ", " 0 ",
		" isnull ", " null ", " regexp_like ", " regexp ", " current_timestamp ", " now ")
	fillers = strings.Fields("( ) , . is as charset character set binary utf8 utf8mb4 latin1 ascii convert using cast")
)

// fingerprint reduces an expression to what every release prints of it. Different expressions may have the same one.
func fingerprint(words []string) string {
	left := strings.Fields(synonyms.Replace(" " + strings.Join(words, " ") + " "))
	left = slices.DeleteFunc(left, func(word string) bool { return slices.Contains(fillers, word) })
	slices.Sort(left)
	return strings.Join(left, " ")
}
