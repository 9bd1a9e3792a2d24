//go:build linux

package process

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/verbs"
)

// roles are what the test binary does as a child.
var roles = map[string]func(failer){
	"peer":        obey,
	"successor":   succeed,
	"descriptors": func(t failer) { fmt.Print(inheritedDescriptors(t)) },
	"linger":      func(failer) { _, _ = io.Copy(io.Discard, os.Stdin) },
	"signals":     reportSignals,
	"bad key":     useBadKey,
}

// memory is a kind of region.
type memory string

const (
	allocated memory = "alloc"
	heap      memory = "heap"
	// fixed is private memory at an address that another program can choose too.
	fixed memory = "fixed"
)

// child is the state of the role "peer".
type child struct {
	*end
	qp     *verbs.QP
	remote verbs.RemoteRegion
	sent   uint64
}

// obey carries out the orders on stdin, one a line, and answers each when it is done.
func obey(t failer) {
	c := &child{end: newEnd(t, "")}
	switch memory(os.Args[1]) {
	case heap:
		c.mr = c.register(make([]byte, regionSize))
	case fixed:
		c.mr = c.register(mapFixed(t))
	}
	c.qp = c.newQP()
	fmt.Println("card", card{c.qp.Endpoint(), c.mr.Remote()})

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var order string
		var args [3]string
		_, _ = fmt.Sscan(lines.Text(), &order, &args[0], &args[1], &args[2]) // most have fewer
		fmt.Println("done", c.carryOut(order, args))
	}
}

func (c *child) carryOut(order string, args [3]string) (answer any) {
	number := func(i int) int {
		n, err := strconv.Atoi(args[i])
		check(c.t, err)
		return n
	}
	switch order {
	case "connect":
		var theirs card
		check(c.t, json.Unmarshal([]byte(args[0]), &theirs))
		check(c.t, c.qp.Connect(theirs.Endpoint, nil))
		c.remote = theirs.Region
	case "load":
		return c.mr.Load64(number(0))
	case "send":
		c.send(number(0))
	case "send-and-stop":
		c.sendThen(number(0), func() { check(c.t, syscall.Kill(os.Getpid(), syscall.SIGSTOP)) })
	case "send-with-alarm":
		setAlarm(c.t, syscall.Signal(number(1)), int64(number(2)))
		c.send(number(0))
	case "burst-with-alarm":
		setAlarm(c.t, syscall.SIGSTOP, int64(number(2)))
		c.burst(verbs.Opcode(number(1)), number(0))
	case "send-and-spawn":
		c.sendAndSpawn(number(0))
	case "unmap":
		check(c.t, unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(c.mr.Bytes())), regionSize))
	case "write":
		c.do(c.qp, verbs.SendWR{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{c.mr.SGE(0, number(0))}, Remote: c.remote.At(0)})
	case "exec":
		check(c.t, os.Setenv(roleVariable, "successor"))
		check(c.t, syscall.Exec(self, []string{self}, os.Environ()))
	case "wait-under-signals":
		c.waitUnderSignals(number(0))
	default:
		c.t.Fatalf("no such order: %q", order)
	}
	return "ok"
}

// setAlarm has the kernel send s to this process after some nanoseconds. Unlike a
// signal from the test, that lands within a burst however the two are scheduled.
func setAlarm(t failer, s syscall.Signal, after int64) {
	event := struct { // struct sigevent, with SIGEV_SIGNAL
		_     uint64
		signo int32
		_     [52]byte
	}{signo: int32(s)}
	var timer int32
	when := unix.ItimerSpec{Value: unix.NsecToTimespec(after)}
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	if errno == 0 {
		_, _, errno = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&when)), 0, 0, 0)
	}
	if errno != 0 {
		t.Fatalf("set a timer: %v", errno)
	}
}

func mapFixed(t failer) []byte {
	const address = 0x30_0000_0000 // clear of the Go heap, and within 39 bits
	p, err := unix.MmapPtr(-1, 0, unsafe.Add(nil, address), regionSize,
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE)
	check(t, err)
	return unsafe.Slice((*byte)(p), regionSize)
}

// succeed is what a peer becomes by exec. It has memory where the region was, and
// answers each order with how many bytes of that have changed.
func succeed(t failer) {
	b := mapFixed(t)
	fmt.Println("done exec")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println("done", len(b)-bytes.Count(b, []byte{0}))
	}
}

// reportSignals names the signals that it gets, until stdin ends or SIGTERM comes.
func reportSignals(failer) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	fmt.Println("ready")
	for s := range signals {
		fmt.Println(s)
		if s == unix.SIGTERM {
			// The daemon must still be there for a command that is cleaning up.
			_, err := verbs.Devices(context.Background(), nil)
			check(inChild{}, err)
			os.Exit(42)
		}
	}
}

func useBadKey(t failer) {
	a, b := newEnd(t, ""), newEnd(t, "")
	a.post(a.pair(b), writeOf("x", verbs.RemoteAddr{Addr: b.mr.Addr(), RKey: verbs.RKey(b.mr.LKey())}))
	fmt.Println(a.wait().Status)
}
