package words_test

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/words"
)

var keys = []string{"rate", "link", "max-slots"}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want EINVAL with %s", err, want)
	}
}

func TestFind(t *testing.T) {
	if i, err := words.Find("key", " LINK ", keys); i != 1 || err != nil {
		t.Errorf("found %d, %v; want 1", i, err)
	}
	for word, want := range map[string]string{
		"LNIK":                     `there is no key "LNIK"; the nearest is "link" (there are rate, link, max-slots)`,
		"\x1b[2J":                  `there is no key "\x1b[2J"`,
		strings.Repeat("é", 1<<20): `"` + strings.Repeat("é", 64) + `..."`,
	} {
		_, err := words.Find("key", word, keys)
		wantError(t, err, want)
	}
	wantError(t, words.Unknown("host", "a", nil), `there is no host "a", nor any other`)
	if err := words.Unknown("host", "a", slices.Repeat([]string{"b"}, 21)); !strings.HasSuffix(err.Error(), `"b"`) {
		t.Errorf("%v spells out a long list", err)
	}
}

func TestSwitch(t *testing.T) {
	for want, texts := range map[[2]bool][]string{
		{true, true}:   {"on", " ON\n", "tRue", "1"},
		{false, true}:  {"off", "\tOff ", "FALSE", "0"},
		{false, false}: {"", " ", "of", "2"},
	} {
		for _, text := range texts {
			if on, ok := words.Switch(text); [2]bool{on, ok} != want {
				t.Errorf("%q gives %v, %v; want %v", text, on, ok, want)
			}
		}
	}
}

func TestKind(t *testing.T) {
	for text, want := range map[string][2]string{
		"":                   {"", ""},
		"Drop":               {"drop", ""},
		"drop:link=a:b":      {"drop", "link=a:b"},
		"\tDROP : rate=1%\n": {"drop", "rate=1%"},
		"drop\tlink=A:b":     {"drop", "link=A:b"},
	} {
		if kind, rest := words.Kind(text); [2]string{kind, rest} != want {
			t.Errorf("%q is %q and %q, want %q", text, kind, rest, want)
		}
	}
}

func TestSettings(t *testing.T) {
	want := []words.Setting{{Key: "link", Value: "A:b,c"}, {Key: "max-slots", Value: "2"}}
	for _, text := range []string{"link=A:b,c,max-slots=2", "LINK = A:b,c\tMax-Slots = 2", ", link=A:b,c ,\r\n max-slots=2,"} {
		if got, err := words.Settings(text, keys); !slices.Equal(got, want) {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"1%,link=a":                      `"1%" is not of the form key=value; the keys are rate, link, max-slots`,
		strings.Repeat("x", 8000):        `"` + strings.Repeat("x", 80) + `" is not of the form`,
		"rat=1":                          `the nearest is "rate"`,
		"rate=1,RATE=2":                  "rate is given twice",
		"rate=,link=a":                   "rate has no value",
		strings.Repeat("rate=1,", 1<<20): "the limit is 8192",
	} {
		_, err := words.Settings(text, keys)
		wantError(t, err, want)
	}
}

// Whatever is accepted means the same once it is written out again.
func FuzzDescription(f *testing.F) {
	f.Add("drop:rate=1%,link=a:b")
	f.Add(" Drop  MAX-SLOTS = 1, 2 rate==")
	f.Fuzz(func(t *testing.T, text string) {
		_, rest := words.Kind(text)
		settings, err := words.Settings(rest, keys)
		if err != nil {
			wantError(t, err, "")
			return
		}
		var written []string
		for _, s := range settings {
			if written = append(written, s.Key+"="+s.Value); !slices.Contains(keys, s.Key) || s.Value == "" {
				t.Errorf("%q gives %v", text, s)
			}
		}
		if again, err := words.Settings(strings.Join(written, ","), keys); !slices.Equal(again, settings) {
			t.Errorf("%q gives %v, and then %v, %v", text, settings, again, err)
		}
	})
}
