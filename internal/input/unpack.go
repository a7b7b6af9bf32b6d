package input

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

var (
	gzipMark = []byte{0x1f, 0x8b}
	zipMark  = []byte("PK\x03\x04")
)

// unpack takes off what user data and saved plans are wrapped in, and returns the text as UTF-8.
func unpack(f File) ([]byte, cluster.Problems) {
	const mostLayers = 4
	var problems cluster.Problems
	at, data := cluster.Pos{File: f.Name}, f.Data
	for range mostLayers {
		switch {
		case bytes.HasPrefix(data, zipMark):
			problems.Addf(at, "convert a saved plan with: terraform show -json FILE\n\t"+formats(), "this is a zip archive, as a binary Terraform plan is")
			return nil, problems
		case bytes.HasPrefix(data, gzipMark):
			var err error
			if data, err = gunzip(data); err != nil {
				problems.Addf(at, "write or copy it again\n\t"+formats(), "the gzip data is cut off or damaged: %v", err)
				return nil, problems
			}
			if len(data) > MaxBytes {
				return nil, document.TooLarge(f.Name, MaxBytes)
			}
			continue
		}
		if data, problems = document.UTF8(f.Name, data); problems != nil {
			return nil, problems
		}
		inner, wrapped := fromBase64(data)
		if !wrapped {
			break
		}
		data = inner
	}
	if bytes.IndexByte(data[:min(len(data), 1024)], 0) >= 0 {
		problems.Addf(at, formats(), "this is a binary file")
		return nil, problems
	}
	return data, nil
}

func gunzip(data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return readLimited(r, 0)
}

// fromBase64 reports false unless all of text is base64, of text or an archive. Plain words can be base64 of noise.
func fromBase64(text []byte) ([]byte, bool) {
	const shortest = 16
	text = bytes.Trim(text, " \t\r\n\"") // as the AWS command line prints it
	foreign := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("+/= \t\r\n", r)
	}
	if len(text) < shortest || bytes.ContainsFunc(text, foreign) {
		return nil, false
	}
	inner, err := base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(bytes.Join(bytes.Fields(text), nil), "="))
	return inner, err == nil && (utf8.Valid(inner) || bytes.HasPrefix(inner, gzipMark) || bytes.HasPrefix(inner, zipMark))
}

// The gaps of Go, Jinja, Terraform and ERB templates.
var templateGap = regexp.MustCompile(`\{\{.*\}\}|\{%.*%\}|[$%]\{.*\}|<%.*%>`)

// blameTemplate names the likely cause of a problem that stands on a line with a template's gap.
func blameTemplate(p cluster.Problem, text []byte) cluster.Problem {
	const longestLine = 500 // a longer one is a program's output, in which anything may stand
	number := 0
	for line := range bytes.Lines(text) {
		if number++; number < p.Pos.Line {
			continue
		}
		if number == p.Pos.Line && len(line) <= longestLine && templateGap.Match(line) && !strings.Contains(p.Message, "template") {
			p.Message += "; this line looks like an unrendered template"
			p.Remedy = "render it first\n\t" + formats()
		}
		break
	}
	return p
}
