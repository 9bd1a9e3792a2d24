//go:build amd64 || arm64

package sys

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	posterVariable = "SOFTHCA_TEST_POSTER"
	testLease      = 2
)

// board is what the test shares with its poster.
type board struct {
	lease, target uint64
	start         uint64 // the number of an operation, plus 1
	outcome       uint64 // 1 if it was refused, 2 if it was done
}

var leasedOperations = []func(l *Lease, p *uint64) bool{
	func(l *Lease, p *uint64) bool { return l.Store64(p, 1) },
	func(l *Lease, p *uint64) bool { return l.Store32((*uint32)(unsafe.Pointer(p)), 1) },
	func(l *Lease, p *uint64) bool { return l.Store8((*byte)(unsafe.Pointer(p)), 1) },
	func(l *Lease, p *uint64) bool { _, done := l.Add(p, 1); return done },
	func(l *Lease, p *uint64) bool { _, done := l.CompareSwap(p, 0, 1); return done },
}

func mapBoard(t *testing.T, file FD) *board {
	mapped, err := file.Map(0, uint64(os.Getpagesize()))
	if err != nil {
		t.Fatal(err)
	}
	return (*board)(unsafe.Pointer(&mapped[0]))
}

func post(t *testing.T) {
	runtime.LockOSThread()
	b := mapBoard(t, 3)
	lease, err := NewLease(&b.lease, testLease)
	if err != nil {
		t.Fatal(err)
	}
	fmt.Println(unix.Gettid())
	for {
		if number := atomic.LoadUint64(&b.start); number != 0 {
			b.start = 0
			outcome := uint64(1)
			if leasedOperations[number-1](lease, &b.target) {
				outcome = 2
			}
			atomic.StoreUint64(&b.outcome, outcome)
		}
	}
}

// The poster is stopped at each instruction of each operation in turn, and finds the lease closing.
func TestLeaseClosesAtEveryInstruction(t *testing.T) {
	if os.Getenv(posterVariable) != "" {
		post(t)
	}
	if testing.Short() {
		t.Skip("an emulator cannot trace")
	}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	file, err := NewMemoryFile("board", uint64(os.Getpagesize()))
	check(err)
	b, passed := mapBoard(t, file), os.NewFile(uintptr(file), "board")
	defer func() { check(passed.Close()) }()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), posterVariable+"=1", "GODEBUG=asyncpreemptoff=1"), []*os.File{passed}
	out, err := cmd.StdoutPipe()
	check(err)
	check(cmd.Start())
	var tid int
	defer func() {
		_ = cmd.Process.Kill()
		_, _ = unix.Wait4(tid, nil, unix.WALL, nil)
		_ = cmd.Wait()
	}()
	_, err = fmt.Fscan(bufio.NewReader(out), &tid)
	check(err)

	runtime.LockOSThread()
	if err := unix.PtraceSeize(tid); err != nil {
		t.Skip("cannot trace:", err)
	}
	await := func(err error) {
		t.Helper()
		check(err)
		_, err = unix.Wait4(tid, nil, unix.WALL, nil)
		check(err)
	}
	await(unix.PtraceInterrupt(tid))
	for number := range leasedOperations {
		for steps, stored := 0, false; !stored; steps++ {
			*b = board{lease: testLease, start: uint64(number + 1)}
			for b.start != 0 {
				await(unix.PtraceSingleStep(tid))
			}
			for range steps {
				await(unix.PtraceSingleStep(tid))
			}
			// A step makes arm64's exclusive store fail, so its atomics never get further.
			if stored = b.target != 0; steps > 100 && runtime.GOARCH == "arm64" {
				check(unix.PtraceCont(tid, 0))
				for atomic.LoadUint64(&b.outcome) == 0 {
					Yield()
				}
				await(unix.PtraceInterrupt(tid))
				break
			}
			b.lease |= LeaseClosing
			check(unix.PtraceCont(tid, int(leaseSignals[0])))
			for atomic.LoadUint64(&b.outcome) == 0 {
				Yield()
			}
			await(unix.PtraceInterrupt(tid))
			if b.target > 1 || (b.target == 1) != stored || (b.outcome == 2) != stored {
				t.Fatalf("operation %d, after %d steps: stored by then: %v; in the end: %+v", number, steps, stored, *b)
			}
		}
	}
}
