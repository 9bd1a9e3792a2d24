//go:build linux

package verbstest_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// recorder is a test that keeps its reports, and ends when it is told to.
type recorder struct {
	testing.TB
	cleanups     []func()
	errors, logs string
}

func (r *recorder) Cleanup(f func())                  { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Failed() bool                      { return r.errors != "" }
func (r *recorder) Errorf(format string, args ...any) { r.errors += fmt.Sprintf(format, args...) }
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf(format, args...) }
func (r *recorder) Logf(format string, args ...any)   { r.logs += fmt.Sprintf(format, args...) }

func (r *recorder) end() {
	for _, f := range slices.Backward(r.cleanups) {
		f()
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestLeaksAreReported(t *testing.T) {
	for says, leak := range map[string]func(*verbstest.Fabric, *verbstest.End) error{
		"1 protection domain":  func(_ *verbstest.Fabric, e *verbstest.End) error { return errOf(e.Device.AllocPD()) },
		"1 completion channel": func(_ *verbstest.Fabric, e *verbstest.End) error { return errOf(e.Device.CreateCompChannel()) },
		"a region of 123 B":    func(_ *verbstest.Fabric, e *verbstest.End) error { return errOf(e.PD.AllocMR(123, 0)) },
		"a completion queue of 7 entries": func(_ *verbstest.Fabric, e *verbstest.End) error {
			return errOf(e.Device.CreateCQ(verbs.CQInitAttr{CQE: 7}))
		},
		"in RESET": func(_ *verbstest.Fabric, e *verbstest.End) error {
			return errOf(e.PD.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: e.CQ, RecvCQ: e.CQ}))
		},
		"device hca0": func(f *verbstest.Fabric, _ *verbstest.End) error {
			device, err := verbs.Open(t.Context(), "", f.Config())
			if err == nil {
				t.Cleanup(func() { _ = device.Close() })
			}
			return err
		},
	} {
		r := &recorder{TB: t}
		fabric := verbstest.New(r, nil)
		if err := leak(fabric, fabric.End(nil)); err != nil {
			t.Error(err)
		}
		if r.end(); !strings.Contains(r.errors, says) {
			t.Errorf("the report %q does not say %q", r.errors, says)
		}
	}
}

func TestATidyTestPasses(t *testing.T) {
	r := &recorder{TB: t}
	fabric := verbstest.New(r, nil)
	a, _ := fabric.Pair(nil)
	if err := a.QP.Close(); err != nil { // a test may close what the fabric made
		t.Error(err)
	}
	if r.end(); r.errors+r.logs != "" {
		t.Errorf("it reported %q and logged %q", r.errors, r.logs)
	}
	if _, err := os.Stat(fabric.Config().Socket); !os.IsNotExist(err) {
		t.Errorf("the socket is still there: %v", err)
	}
}

func TestAWaitInVainRecallsSendSignaled(t *testing.T) {
	defer func(usual time.Duration) { *verbstest.Patience = usual }(*verbstest.Patience)
	*verbstest.Patience = time.Millisecond
	r := &recorder{TB: t}
	a, b := verbstest.New(r, nil).Pair(nil)
	if _, err := a.QP.PostSend(verbs.SendWR{Opcode: verbs.OpRDMAWrite, Inline: []byte{1}, Remote: b.MR.Remote().At(0)}); err != nil {
		t.Error(err)
	}
	a.Wait()
	if r.end(); !strings.Contains(r.errors, "SendSignaled") {
		t.Errorf("it reported %q", r.errors)
	}
}

func TestAFailedTestGetsExplanationsInPlaceOfLeaks(t *testing.T) {
	r := &recorder{TB: t}
	a, _ := verbstest.New(r, nil).Pair(nil)
	if _, err := a.Device.AllocPD(); err != nil {
		t.Error(err)
	}
	if _, err := a.QP.PostSend(verbs.SendWR{Opcode: verbs.OpRDMAWrite, Inline: []byte{1}}); err != nil {
		t.Error(err)
	}
	a.Wait()
	r.Errorf("its own failure")
	if r.end(); r.errors != "its own failure" || !strings.Contains(r.logs, "the key was never set") {
		t.Errorf("it reported %q and logged %q", r.errors, r.logs)
	}
}

func TestAFailedTestGetsTheTablesOfWhatItClosed(t *testing.T) {
	r := &recorder{TB: t}
	fabric := verbstest.New(r, nil)
	stuck, _ := fabric.Pair(nil)
	broken, _ := fabric.Pair(nil)
	err := errors.Join(
		errOf(stuck.QP.PostSend(verbs.SendWR{Opcode: verbs.OpSend})),
		errOf(broken.QP.PostSend(verbs.SendWR{Opcode: verbs.OpRDMAWrite, Inline: []byte{1}})))
	if err != nil || errOf(broken.PD.AllocMR(8, verbs.AccessRemoteWrite)) == nil {
		t.Fatal("the set-up went wrong:", err)
	}
	broken.Wait()
	for fabric.Counters().RNRNAKs == 0 {
		runtime.Gosched()
	}
	err = errors.Join(stuck.QP.Close(), broken.Device.Close())
	for range 100 { // these must not crowd the others out
		err = errors.Join(err, fabric.End(nil).Device.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	r.Errorf("its own failure")
	r.end()
	open, rest, _ := strings.Cut(r.logs, "closed queue pairs")
	closed, explanations, _ := strings.Cut(rest, "verbstest: errors:")
	for text, words := range map[string][]string{
		open:         {"STATE", "failure: it refused a request"},
		closed:       {stuck.QP.Num().String(), "1/128", "waiting: the peer has no receive posted", "failure: request 0 failed"},
		explanations: {"the key was never set", "needs AccessLocalWrite"},
	} {
		for _, word := range words {
			if !strings.Contains(text, word) {
				t.Errorf("%q is missing from:\n%s", word, text)
			}
		}
	}
}

func TestEnvironNamesTheSocket(t *testing.T) {
	t.Setenv("HCAD_SOCKET", "overridden")
	fabric := verbstest.New(t, nil)
	if env := fabric.Environ(); env[len(env)-1] != "HCAD_SOCKET="+fabric.Config().Socket {
		t.Errorf("the last variable, which wins, is %q", env[len(env)-1])
	}
}
