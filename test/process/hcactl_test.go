//go:build linux

package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

func (d *daemon) shownQP(qp *verbs.QP) ctl.QPReport {
	d.t.Helper()
	return objectWhere(d.t, d.hcactl("qps --json"), func(q ctl.QPReport) bool { return q.Num == uint32(qp.Num()) })
}

// wantExplained checks that an explanation is in the table, the JSON and the log.
func (d *daemon) wantExplained(kind, headline string, qpn verbs.QPN, words string) {
	d.t.Helper()
	wantCells(d.t, d.awaitShown("errors", words), "KIND", kind, fmt.Sprint("PID=", os.Getpid()))
	e := objectWhere(d.t, d.hcactl("errors --json"), func(e ctl.ErrorReport) bool {
		return e.Kind == kind && e.QPN == uint32(qpn) && strings.Contains(e.Why, words)
	})
	if e.PID != os.Getpid() || e.Count < 1 || e.Time.IsZero() {
		d.t.Errorf("the explanation is %+v", e)
	}
	d.awaitLogged(headline, fmt.Sprint("pid=", os.Getpid()), words)
}

func TestHcactlOnAnIdleDaemon(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	for _, command := range []string{"qps", "mrs", "cqs", "errors"} {
		if table, objects := d.hcactl(command), d.hcactl(command+" --json"); strings.Count(table, "\n") != 1 || objects != "" {
			t.Errorf("%s printed %q and, as JSON, %q; want only the heads", command, table, objects)
		}
	}
}

func TestHcactlShowsASendThatFindsNoReceive(t *testing.T) {
	t.Parallel()
	for _, lane := range []string{"--direct=true", "--direct=false"} {
		d := startDaemon(t, lane)
		e := openEnd(t, d.socket)
		a, b := e.newQP(), e.newQP()
		check(t, a.Connect(b.Endpoint(), nil))
		check(t, b.Connect(a.Endpoint(), nil))
		e.do(a, writeOf("x", e.mr.Remote().At(0)))
		check(t, errorOf(a.PostRecv(make([]verbs.RecvWR, 3)...)))
		e.post(a, verbs.SendWR{Opcode: verbs.OpSend})
		e.post(a, verbs.SendWR{Opcode: verbs.OpSend})

		table := d.awaitShown("qps", "waiting: the peer has no receive posted")
		wantCells(t, table, "QPN", a.Num().String(),
			fmt.Sprintf("PID=%d DEVICE=hca0 PORT=1 TYPE=RC STATE=RTS PEER=%v@1 SENDS=2/%d RECVS=3/%d", os.Getpid(), b.Num(), sendDepth, recvDepth))
		wantCells(t, table, "QPN", b.Num().String(), fmt.Sprint("RECVS=0/", recvDepth))
		if q := d.shownQP(a); q.RNRNAKs == 0 || q.Sends != 2 || q.Direct+q.Daemon != 1 || !strings.Contains(q.Waiting, "no receive") {
			t.Errorf("%s: the stuck queue pair is %+v", lane, q)
		}

		check(t, errorOf(b.PostRecv(make([]verbs.RecvWR, 2)...)))
		for range 4 {
			wc := e.wait()
			check(t, wc.Err())
		}
		if q := d.shownQP(a); q.Sends != 0 || q.Waiting != "" {
			t.Errorf("%s: once it has got going it is %+v", lane, q)
		}
	}
}

func TestHcactlShowsAPeerThatIsStillInInit(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	e := openEnd(t, d.socket)
	a, b := e.newQP(), e.newQP()
	check(t, b.Modify(verbs.QPAttr{State: verbs.StateInit, Port: 1}, verbs.AttrState|verbs.AttrPort|verbs.AttrPKeyIndex|verbs.AttrAccessFlags))
	forEver := verbs.DefaultConnectConfig()
	forEver.Timeout = 0
	check(t, a.Connect(b.Endpoint(), forEver))
	e.post(a, verbs.SendWR{Opcode: verbs.OpSend})

	table := d.awaitShown("qps", "last drop: ")
	wantWords(t, table, "waiting: no acknowledgement has come", "is in INIT")
	wantCells(t, table, "QPN", a.Num().String(), "STATE=RTS DROPS=1")
	wantCells(t, table, "QPN", b.Num().String(), "STATE=INIT PEER=-")
	wantWords(t, d.shownQP(a).LastDrop, "is in INIT")
	d.wantExplained(ctl.Dropped, "packet dropped", a.Num(), "is in INIT")
}

func TestHcactlExplainsFailures(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	e := openEnd(t, d.socket)

	wantError(t, errorOf(e.pd.AllocMR(8, verbs.AccessRemoteWrite)), syscall.EINVAL)
	d.wantExplained(ctl.FailedCall, "call failed", 0, "needs AccessLocalWrite")

	qp := e.pair(e)
	e.post(qp, writeOf("four", e.mr.Remote().At(regionSize-1)))
	d.wantExplained(ctl.FailedQP, "queue pair failed", qp.Num(), "ends 3 B past its region")
	wantCells(t, d.awaitShown("qps", "failure: "), "QPN", qp.Num().String(), "STATE=ERR")
	wantWords(t, d.shownQP(qp).Failure, "REM_ACCESS_ERR", "ends 3 B past its region")

	ud, stray := strayDatagram(e)
	e.post(ud, stray)
	d.wantExplained(ctl.Dropped, "packet dropped", ud.Num(), "it carries Q_Key 0x2")
	wantCells(t, d.hcactl("devices"), "PORT", "1", "QKEY_VIOLATIONS=1")
}

// strayDatagram returns a UD queue pair, and a send that it will drop for its Q_Key.
func strayDatagram(e *end) (*verbs.QP, verbs.SendWR) {
	qp, err := e.pd.CreateQP(verbs.QPInitAttr{Type: verbs.UD, SendCQ: e.cq, RecvCQ: e.cq, SignalAll: true})
	check(e.t, err)
	check(e.t, qp.Activate(1))
	ah, err := e.pd.CreateAH(qp.Endpoint().AHAttr(1))
	check(e.t, err)
	return qp, verbs.SendWR{Opcode: verbs.OpSend, UD: verbs.UDDest{AH: ah, QPN: qp.Num(), QKey: 2}}
}

func TestAFloodOfDropsIsLoggedSparinglyAndHidesNothing(t *testing.T) {
	t.Parallel()
	const flood, burst, perSecond = 2000, 50, 10
	d := startDaemon(t)
	e := openEnd(t, d.socket)
	ud, stray := strayDatagram(e)
	rc := e.pair(e)
	began := time.Now()
	for range flood {
		e.do(ud, stray)
	}
	allowed := burst + 1 + int(perSecond*time.Since(began).Seconds())
	e.post(rc, writeOf("x", verbs.RemoteAddr{}))
	e.wait()
	d.awaitLogged("queue pair failed", "the key was never set")
	if lines := strings.Count(d.stderr.String(), "packet dropped"); lines < burst || lines > allowed {
		t.Errorf("%d drops were logged; want %d to %d", lines, burst, allowed)
	}
	wantCells(t, d.hcactl("errors"), "KIND", ctl.Dropped, fmt.Sprint("COUNT=", flood))
	eventually(t, "the log to say how much it skipped", func() bool {
		e.do(ud, stray)
		return strings.Contains(d.stderr.String(), "skipped=")
	})
}

func TestHcactlShowsRegionsAndCompletionQueues(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	e := openEnd(t, d.socket)
	private, err := e.pd.RegMR(make([]byte, 100), verbs.MRAttr{Access: verbs.AccessLocalWrite | verbs.AccessRemoteRead})
	check(t, err)
	table := d.hcactl("mrs")
	wantCells(t, table, "LKEY", private.LKey().String(),
		fmt.Sprintf("RKEY=%v ADDRESS=%#x LENGTH=100 MEMORY=private LOCKED=no WINDOWS=0 ACCESS=LocalWrite|RemoteRead", private.RKey(), private.Addr()))

	// Whether it is locked depends on this process's limit, so the kernel is asked.
	smaps, err := os.ReadFile("/proc/self/smaps")
	check(t, err)
	_, mapping, found := strings.Cut(string(smaps), fmt.Sprintf("\n%x-", e.mr.Addr()))
	_, flags, _ := strings.Cut(mapping, "VmFlags:")
	flags, _, _ = strings.Cut(flags, "\n")
	locked := strings.Contains(flags, " lo ")
	mr := objectWhere(t, d.hcactl("mrs --json"), func(mr ctl.MRReport) bool { return mr.LKey == uint32(e.mr.LKey()) })
	if !found || !mr.Shared || mr.Locked != locked || mr.Length != regionSize {
		t.Errorf("the region is %+v, and its mapping has the flags %q", mr, flags)
	}
	wantCells(t, table, "LKEY", e.mr.LKey().String(), "MEMORY=shared LOCKED="+map[bool]string{true: "yes", false: "no"}[locked])

	qp := e.pair(e)
	for range 3 {
		e.post(qp, writeOf("x", e.mr.Remote().At(0)))
	}
	cq := objectWhere(t, d.awaitShown("cqs --json", `"unpolled":3`), func(cq ctl.CQReport) bool { return cq.PID == os.Getpid() })
	wantCells(t, d.hcactl("cqs"), "CQ", strconv.Itoa(int(cq.Handle)), fmt.Sprintf("DEPTH=%d UNPOLLED=3 QPS=2 OVERRUN=no", e.cq.CQE()))
}

func TestAClientsTextStaysText(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	check(t, ctl.Briefly(t.Context(), d.socket, func(c *ctl.Client) error {
		c.Tell(ctl.OpExplainCall, ctl.Text("one \x1b[2J\r\ntwo\t\u009b\x7f\u202e three"+strings.Repeat("µ", 5000)))
		return errorOf(c.Devices())
	}))
	d.awaitLogged("three")
	table := d.hcactl("errors")
	wantWords(t, table, `one \x1b[2J\r\ntwo\t\u009b\x7f\u202e three`, "µ...")
	for text, lines := range map[string]int{table: 2, d.hcactl("errors --json"): 1, d.stderr.String(): 2} {
		if strings.ContainsAny(text, "\x1b\r\t\u009b\x7f\u202e") || strings.Count(text, "\n") != lines || len(text) > 2000 {
			t.Errorf("a terminal would get %q", text)
		}
	}
}
