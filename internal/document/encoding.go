package document

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

const byteOrderMark = "\ufeff"

// Files joined with cat keep their byte order marks, at the start of a line.
var lineEnds = strings.NewReplacer(
	"\r\n"+byteOrderMark, "\n", "\n"+byteOrderMark, "\n", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// UTF8 returns the file without byte order marks at its start, and converted if it is UTF-16.
func UTF8(name string, data []byte) ([]byte, cluster.Problems) {
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return nil, cluster.Problems{{
				Pos:     cluster.Pos{File: name},
				Message: "the file starts like UTF-16 but ends in half a character",
				Remedy:  "save it again as UTF-8",
			}}
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	return bytes.TrimLeft(data, byteOrderMark), nil
}

// decodeText returns the file as UTF-8 with LF line ends. It refuses what YAML
// forbids itself, because the parser would not say on which line.
func decodeText(name string, data []byte) (string, cluster.Problems) {
	data, problems := UTF8(name, data)
	if problems != nil {
		return "", problems
	}
	text := lineEnds.Replace(string(data))
	for i, r := range text {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			problems.Addf(newCursor(name, text).at(i), "save the file as UTF-8", "byte 0x%02x is not valid UTF-8", text[i])
		case unicode.IsControl(r) && r != '\n' && r != '\t', r == 0xfffe, r == 0xffff:
			problems.Addf(newCursor(name, text).at(i), "input is YAML or JSON text, in UTF-8 or UTF-16",
				"control character %U is not allowed", r)
		default:
			continue
		}
		return "", problems
	}
	return text, nil
}

// utf16Order tells UTF-16 by its mark, or by the zero byte of a first ASCII character.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

// A cursor turns ascending byte offsets into positions, in one pass.
type cursor struct {
	text   string
	offset int
	pos    cluster.Pos
}

func newCursor(name, text string) *cursor {
	return &cursor{text: text, pos: cluster.Pos{File: name, Line: 1, Column: 1}}
}

func (c *cursor) at(offset int) cluster.Pos {
	for _, r := range c.text[c.offset:offset] {
		c.pos.Column++
		if r == '\n' {
			c.pos.Line++
			c.pos.Column = 1
		}
	}
	c.offset = offset
	return c.pos
}
