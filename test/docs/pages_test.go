package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const root = "../.."

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func read(path string) string { return string(must(os.ReadFile(filepath.Join(root, path)))) }

// glob returns paths from the root.
func glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		for _, path := range must(filepath.Glob(filepath.Join(root, pattern))) {
			paths = append(paths, must(filepath.Rel(root, path)))
		}
	}
	return paths
}

func pages() []string { return glob("README.md", "docs/*.md") }

type block struct{ place, text string }

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// blocks returns every page's fenced blocks of one language.
func blocks(t *testing.T, language string) (found []block) {
	for _, page := range pages() {
		text := read(page)
		for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
			if text[at[2]:at[3]] == language {
				line := strings.Count(text[:at[0]], "\n") + 1
				found = append(found, block{filepath.Base(page) + ":" + strconv.Itoa(line), text[at[4]:at[5]]})
			}
		}
	}
	if len(found) == 0 {
		t.Fatalf("the pages have no %s blocks", language)
	}
	return found
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading, punctuation := regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	for _, page := range pages() {
		for _, m := range link.FindAllStringSubmatch(fenced.ReplaceAllString(read(page), ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			isAnchor := func(h []string) bool {
				return strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(h[1], "")), " ", "-") == m[2]
			}
			if len(glob(target)) == 0 || m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(target), -1), isAnchor) {
				t.Errorf("%s has the dead link %s", page, m[0][1:])
			}
		}
	}
}
