package schema

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
)

// leadBytes tells the first byte of a two-byte character, in the character sets
// whose second byte can be ASCII. It returns nil for all others.
func leadBytes(charset string) func(byte) bool {
	switch charset {
	case "sjis", "cp932":
		return func(c byte) bool { return c >= 0x81 && c <= 0x9f || c >= 0xe0 && c <= 0xfc }
	case "big5":
		return func(c byte) bool { return c >= 0xa1 && c <= 0xf9 }
	case "gbk", "gb18030":
		return func(c byte) bool { return c >= 0x81 && c <= 0xfe }
	}
	return nil
}

// encodingLabels has the character sets that htmlindex knows by another name.
var encodingLabels = map[string]string{
	"cp932": "sjis", "ujis": "euc-jp", "eucjpms": "euc-jp", "euckr": "euc-kr", "koi8r": "koi8-r", "koi8u": "koi8-u",
	"latin7": "iso-8859-13", "tis620": "tis-620", "macroman": "macintosh",
}

func encodingOf(charset string) (encoding.Encoding, error) {
	switch charset {
	case "utf8mb3", "utf8mb4", binaryCollation, "":
		return encoding.Nop, nil
	}
	return htmlindex.Get(cmp.Or(encodingLabels[charset], charset))
}

func encode(text, charset string) (string, error) {
	if isASCII(text) {
		return text, nil
	}
	codec, err := encodingOf(charset)
	encoded := ""
	if err == nil {
		encoded, err = codec.NewEncoder().String(text)
	}
	if err != nil {
		return "", fmt.Errorf("the name %s cannot be written in %s, the statement's character set: %w", text, charset, err)
	}
	return encoded, nil
}

func decode(text, charset string) (string, error) {
	if isASCII(text) {
		return text, nil
	}
	codec, err := encodingOf(charset)
	if err != nil {
		return "", fmt.Errorf("cannot read character set %s; dump with --default-character-set=utf8mb4: %w", charset, err)
	}
	return codec.NewDecoder().String(text)
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}
