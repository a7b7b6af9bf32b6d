package document

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// IsGzip reports whether data starts as gzip data does.
func IsGzip(data []byte) bool { return bytes.HasPrefix(data, []byte{0x1f, 0x8b}) }

// IsZip reports whether data starts as a zip archive does.
func IsZip(data []byte) bool { return bytes.HasPrefix(data, []byte("PK\x03\x04")) }

// Gunzip unpacks up to one byte past the limit, to tell data at it from data beyond.
func Gunzip(data []byte, limit int64) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, limit+1))
}

// FromBase64 reports false unless all of text is base64, of text or an archive. Plain words can be base64 of noise.
func FromBase64(text []byte) ([]byte, bool) {
	const shortest = 16
	text = bytes.Trim(text, " \t\r\n\"") // as the AWS command line prints it
	foreign := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("+/= \t\r\n", r)
	}
	if len(text) < shortest || bytes.ContainsFunc(text, foreign) {
		return nil, false
	}
	inner, err := base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(bytes.Join(bytes.Fields(text), nil), "="))
	return inner, err == nil && (utf8.Valid(inner) || IsGzip(inner) || IsZip(inner))
}
