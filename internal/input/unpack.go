package input

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// unpack takes off what user data and saved plans are wrapped in, and returns the text as UTF-8.
func unpack(f File) ([]byte, cluster.Problems) {
	const mostLayers = 4
	var problems cluster.Problems
	at, data := cluster.Pos{File: f.Name}, f.Data
	for range mostLayers {
		switch {
		case document.IsZip(data):
			problems.Addf(at, "convert a saved plan with: terraform show -json FILE\n\t"+formats(), "this is a zip archive, as a binary Terraform plan is")
			return nil, problems
		case document.IsGzip(data):
			var err error
			if data, err = document.Gunzip(data, MaxBytes); err != nil {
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
		inner, wrapped := document.FromBase64(data)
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

var terraformBlock = regexp.MustCompile(`(?m)^(terraform|(resource|module|provider|variable)( +"[\w-]+")+) *\{`)

func isTerraformSource(text []byte) bool { return terraformBlock.Match(text[:min(len(text), 16<<10)]) }

// The gaps of Go, Jinja, Terraform and ERB templates.
var templateGap = regexp.MustCompile(`\{\{.*\}\}|\{%.*%\}|[$%]\{.*\}|<%.*%>`)

// blameTemplate names the likely cause of a problem that stands on a line with a template's gap.
func blameTemplate(p cluster.Problem, text []byte) cluster.Problem {
	const longestLine = 500 // a longer one is a program's output, in which anything may stand
	if (strings.Contains(p.Message, "cut off") || strings.Contains(p.Message, "unrendered template")) && !strings.Contains(p.Remedy, formats()) {
		p.Remedy = strings.TrimLeft(p.Remedy+"\n\t"+formats(), "\n\t") // its reader has named the cause
	}
	number := 0
	for line := range bytes.Lines(text) {
		if number++; number < p.Pos.Line {
			continue
		}
		if number == p.Pos.Line && len(line) <= longestLine && templateGap.Match(line) && !strings.Contains(p.Message, "unrendered template") {
			p.Message += "; this line looks like an unrendered template"
			p.Remedy = "render it first\n\t" + formats()
		}
		break
	}
	return p
}
