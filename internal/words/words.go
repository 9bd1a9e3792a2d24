// Package words reads the short descriptions that users type, and answers a wrong word with the nearest right one.
package words

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/softhca/softhca/internal/errs"
)

const (
	// mostListed is how many valid words an error still spells out.
	mostListed = 20
	// longestCompared bounds the cost of finding the nearest word.
	longestCompared = 64
)

// Find returns the index of word among the valid ones, whatever its letter case.
// what names its kind for the error, such as "key".
func Find(what, word string, valid []string) (int, error) {
	word = strings.TrimSpace(word)
	if i := slices.IndexFunc(valid, func(v string) bool { return strings.EqualFold(v, word) }); i >= 0 {
		return i, nil
	}
	return -1, Unknown(what, word, valid)
}

// Unknown returns the error for a word that is not among the valid ones.
func Unknown(what, word string, valid []string) error {
	if runes := []rune(word); len(runes) > longestCompared {
		word = string(runes[:longestCompared]) + "..."
	}
	if len(valid) == 0 {
		return errs.Invalid("there is no %s %q, nor any other", what, word)
	}
	var choice string
	if len(valid) > 1 && len(valid) <= mostListed {
		choice = fmt.Sprintf(" (there are %s)", strings.Join(valid, ", "))
	}
	return errs.Invalid("there is no %s %q; the nearest is %q%s", what, word, nearest(word, valid), choice)
}

// NoFile returns the error for a name that is neither a file's nor a description.
// unknown says why it is no description, which is no help if it is plainly meant as a path.
func NoFile(name string, unknown error) error {
	if strings.ContainsAny(name, "./") && !strings.Contains(name, "=") {
		return errs.Invalid("there is no file %.300q", name)
	}
	return errs.Invalid("there is no file %.300q, and %v", name, unknown)
}

// Counted puts a number before a noun with a regular plural.
func Counted[N ~int | ~int64 | ~uint32 | ~uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	if stem, found := strings.CutSuffix(thing, "ry"); found {
		thing = stem + "rie"
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// Switch reads on or off, true or false, 1 or 0, whatever the letter case and the spaces around.
func Switch(text string) (on, ok bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "on" || text == "off" {
		return text == "on", true
	}
	on, err := strconv.ParseBool(text)
	return on, err == nil
}

func nearest(word string, valid []string) (best string) {
	word, least := strings.ToLower(word), -1
	for _, v := range valid {
		if d := levenshtein.ComputeDistance(word, strings.ToLower(v)); least < 0 || d < least {
			best, least = v, d
		}
	}
	return best
}
