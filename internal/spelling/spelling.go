// Package spelling offers words to a person: the one that they mistyped, or the first few of a list.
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

// Abridge lists the first few items, and counts the rest.
func Abridge[T any](items []T, shown int) string {
	words := make([]string, min(len(items), shown))
	for i := range words {
		words[i] = fmt.Sprint(items[i])
	}
	text := strings.Join(words, ", ")
	if more := len(items) - shown; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

// ShellWord quotes the text, if a shell would act on any of it.
func ShellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
