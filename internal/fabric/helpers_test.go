package fabric_test

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

const examples = "../../examples/fabrics/"

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// wantError also asserts what holds for every error: it is EINVAL, and one short line of text.
func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want EINVAL with %s", err, want)
	} else if text := err.Error(); len(text) > 4096 || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		t.Errorf("the error %q is not fit for a terminal", text)
	}
}

// forms returns a file as it might also have been typed or saved.
func forms(text string) map[string]string {
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	return map[string]string{
		"as it is":   text,
		"CRLF":       strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":         strings.ReplaceAll(text, "\n", "\r"),
		"BOM":        "\ufeff" + text,
		"UTF-16":     string(wide),
		"upper case": strings.ToUpper(text),
		"spaced":     strings.NewReplacer("\n", " \t\n\n  ", " = ", "\t=  ", ":", " : ").Replace(text),
		"pasted":     strings.ReplaceAll(text, " ", "\u00a0"),
		"commented":  "# caf\xe9\n" + strings.ReplaceAll(text, "\n", " # x = 1\n"),
	}
}
