// Package spelling helps a person from a mistyped word to the right one.
package spelling

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Closest returns the choice that word most likely misspells, if any is near.
func Closest(word string, choices []string) (string, bool) {
	const longestWord = 64 // keeps the quadratic distance cheap on hostile input
	if len(word) > longestWord {
		return "", false
	}
	best, limit := "", max(2, len(word)/3)+1
	for _, choice := range choices {
		d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice))
		if d < limit && d < len(choice) {
			best, limit = choice, d
		}
	}
	return best, best != ""
}

// Hint is the remedy for a word that is not among the choices.
func Hint(word string, choices []string) string {
	if len(choices) == 0 {
		return "there are none"
	}
	list := strings.Join(choices, ", ")
	if near, ok := Closest(word, choices); ok {
		return fmt.Sprintf("did you mean %q? (choices: %s)", near, list)
	}
	return "use one of: " + list
}
