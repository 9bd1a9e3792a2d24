package fabric

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/words"
)

type shape int

const (
	scalar shape = iota
	list
	table
)

// value is something that a preset or a file gives. Whether it was a number or a string is
// forgotten, so that both are read by the same code. A nil value is one that was left out.
type value struct {
	key   string // in lower case; a list's items have the list's
	line  int    // 0 in a preset
	shape shape
	text  string
	items []*value
}

// lineError is a mistake on a line of a file.
type lineError struct {
	line int
	error
}

// located puts the name of a preset or file before an error, with the line if it has one.
func located(name string, err error) error {
	if at, ok := errors.AsType[lineError](err); ok && at.line > 0 {
		name = position(name, at.line)
	}
	return errs.Invalid("%s", printable(name+": "+err.Error()))
}

func position(file string, line int) string { return fmt.Sprintf("%s:%d", file, line) }

// printable escapes whatever a terminal would act on.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// short cuts text to a length that suits an error.
func short(text string) string {
	if cut := fmt.Sprintf("%.80s", text); len(cut) < len(text) {
		return cut + "..."
	}
	return text
}

// blame gives v's line to an error that has none yet.
func (v *value) blame(err error) error {
	if _, placed := errors.AsType[lineError](err); placed || err == nil || v == nil {
		return err
	}
	return lineError{v.line, err}
}

func (v *value) errorf(format string, args ...any) error { return v.blame(fmt.Errorf(format, args...)) }

// mustBe returns the error for a value that is not what its key wants.
func (v *value) mustBe(format string, args ...any) error {
	is := [...]string{scalar: strconv.Quote(short(v.text)), list: "a list", table: "a table"}[v.shape]
	return v.errorf("%s must be %s, not %s", v.key, fmt.Sprintf(format, args...), is)
}

// get returns what a table has for a key, or nil.
func (v *value) get(key string) *value {
	for _, item := range v.items {
		if item.key == key {
			return item
		}
	}
	return nil
}

// only refuses a table's first key that is not valid.
func (v *value) only(valid []string) error {
	for _, item := range v.items {
		if _, err := words.Find("key", item.key, valid); err != nil {
			return item.blame(err)
		}
	}
	return nil
}

func (v *value) number(otherwise, least, most int) (int, error) {
	if v == nil {
		return otherwise, nil
	}
	n, err := strconv.Atoi(v.text)
	if err != nil || n < least || n > most {
		return 0, v.mustBe("a whole number from %d to %d", least, most)
	}
	return n, nil
}

// numbers reads a list, or text in which one of the separators stands between numbers.
func (v *value) numbers(separators string, longest, least, most int) ([]int, error) {
	items := v.items
	switch v.shape {
	case table:
		return nil, v.mustBe("a list of numbers")
	case scalar:
		for text := v.text; len(items) <= longest; {
			end := strings.IndexAny(text, separators)
			if end < 0 {
				items = append(items, &value{key: v.key, line: v.line, text: strings.TrimSpace(text)})
				break
			}
			items = append(items, &value{key: v.key, line: v.line, text: strings.TrimSpace(text[:end])})
			text = text[end+1:]
		}
	}
	if len(items) == 0 || len(items) > longest {
		return nil, v.errorf("%s must list from 1 to %d numbers", v.key, longest)
	}
	numbers := make([]int, len(items))
	for i, item := range items {
		var err error
		if numbers[i], err = item.number(0, least, most); err != nil {
			return nil, fmt.Errorf("each of %w", err)
		}
	}
	return numbers, nil
}

// word returns the index of v among the valid words, or 0 if it was left out.
func (v *value) word(valid []string) (int, error) {
	if v == nil {
		return 0, nil
	}
	if v.shape != scalar {
		return 0, v.mustBe("one of %s", strings.Join(valid, ", "))
	}
	i, err := words.Find(v.key, v.text, valid)
	return i, v.blame(err)
}

func (v *value) latency(otherwise time.Duration) (time.Duration, error) {
	if v == nil {
		return otherwise, nil
	}
	latency, ok := parseLatency(v.text)
	if !ok {
		return 0, v.mustBe("a time from 0 to %v, such as 100ns", maxLatency)
	}
	return latency, nil
}

func (v *value) speed(otherwise Speed) (Speed, error) {
	if v == nil {
		return otherwise, nil
	}
	if v.shape != scalar {
		return Speed{}, v.mustBe("a speed such as edr4x or 100Gbps/2us")
	}
	speed, err := parseSpeed(v.text)
	return speed, v.blame(err)
}
