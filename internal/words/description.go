package words

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/softhca/softhca/internal/errs"
)

// maxDescription leaves room for a list of some hundred hosts.
const maxDescription = 8 << 10

// Setting is a key, in lower case, and its value.
type Setting struct{ Key, Value string }

var settingStart = regexp.MustCompile(`(?:^|[\s,]+)([\pL\pN_-]+)\s*=`)

// Kind returns the first word of a description, in lower case, and the rest.
func Kind(description string) (kind, rest string) {
	kind = strings.TrimSpace(description)
	if i := strings.IndexFunc(kind, func(r rune) bool { return r == ':' || unicode.IsSpace(r) }); i >= 0 {
		kind, rest = kind[:i], strings.TrimPrefix(strings.TrimSpace(kind[i:]), ":")
	}
	return strings.ToLower(kind), strings.TrimSpace(rest)
}

// Settings reads "key=value,key=value", where spaces do as well as commas. A value runs to the
// next key, so it can be a list. Each key must be valid, and come once.
func Settings(text string, valid []string) (settings []Setting, err error) {
	if len(text) > maxDescription {
		return nil, errs.Invalid("it is %d bytes long, and the limit is %d", len(text), maxDescription)
	}
	starts := append(settingStart.FindAllStringSubmatchIndex(text, -1), []int{len(text)})
	if stray := trim(text[:starts[0][0]]); stray != "" {
		return nil, errs.Invalid("%.80q is not of the form key=value; the keys are %s", stray, strings.Join(valid, ", "))
	}
	seen := map[string]bool{}
	for i, at := range starts[:len(starts)-1] {
		s := Setting{strings.ToLower(text[at[2]:at[3]]), trim(text[at[1]:starts[i+1][0]])}
		if _, err := Find("key", s.Key, valid); err != nil {
			return nil, err
		}
		switch {
		case seen[s.Key]:
			return nil, errs.Invalid("%s is given twice; keep one", s.Key)
		case s.Value == "":
			return nil, errs.Invalid("%s has no value", s.Key)
		}
		seen[s.Key], settings = true, append(settings, s)
	}
	return settings, nil
}

func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
