package binlog

import (
	"fmt"

	"github.com/pingcap/tidb/pkg/parser/charset"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/traditionalchinese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// BinaryCollation is the collation id of bytes that are not text.
const BinaryCollation = 63

// Charset returns the name of a collation id's character set, or "" if the id is unknown.
func Charset(collation uint16) string {
	const first0900, last0900 = 255, 323
	if collation >= first0900 && collation <= last0900 {
		return "utf8mb4"
	}
	c, err := charset.GetCollationByID(int(collation))
	if err != nil {
		return ""
	}
	if c.CharsetName == "utf8" {
		return "utf8mb3"
	}
	return c.CharsetName
}

var multiByte = map[string]encoding.Encoding{
	"big5":    traditionalchinese.Big5,
	"cp932":   japanese.ShiftJIS,
	"sjis":    japanese.ShiftJIS,
	"eucjpms": japanese.EUCJP,
	"ujis":    japanese.EUCJP,
	"euckr":   korean.EUCKR,
	"gb2312":  simplifiedchinese.GBK,
	"gbk":     simplifiedchinese.GBK,
	"gb18030": simplifiedchinese.GB18030,
	"ucs2":    unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	"utf16":   unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	"utf16le": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	"utf32":   utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
}

// DecodeText converts text from a collation's character set to UTF-8. Bytes
// that are already UTF-8, or binary, are returned unchecked; in other sets,
// those that are no character become U+FFFD. It is for people and parsers, not
// for a round trip: MySQL maps some symbols of the East Asian sets, and the
// kana and Cyrillic of big5, differently.
func DecodeText(collation uint16, text []byte) (string, error) {
	name := Charset(collation)
	switch name {
	case "utf8mb4", "utf8mb3", "ascii", "binary":
		return string(text), nil
	}
	if set, ok := singleByte()[name]; ok {
		return set.decode(text), nil
	}
	set, ok := multiByte[name]
	if !ok {
		return "", fmt.Errorf("cannot convert text in unknown collation %d to UTF-8", collation)
	}
	converted, err := set.NewDecoder().Bytes(text)
	return string(converted), err
}
