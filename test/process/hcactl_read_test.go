//go:build linux

package process

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// hcactl runs a command that must succeed, and returns what it printed.
func (d *daemon) hcactl(args string) string {
	d.t.Helper()
	stdout, stderr := run(d.t, program("hcactl", append(strings.Fields(args), "--socket", d.socket)...), 0)
	if stderr != "" {
		d.t.Errorf("hcactl %s complained: %s", args, stderr)
	}
	return stdout
}

// awaitShown returns the output of a command once it has these words.
func (d *daemon) awaitShown(args, words string) (text string) {
	d.t.Helper()
	eventually(d.t, "hcactl "+args+" to say "+words, func() bool {
		text = d.hcactl(args)
		return strings.Contains(text, words)
	})
	return text
}

// awaitLogged waits for a line of the log that has all of the words.
func (d *daemon) awaitLogged(words ...string) {
	d.t.Helper()
	eventually(d.t, "the log to say "+strings.Join(words, " and "), func() bool {
		return slices.ContainsFunc(strings.Split(d.stderr.String(), "\n"), func(line string) bool {
			return !slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(line, w) })
		})
	})
}

// objectsIn decodes the output of --json.
func objectsIn[Row any](t *testing.T, text string) (rows []Row) {
	t.Helper()
	for line := range strings.Lines(text) {
		var row Row
		check(t, json.Unmarshal([]byte(line), &row))
		rows = append(rows, row)
	}
	return rows
}

// objectWhere returns the first object in the output of --json that matches.
func objectWhere[Row any](t *testing.T, text string, matches func(Row) bool) Row {
	t.Helper()
	rows := objectsIn[Row](t, text)
	i := slices.IndexFunc(rows, matches)
	if i < 0 {
		t.Fatalf("the object is not among:\n%s", text)
	}
	return rows[i]
}

// wantCells finds a table's row by its value in one column, and checks cells given as HEAD=value.
func wantCells(t *testing.T, table, column, value, cells string) {
	t.Helper()
	lines := strings.Split(table, "\n")
	heads := strings.Fields(lines[0])
	for _, line := range lines[1:] {
		row := strings.Fields(line)
		if len(row) < len(heads) || line[0] == ' ' || row[slices.Index(heads, column)] != value {
			continue
		}
		for cell := range strings.FieldsSeq(cells) {
			if head, want, _ := strings.Cut(cell, "="); row[slices.Index(heads, head)] != want {
				t.Errorf("the row with %s %s lacks %s:\n%s", column, value, cell, table)
			}
		}
		return
	}
	t.Errorf("no row has %s %s:\n%s", column, value, table)
}

func patientContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
