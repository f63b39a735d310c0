package db

import (
	"regexp"
	"strings"
)

var (
	// urlPassword runs to the last @ of the text, since a password may hold any character.
	urlPassword    = regexp.MustCompile(`(?s)(://[^:/\s]*):.*@`)
	optionPassword = regexp.MustCompile(`(?i)([?&]password=)[^\s&"]+`)
	// publicURL is a URL as Server.URL returns it, standing as a word of its own.
	publicURL = regexp.MustCompile(`^['"]?mysql://[^:@\s]*@[^@\s]*$`)
	word      = regexp.MustCompile(`\S+`)
)

// WithoutPasswords hides the password of a URL that a message quotes, as when one
// was given to the wrong flag.
func WithoutPasswords(message string) string {
	message = optionPassword.ReplaceAllString(message, "$1...")
	for _, span := range word.FindAllStringIndex(message, -1) {
		text := message[span[0]:span[1]]
		if strings.Contains(text, "://") && !strings.HasPrefix(text, urlForm) && !publicURL.MatchString(text) {
			return message[:span[0]] + urlPassword.ReplaceAllString(message[span[0]:], "$1:...@")
		}
	}
	return message
}
