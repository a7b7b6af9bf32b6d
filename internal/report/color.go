package report

import (
	"io"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// Colored is a writer on which the text reports use colour.
type Colored struct{ io.Writer }

// A style is the parameter of a terminal's SGR sequence. The empty one changes nothing.
type style string

const (
	bold   style = "1"
	red    style = "1;31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

func paint(w io.Writer, s style, text string) string {
	if _, colored := w.(Colored); !colored || s == "" || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// styleOf is the colour of a verdict, a severity or the lab's judgement, told by its first word.
func styleOf(text string) style {
	switch word, _, _ := strings.Cut(text, " "); word {
	case string(cluster.Delivered), agree:
		return green
	case string(cluster.Dropped), string(cluster.Partial), string(check.Error), disagree:
		return red
	case string(cluster.Unknown), string(check.Warning):
		return yellow
	case string(check.Note):
		return cyan
	default:
		return ""
	}
}

// judged paints a text in the colour that it calls for.
func judged(w io.Writer, text string) string { return paint(w, styleOf(text), text) }
