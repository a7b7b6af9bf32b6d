package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A choice is a flag that takes one of a few words.
type choice struct {
	value string
	words []string
}

func (c *choice) Set(word string) error {
	if word = strings.ToLower(word); !slices.Contains(c.words, word) {
		return errors.New(spelling.Hint(word, c.words))
	}
	c.value = word
	return nil
}

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return "word" }
