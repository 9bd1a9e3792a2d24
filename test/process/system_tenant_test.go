//go:build linux

package process

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
)

const daemonUID, aliceUID, bobUID = 65532, 65533, 65534

func init() { roles["tenant"] = serveErrands }

// errand is an order for a child in the role "tenant".
type errand struct {
	Do       string
	QP       verbs.QPN // the child's own
	Type     verbs.QPType
	Heap     bool
	Peer     verbs.Endpoint
	Opcode   verbs.Opcode
	Remote   verbs.RemoteAddr
	QKey     verbs.QKey
	Text     string
	Offset   int        // of the local buffer
	FirstPSN *verbs.PSN // in place of its Endpoint's
}

// errandResult answers an errand.
type errandResult struct {
	Endpoint verbs.Endpoint
	Region   verbs.RemoteRegion
	LKey     verbs.LKey
	Status   verbs.Status
	Text     string
}

type tenantState struct {
	*end
	qps map[verbs.QPN]*verbs.QP
}

func serveErrands(t failer) {
	s := &tenantState{newEnd(t, ""), map[verbs.QPN]*verbs.QP{}}
	for in := json.NewDecoder(os.Stdin); in.More(); {
		var e errand
		check(t, in.Decode(&e))
		check(t, json.NewEncoder(os.Stdout).Encode(s.run(e)))
	}
}

// errandSize is how much of the start of its region a tenant sends, receives and shows.
const errandSize = 8

func (s *tenantState) run(e errand) (r errandResult) {
	qp, buffer := s.qps[e.QP], []verbs.SGE{s.mr.SGE(e.Offset, errandSize)}
	switch e.Do {
	case "region":
		if e.Heap {
			s.mr = s.register(make([]byte, regionSize))
		}
		r.Region, r.LKey = s.mr.Remote(), s.mr.LKey()
	case "create":
		qp, err := s.pd.CreateQP(verbs.QPInitAttr{Type: cmp.Or(e.Type, verbs.RC), SendCQ: s.cq, RecvCQ: s.cq, SignalAll: true})
		check(s.t, err)
		if s.qps[qp.Num()], r.Endpoint = qp, qp.Endpoint(); e.Type == verbs.UD {
			check(s.t, qp.Activate(e.QKey))
		}
	case "connect":
		s.connect(qp, e.Peer, *cmp.Or(e.FirstPSN, new(qp.Endpoint().PSN)))
	case "receive":
		check(s.t, errorOf(qp.PostRecv(verbs.RecvWR{SGList: buffer})))
	case "post":
		copy(s.mr.Bytes(), e.Text)
		wr := verbs.SendWR{Opcode: e.Opcode, SGList: buffer, Remote: e.Remote, Add: 1}
		if qp.Type() == verbs.UD {
			ah, err := s.pd.CreateAH(e.Peer.AHAttr(1))
			check(s.t, err)
			wr.UD = verbs.UDDest{AH: ah, QPN: e.Peer.QPN, QKey: e.QKey}
		}
		s.post(qp, wr)
		fallthrough
	case "wait":
		r.Status = s.wait().Status
		fallthrough
	case "look":
		s.mr.Load64(0) // orders the read below, for the race detector
		r.Text = string(s.mr.Bytes()[:errandSize])
	case "tell":
		r.Text = s.allThatItIsTold()
	default:
		s.t.Fatalf("no such errand: %q", e.Do)
	}
	return r
}

// connect is QP.Connect with a chosen first PSN, and few retries.
func (s *tenantState) connect(qp *verbs.QP, peer verbs.Endpoint, first verbs.PSN) {
	attr := verbs.QPAttr{
		Port: 1, AccessFlags: allAccess, AV: peer.AHAttr(1), PathMTU: peer.MTU, DestQPN: peer.QPN, RQPSN: peer.PSN, SQPSN: first,
		Timeout: 12, RetryCount: 2, RNRRetry: 1, MinRNRTimer: 1, MaxRdAtomic: 1, MaxDestRdAtomic: 1,
	}
	masks := []verbs.AttrMask{
		verbs.AttrPKeyIndex | verbs.AttrPort | verbs.AttrAccessFlags,
		verbs.AttrAV | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRQPSN,
		verbs.AttrSQPSN,
	}
	if qp.Type() == verbs.RC {
		masks[1] |= verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
		masks[2] |= verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxRdAtomic
	}
	for _, mask := range masks {
		attr.State++
		check(s.t, qp.Modify(attr, verbs.AttrState|mask))
	}
}

func (s *tenantState) allThatItIsTold() (text string) {
	for _, qp := range s.qps {
		drop, err := qp.LastDrop()
		check(s.t, err)
		text += fmt.Sprintf("Explain: %v\nLastDrop: %s\n", qp.Explain(), drop)
	}
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	for {
		event, err := s.dev.GetAsyncEvent(noWait)
		if err != nil {
			return text
		}
		text += fmt.Sprintf("%v: %v\n", event.Type, event.Why)
	}
}

// tenant is the test's handle on a child that runs as some user.
type tenant struct {
	*process
	uid    uint32
	daemon *daemon
	region verbs.RemoteRegion
	lkey   verbs.LKey
}

// publicSelf is a copy of the test binary, whose own directory other users cannot enter.
var publicSelf = sync.OnceValues(func() (string, error) {
	path := filepath.Join(binDir, "tenant")
	binary, err := os.ReadFile(self)
	if err != nil {
		return "", err
	}
	// A fork while the file is open for writing would make running it fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return path, cmp.Or(os.WriteFile(path, binary, 0o755), os.Chmod(path, 0o755))
})

func startTenant(d *daemon, uid uint32, kind memory) *tenant {
	d.t.Helper()
	path, err := publicSelf()
	check(d.t, err)
	cmd := withEnv(underUID(uid, exec.Command(path)), roleVariable+"=tenant", d.env())
	u := &tenant{process: start(d.t, cmd), uid: uid, daemon: d}
	made := u.do(errand{Do: "region", Heap: kind == heap})
	u.region, u.lkey = made.Region, made.LKey
	return u
}

func (u *tenant) do(e errand) (r errandResult) {
	u.t.Helper()
	check(u.t, json.NewEncoder(u.stdin).Encode(e))
	check(u.t, json.Unmarshal([]byte(u.line(&u.stdout)), &r))
	return r
}

// connectTo returns the ends of a new connection.
func (u *tenant) connectTo(other *tenant, kind verbs.QPType) (own, theirs verbs.Endpoint) {
	u.t.Helper()
	own, theirs = u.do(errand{Do: "create", Type: kind}).Endpoint, other.do(errand{Do: "create", Type: kind}).Endpoint
	u.do(errand{Do: "connect", QP: own.QPN, Peer: theirs})
	other.do(errand{Do: "connect", QP: theirs.QPN, Peer: own})
	return own, theirs
}

// post runs a request, checks its status, and returns the start of the region.
func (u *tenant) post(want verbs.Status, e errand) string {
	u.t.Helper()
	e.Do = "post"
	r := u.do(e)
	if r.Status != want {
		u.t.Fatalf("%v gave %v; want %v\n%s", e.Opcode, r.Status, want, u.do(errand{Do: "tell"}).Text)
	}
	return r.Text
}

func (u *tenant) hcactl(args string) string {
	u.t.Helper()
	stdout, _ := run(u.t, hcactlAs(u.uid, u.daemon, args), 0)
	return stdout
}

func hcactlAs(uid uint32, d *daemon, args string) *exec.Cmd {
	return withEnv(underUID(uid, program("hcactl", strings.Fields(args)...)), d.env())
}

func underUID(uid uint32, cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// daemonsDirectory returns a directory that root has given to the daemon's user, as
// systemd would. It skips the test where there can be no other users.
func daemonsDirectory(t *testing.T) string {
	t.Helper()
	top, err := os.MkdirTemp("", "softhca-system-") // others cannot enter t.TempDir
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(top)) })
	dir := filepath.Join(top, "softhca")
	check(t, cmp.Or(os.Mkdir(dir, 0o755), os.Chmod(top, 0o755), os.Chmod(dir, 0o755)))
	if err := os.Chown(dir, daemonUID, daemonUID); err != nil || os.Geteuid() != 0 {
		if os.Getenv("CI") != "" {
			t.Fatalf("CI must run this test as root, to have several users: %v", err)
		}
		t.Skip("only root can run processes as several users")
	}
	return dir
}

func startDaemonAsItsUser(t *testing.T, flags ...string) *daemon {
	t.Helper()
	socket := filepath.Join(daemonsDirectory(t), "hcad.sock")
	return awaitReady(t, underUID(daemonUID, program("hcad", append(flags, "--socket", socket)...)), socket)
}
