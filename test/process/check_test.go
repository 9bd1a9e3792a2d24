//go:build linux

package process

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// failer lets tests and their children share helpers.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// inChild fails by ending the process. The test then shows what it printed.
type inChild struct{}

func (inChild) Helper() {}

func (inChild) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(text, w) {
			t.Errorf("%q does not say %q", text, w)
		}
	}
}

func wantError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v; want one that matches %q", err, target)
	}
	wantWords(t, err.Error(), words...)
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	left, err := os.ReadDir(dir)
	check(t, err)
	if len(left) > 0 {
		t.Errorf("left behind in %s: %v", dir, left)
	}
}

// eventually polls a condition that nothing announces.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// begin runs a call that may block; await fetches its result.
func begin(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func await(t *testing.T, what string, result <-chan error) error {
	t.Helper()
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
		t.Fatalf("%s hangs", what)
		return nil
	}
}

// awaitParked waits until a goroutine sleeps inside the named function. It sees
// the whole process, so it is not for parallel tests.
func awaitParked(t *testing.T, function string) {
	t.Helper()
	buf := make([]byte, 1<<20)
	eventually(t, "a goroutine to park in "+function, func() bool {
		stacks := strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n")
		return slices.ContainsFunc(stacks, func(stack string) bool {
			state, _, _ := strings.Cut(stack, "\n")
			return strings.Contains(stack, function) && regexp.MustCompile(`\[(select|IO wait|syscall)`).MatchString(state)
		})
	})
}
