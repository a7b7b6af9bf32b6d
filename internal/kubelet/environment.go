package kubelet

import (
	"regexp"
	"strings"
)

// The kubelet's packages pass this variable on, after all their other flags.
const variable = "KUBELET_EXTRA_ARGS"

// marker starts the comment that says which of the variable's flags are ours.
const marker = "# plumbline node up added: "

var (
	assignment = regexp.MustCompile(`(?m)^[ \t]*` + variable + `[ \t]*=[ \t]*["']?`)
	markerLine = regexp.MustCompile(`(?m)^` + marker + `(.*)\n`)
	comment    = regexp.MustCompile(`(?m)^[ \t]*[#;].*$`)
	anyName    = regexp.MustCompile(`(?m)^[ \t]*\w+[ \t]*=`)
	plainWord  = regexp.MustCompile(`^[\w@%+=:,./-]+$`)
)

// An Environment is the text of a systemd EnvironmentFile, such as /etc/default/kubelet.
type Environment string

// Plain reports whether a flag stays one word, whatever quotes it is put in.
func Plain(flag string) bool { return plainWord.MatchString(flag) }

// With returns the file with our flags, which must be [Plain], in place of those
// that it had. They go ahead of the user's own, which therefore win.
func (e Environment) With(flags ...string) Environment {
	text, ours := string(e.Without()), strings.Join(flags, " ")
	if ours == "" {
		return Environment(text)
	}
	note := marker + ours + "\n"
	matches := assignment.FindAllStringIndex(text, -1)
	if len(matches) == 0 {
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		return Environment(text + note + variable + `="` + ours + "\"\n")
	}
	line, value := matches[len(matches)-1][0], matches[len(matches)-1][1]
	return Environment(text[:line] + note + text[line:value] + ours + " " + text[value:])
}

// Without returns the file as it would be had [Environment.With] never touched it.
func (e Environment) Without() Environment {
	text := string(e)
	at := markerLine.FindStringSubmatchIndex(text)
	if at == nil {
		return e
	}
	before, ours, after := text[:at[0]], text[at[2]:at[3]], text[at[1]:]
	if rest, wholeLine := strings.CutPrefix(after, variable+`="`+ours+"\"\n"); wholeLine {
		return Environment(before + rest)
	}
	// The user may have put flags between ours since, or changed one, which makes it theirs.
	for flag := range strings.FieldsSeq(ours) {
		word := regexp.MustCompile(`(?m)` + regexp.QuoteMeta(flag) + `(?: |(["']|$))`)
		if m := word.FindStringSubmatchIndex(after); m != nil {
			end := m[1]
			if m[2] >= 0 {
				end = m[2]
			}
			after = after[:m[0]] + after[end:]
		}
	}
	return Environment(before + after)
}

// Ours returns the flags that [Environment.With] put in.
func (e Environment) Ours() string {
	if m := markerLine.FindStringSubmatch(string(e)); m != nil {
		return m[1]
	}
	return ""
}

// Flag returns the value that the file gives a kubelet flag, in any variable.
func (e Environment) Flag(name string) (value string, found bool) {
	return Flag(anyName.ReplaceAllString(comment.ReplaceAllString(string(e), ""), " "), name)
}
