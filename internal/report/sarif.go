package report

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/version"
)

// A SARIFLog is a SARIF 2.1.0 document, with the few of its properties that we fill.
type SARIFLog struct {
	Schema  string     `json:"$schema"`
	Version string     `json:"version"`
	Runs    []sarifRun `json:"runs"`
}

type sarifRun struct {
	Tool struct {
		Driver sarifDriver `json:"driver"`
	} `json:"tool"`
	ColumnKind string        `json:"columnKind"`
	Results    []sarifResult `json:"results"`
	Properties struct {
		Assumptions []string `json:"assumptions"`
	} `json:"properties"`
}

type sarifDriver struct {
	Name    string      `json:"name"`
	Version string      `json:"version"`
	Rules   []sarifRule `json:"rules"`
}

type sarifRule struct {
	ID               check.ID  `json:"id"`
	ShortDescription sarifText `json:"shortDescription"`
	FullDescription  sarifText `json:"fullDescription"`
	Help             sarifText `json:"help"`
}

type sarifText struct {
	Text string `json:"text"`
}

type sarifResult struct {
	RuleID       check.ID           `json:"ruleId"`
	RuleIndex    int                `json:"ruleIndex"`
	Level        check.Severity     `json:"level"`
	Message      sarifText          `json:"message"`
	Locations    []sarifLocation    `json:"locations,omitempty"`
	Suppressions []sarifSuppression `json:"suppressions,omitempty"`
	Properties   sarifDetails       `json:"properties"`
}

type sarifLocation struct {
	Physical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region sarifRegion `json:"region,omitzero"`
	} `json:"physicalLocation"`
}

type sarifRegion struct {
	StartLine   int `json:"startLine"`
	StartColumn int `json:"startColumn,omitempty"`
}

type sarifSuppression struct {
	Kind          string `json:"kind"`
	Justification string `json:"justification"`
}

// sarifDetails holds what SARIF has no place for. Its own fixes are edits, and ours are files to merge.
type sarifDetails struct {
	Remedy string       `json:"remedy"`
	Flows  []fleet.Flow `json:"flows,omitempty"`
	Fixes  []check.Fix  `json:"fixes,omitempty"`
}

// In a SARIF message, braces mark placeholders, and brackets before parentheses a link.
var escapeSARIF = strings.NewReplacer("{", "{{", "}", "}}", "](", "] (").Replace

// SARIF returns the findings as a log. Paths below dir become relative.
func (r *Report) SARIF(dir string) SARIFLog {
	run := sarifRun{ColumnKind: "unicodeCodePoints", Results: []sarifResult{}}
	run.Properties.Assumptions = r.assumptions
	driver := sarifDriver{Name: "plumbline", Version: version.String(), Rules: []sarifRule{}}
	for _, f := range r.findings {
		i := slices.IndexFunc(driver.Rules, func(rule sarifRule) bool { return rule.ID == f.ID })
		if i < 0 {
			kind, _ := check.Describe(string(f.ID)) // a test holds that every id has its kind
			i, driver.Rules = len(driver.Rules), append(driver.Rules, sarifRule{
				f.ID, sarifText{escapeSARIF(kind.Summary)}, sarifText{escapeSARIF(kind.Summary + " " + kind.Detail)}, sarifText{escapeSARIF(kind.Remedy)},
			})
		}
		result := sarifResult{
			RuleID: f.ID, RuleIndex: i, Level: f.Severity, Message: sarifText{escapeSARIF(line(f.Message))},
			Locations: sarifLocations(dir, f.Position), Properties: sarifDetails{f.Remedy, f.Flows, f.Fixes},
		}
		if f.Ignored != "" {
			result.Suppressions = []sarifSuppression{{"inSource", f.Ignored}}
		}
		run.Results = append(run.Results, result)
	}
	run.Tool.Driver = driver
	return SARIFLog{"https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json", "2.1.0", []sarifRun{run}}
}

func sarifLocations(dir string, pos cluster.Pos) []sarifLocation {
	if pos.File == "" {
		return nil
	}
	uri := url.URL{Path: relative(dir, pos.File)}
	if pos.File == input.StdinName {
		uri.Path = "stdin"
	} else if filepath.IsAbs(filepath.FromSlash(uri.Path)) {
		uri.Scheme, uri.Path = "file", "/"+strings.TrimPrefix(uri.Path, "/")
	}
	var l sarifLocation
	l.Physical.Artifact.URI = uri.String()
	if pos.Line > 0 {
		l.Physical.Region = sarifRegion{pos.Line, pos.Column}
	}
	return []sarifLocation{l}
}

// relative returns a path with slashes, from dir if it lies below it. A forge knows a file only by such a path.
func relative(dir, path string) string {
	if rel, err := filepath.Rel(dir, path); err == nil && filepath.IsAbs(path) && filepath.IsLocal(rel) {
		path = rel
	}
	return filepath.ToSlash(filepath.Clean(path))
}
