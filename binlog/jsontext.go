package binlog

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
)

// String returns the value as JSON text in MySQL's layout. The text does not
// tell a decimal from a double, or a date from a string.
func (j JSON) String() string { return string(j.appendText(nil)) }

func (j JSON) appendText(dst []byte) []byte {
	switch j.kind {
	case JSONNull:
		return append(dst, "null"...)
	case JSONBool:
		return strconv.AppendBool(dst, j.Bool())
	case JSONInt:
		return strconv.AppendInt(dst, j.Int(), 10)
	case JSONUint:
		return strconv.AppendUint(dst, j.Uint(), 10)
	case JSONDouble:
		return appendJSONDouble(dst, j.Float())
	case JSONString:
		return appendJSONString(dst, j.data)
	case JSONDecimal:
		return append(dst, j.Text()...)
	case JSONArray:
		return append(j.appendElements(append(dst, '[')), ']')
	case JSONObject:
		return append(j.appendElements(append(dst, '{')), '}')
	case JSONOpaque:
		return fmt.Appendf(dst, `"base64:type%d:%s"`, j.sqlType, base64.StdEncoding.EncodeToString(j.data))
	default:
		return appendJSONString(dst, []byte(j.Text()))
	}
}

func (j JSON) appendElements(dst []byte) []byte {
	for i := range j.Len() {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		if key, _ := j.key(i); j.kind == JSONObject {
			dst = append(appendJSONString(dst, key), ": "...)
		}
		element, _ := j.element(i)
		dst = element.appendText(dst)
	}
	return dst
}

// appendJSONDouble never writes what would be read back as an integer.
func appendJSONDouble(dst []byte, f float64) []byte {
	if size := math.Abs(f); size >= 1e15 || size != 0 && size < 1e-15 {
		return append(dst, bytes.Replace(strconv.AppendFloat(nil, f, 'e', -1, 64), []byte("+"), nil, 1)...)
	}
	if dst = strconv.AppendFloat(dst, f, 'f', -1, 64); f == math.Trunc(f) {
		dst = append(dst, ".0"...)
	}
	return dst
}

// appendJSONString escapes only what JSON demands. encoding/json would also
// replace bytes that are not UTF-8, and so hide them.
func appendJSONString(dst, text []byte) []byte {
	dst = append(dst, '"')
	for _, b := range text {
		if i := bytes.IndexByte([]byte("\"\\\b\f\n\r\t"), b); i >= 0 {
			dst = append(dst, '\\', `"\bfnrt`[i])
		} else if b < ' ' {
			dst = fmt.Appendf(dst, `\u%04x`, b)
		} else {
			dst = append(dst, b)
		}
	}
	return append(dst, '"')
}
