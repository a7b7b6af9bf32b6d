package show

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"unsafe"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// A form is one of the things that Terraform writes.
type form uint8

const (
	foreign form = iota
	shown
	rawState
	eventLog
	humanPlan
	wrapped // the JSON, after a wrapper's own lines
)

var (
	jsonOnLaterLine = regexp.MustCompile(`\n\{\s*"format_version":\s*"[\d.]+",\s*"(terraform_version|planned_values|values)"`)
	planInWords     = regexp.MustCompile(`(?m)^(\x1b\[\d+m)*(Terraform|OpenTofu) (used the selected providers|will perform the following actions)`)
)

// Recognize reports whether Terraform or OpenTofu wrote the file. It also claims the
// forms that cannot be read, so that no other parser quotes a secret from them.
func Recognize(data []byte) bool { return formOf(data) != foreign }

// view spares a copy of the file, to which nothing writes.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func rootOf(text string) node {
	trimmed := strings.TrimLeft(text, " \t\r\n")
	return node{trimmed, len(text) - len(trimmed)}
}

func formOf(data []byte) form {
	root := rootOf(view(data))
	if !root.isObject() {
		switch head := data[:min(len(data), 256<<10)]; {
		case bytes.Contains(head, []byte(`"format_version"`)) && jsonOnLaterLine.Match(head):
			return wrapped
		case (bytes.Contains(head, []byte("used the selected")) || bytes.Contains(head, []byte("will perform"))) && planInWords.Match(head):
			return humanPlan
		}
		return foreign
	}
	seen := map[string]bool{}
	for key, value := range root.members() {
		seen[key] = true
		body := seen["planned_values"] || seen["resource_changes"] || seen["prior_state"]
		switch {
		case body, seen["format_version"] && (seen["terraform_version"] || seen["values"] || seen["configuration"]):
			return shown
		case key == "configuration" && (value.get("root_module").exists() || value.get("provider_config").exists()):
			return shown // with sorted keys, and perhaps cut off before the others
		case seen["lineage"] && seen["serial"], seen["version"] && seen["terraform_version"]:
			return rawState
		case key == "@module" && strings.HasSuffix(value.text(), ".ui"):
			return eventLog
		}
	}
	if seen["format_version"] && len(seen) == 1 { // an empty state
		return shown
	}
	return foreign
}

const howToShow = "for a plan, run: terraform plan -out FILE && terraform show -json FILE\n\tfor a state, run: terraform show -json\n\ttofu takes the same arguments"

// refusal says why the file cannot be read, without a word from it.
func refusal(data []byte, r *ruler) (cluster.Problem, bool) {
	start := r.pos(0)
	switch formOf(data) {
	case rawState:
		return cluster.Problem{Pos: start, Message: "this is a raw Terraform state, whose format is Terraform's own", Remedy: "convert it with: terraform show -json FILE"}, true
	case eventLog:
		return cluster.Problem{Pos: start, Message: "this is the log that Terraform prints with -json, which holds no attributes", Remedy: howToShow}, true
	case humanPlan:
		return cluster.Problem{Pos: start, Message: "this is a Terraform plan as it is printed for people", Remedy: howToShow}, true
	case wrapped:
		return cluster.Problem{Pos: start, Message: "other text stands before the output of terraform show -json", Remedy: keepJSON}, true
	default:
	}
	if json.Valid(data) {
		return cluster.Problem{}, false
	}
	// The decoder's own messages quote the file, so they are not passed on.
	end := len(bytes.TrimRight(data, " \t\r\n"))
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data[:end], &struct{}{}))
	if !ok {
		return cluster.Problem{Pos: start, Message: "the Terraform JSON is damaged", Remedy: howToShow}, true
	}
	at, why := r.pos(max(int(syntax.Offset)-1, 0)), syntax.Error()
	switch {
	case strings.Contains(why, "after top-level value"):
		return cluster.Problem{Pos: at, Message: "other text follows the output of terraform show -json", Remedy: keepJSON}, true
	case strings.Contains(why, "unexpected end"), int(syntax.Offset) == end && strings.Contains(why, "' '"): // the end, within a word or number
		return document.CutOff(r.pos(end)), true
	default:
		return cluster.Problem{Pos: at, Message: "the Terraform JSON is damaged here", Remedy: howToShow}, true
	}
}

const keepJSON = "keep one JSON value in the file; in GitHub Actions, set terraform_wrapper or tofu_wrapper to false"
