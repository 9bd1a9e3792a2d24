package show

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
)

// table is aligned rows, each of which may have notes below it. Explanations are
// notes, because they are too long for a column. The zero table has no heads, and takes no notes.
type table struct {
	rows  [][]string
	notes map[int]string // by row
}

func newTable(heads string) *table {
	return &table{rows: [][]string{strings.Fields(heads)}, notes: map[int]string{}}
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = harmless(fmt.Sprint(cell))
	}
	t.rows = append(t.rows, texts)
}

// note adds a line below the latest row, unless text is empty.
func (t *table) note(label, text string) {
	if text != "" {
		t.notes[len(t.rows)-1] += fmt.Sprintf("    %s: %s\n", label, harmless(text))
	}
}

// lines leaves out the HOST column if it is empty, as it is without a fabric.
func (t *table) lines() (lines []string) {
	host := slices.Index(t.rows[0], "HOST")
	unused := t.notes != nil && host >= 0 && !slices.ContainsFunc(t.rows[1:], func(row []string) bool { return row[host] != "" })
	for _, row := range t.rows {
		if unused {
			row = slices.Concat(row[:host], row[host+1:])
		}
		lines = append(lines, strings.Join(row, "\t"))
	}
	return lines
}

func (t *table) String() string {
	var aligned, out strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, strings.Join(t.lines(), "\n")) // a Builder cannot fail
	_ = w.Flush()
	for i, line := range strings.Split(aligned.String(), "\n") {
		out.WriteString(line + "\n" + t.notes[i])
	}
	return out.String()
}

// harmless spells out what a terminal might act on, such as escapes, line breaks and
// changes of direction. Bytes that are not UTF-8 become U+FFFD.
func harmless(text string) string {
	return replaceUnprintable(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

func replaceUnprintable(text string, spell func(rune) string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(spell(r))
		}
	}
	return out.String()
}

// JSON returns one object a line. It too is harmless on a terminal.
func JSON[Row any](rows []Row) (string, error) {
	var out strings.Builder
	for _, row := range rows {
		line, err := json.Marshal(row)
		if err != nil {
			return "", err
		}
		// Marshal lets DEL and the C1 controls through. They can only be within strings.
		out.WriteString(replaceUnprintable(string(line), func(r rune) (escaped string) {
			for _, unit := range utf16.AppendRune(nil, r) {
				escaped += fmt.Sprintf(`\u%04x`, unit)
			}
			return escaped
		}) + "\n")
	}
	return out.String(), nil
}
