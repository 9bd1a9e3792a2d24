//go:build linux

package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

func TestSystemCarriesTrafficBetweenUsers(t *testing.T) {
	t.Parallel()
	for _, kinds := range [][2]memory{{allocated, allocated}, {allocated, heap}, {heap, allocated}, {heap, heap}} {
		t.Run(fmt.Sprint(kinds), func(t *testing.T) {
			d := startDaemonAsItsUser(t, "--system")
			alice, bob := startTenant(d, aliceUID, kinds[0]), startTenant(d, bobUID, kinds[1])
			own, theirs := alice.connectTo(bob, verbs.RC)
			request := func(op verbs.Opcode, text string) string {
				return alice.post(verbs.StatusSuccess, errand{QP: own.QPN, Opcode: op, Remote: bob.region.At(0), Text: text})
			}
			wantText := func(what, got, want string) {
				if got != want {
					t.Errorf("%s gave %q; want %q", what, got, want)
				}
			}
			request(verbs.OpRDMAWrite, "a write.")
			wantText("the write", bob.do(errand{Do: "look"}).Text, "a write.")
			wantText("the fetch-add", request(verbs.OpFetchAdd, "........"), "a write.")
			wantText("the read", request(verbs.OpRDMARead, "........"), "b write.")
			bob.do(errand{Do: "receive", QP: theirs.QPN})
			request(verbs.OpSend, "one send")
			wantText("the send", bob.do(errand{Do: "wait"}).Text, "one send")

			// Nor do two processes of one user get the direct lane.
			sibling := startTenant(d, aliceUID, kinds[1])
			own, _ = alice.connectTo(sibling, verbs.RC)
			alice.post(verbs.StatusSuccess, errand{QP: own.QPN, Opcode: verbs.OpRDMAWrite, Remote: sibling.region.At(0)})
			report, err := ctl.Inspect(t.Context(), d.socket)
			check(t, err)
			if report.Totals.Direct != 0 || report.Totals.Daemon != 5 || len(report.Clients) != 3 {
				t.Errorf("root sees %+v of %d clients; want 5 requests of 3, all run by the daemon", report.Totals, len(report.Clients))
			}
			for _, c := range report.Clients {
				if c.Direct || c.ByPID {
					t.Errorf("a client is %+v; want it reached only through descriptors", c)
				}
			}
		})
	}
}

// view returns all that the tenant can learn, from the API and from hcactl.
func (u *tenant) view() string {
	u.t.Helper()
	text := u.do(errand{Do: "tell"}).Text
	for _, command := range []string{"qps", "mrs", "cqs", "errors"} {
		objects := u.hcactl(command + " --json")
		for _, o := range objectsIn[struct{ PID int }](u.t, objects) {
			if o.PID != u.pid {
				u.t.Errorf("hcactl %s shows user %d something of pid %d:\n%s", command, u.uid, o.PID, objects)
			}
		}
		text += objects + u.hcactl(command)
	}
	return text
}

func wantUnsaid(t *testing.T, view string, secrets ...any) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(view, fmt.Sprint(secret)) {
			t.Errorf("another user's %q shows in:\n%s", fmt.Sprint(secret), view)
		}
	}
}

func TestSystemKeepsExplanationsApart(t *testing.T) {
	t.Parallel()
	const withheld = "belongs to another user"
	write := func(own verbs.Endpoint, to verbs.RemoteAddr) errand {
		return errand{QP: own.QPN, Opcode: verbs.OpRDMAWrite, Remote: to}
	}
	// Each case returns what alice is told, and what only bob is.
	for name, provoke := range map[string]func(alice, bob *tenant) (hers, his string){
		"past the region": func(alice, bob *tenant) (string, string) {
			own, _ := alice.connectTo(bob, verbs.RC)
			alice.post(verbs.StatusRemAccessErr, write(own, bob.region.At(regionSize-1)))
			return "REM_ACCESS_ERR", "ends 7 B past its region"
		},
		"nearly the key": func(alice, bob *tenant) (string, string) {
			own, _ := alice.connectTo(bob, verbs.RC)
			k := bob.region.RKey
			alice.post(verbs.StatusRemAccessErr, write(own, verbs.RemoteAddr{RKey: k>>24 | k>>8&0xff00 | k<<8&0xff0000 | k<<24}))
			return "REM_ACCESS_ERR", "live rkey " + k.String()
		},
		"a UC write past the region": func(alice, bob *tenant) (string, string) {
			own, _ := alice.connectTo(bob, verbs.UC)
			alice.post(verbs.StatusSuccess, write(own, bob.region.At(regionSize-1)))
			return withheld, "ends 7 B past its region"
		},
		"no receive": func(alice, bob *tenant) (string, string) {
			own, _ := alice.connectTo(bob, verbs.RC)
			alice.post(verbs.StatusRNRRetryExcErr, errand{QP: own.QPN, Opcode: verbs.OpSend})
			return "had no receive posted", bob.lkey.String()
		},
		"wrong PSN": func(alice, bob *tenant) (string, string) {
			own, theirs := alice.do(errand{Do: "create"}).Endpoint, bob.do(errand{Do: "create"}).Endpoint
			alice.do(errand{Do: "connect", QP: own.QPN, Peer: theirs})
			own.PSN = own.PSN.Add(1<<24 - 1000)
			bob.do(errand{Do: "connect", QP: theirs.QPN, Peer: own})
			alice.post(verbs.StatusRetryExcErr, errand{QP: own.QPN, Opcode: verbs.OpSend})
			return withheld, "expects PSN " + own.PSN.String()
		},
		"wrong Q_Key": func(alice, bob *tenant) (string, string) {
			own := alice.do(errand{Do: "create", Type: verbs.UD, QKey: 1}).Endpoint
			theirs := bob.do(errand{Do: "create", Type: verbs.UD, QKey: 0x5ec2e7ed}).Endpoint
			alice.post(verbs.StatusSuccess, errand{QP: own.QPN, Opcode: verbs.OpSend, Peer: theirs, QKey: 2})
			return withheld, "0x5ec2e7ed"
		},
		"a peer in ERR": func(alice, bob *tenant) (string, string) {
			own, theirs := alice.connectTo(bob, verbs.RC)
			// His failure then speaks of his own key and address.
			bob.post(verbs.StatusLocProtErr, errand{QP: theirs.QPN, Opcode: verbs.OpSend, Offset: regionSize - 1})
			alice.post(verbs.StatusRetryExcErr, errand{QP: own.QPN, Opcode: verbs.OpSend})
			return withheld, "ends 7 B past its region"
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := startDaemonAsItsUser(t, "--system")
			alice, bob := startTenant(d, aliceUID, allocated), startTenant(d, bobUID, allocated)
			hers, his := provoke(alice, bob)
			herView, hisView := alice.view(), bob.view()
			wantWords(t, herView, hers)
			wantWords(t, hisView, his)
			wantUnsaid(t, herView, his, bob.lkey, bob.region.RKey, fmt.Sprintf("%#x", bob.region.Addr), fmt.Sprint("pid ", bob.pid))
			wantUnsaid(t, hisView, alice.lkey, alice.region.RKey, fmt.Sprintf("%#x", alice.region.Addr), fmt.Sprint("pid ", alice.pid))
			d.awaitLogged(fmt.Sprint("uid=", aliceUID), hers)
		})
	}
}

func TestSystemKeepsAThirdQueuePairOut(t *testing.T) {
	t.Parallel()
	for kind, fate := range map[verbs.QPType]verbs.Status{verbs.RC: verbs.StatusRetryExcErr, verbs.UC: verbs.StatusSuccess} {
		t.Run(kind.String(), func(t *testing.T) {
			d := startDaemonAsItsUser(t, "--system")
			alice, bob, bobsPeer := startTenant(d, aliceUID, allocated), startTenant(d, bobUID, allocated), startTenant(d, bobUID, allocated)
			// Hardware would take her packets, which have the very PSN that bob's end expects.
			for _, stray := range []errand{
				{Opcode: verbs.OpSend}, {Opcode: verbs.OpRDMAWrite, Remote: bob.region.At(0)}, {Opcode: verbs.OpRDMAWrite},
			} {
				third := alice.do(errand{Do: "create", Type: kind}).Endpoint
				target, source := bob.do(errand{Do: "create", Type: kind}).Endpoint, bobsPeer.do(errand{Do: "create", Type: kind}).Endpoint
				bob.do(errand{Do: "connect", QP: target.QPN, Peer: source})
				bobsPeer.do(errand{Do: "connect", QP: source.QPN, Peer: target})
				alice.do(errand{Do: "connect", QP: third.QPN, Peer: target, FirstPSN: &source.PSN})
				bob.do(errand{Do: "receive", QP: target.QPN})

				stray.QP, stray.Text = third.QPN, "intruder"
				alice.post(fate, stray)
				if got := bob.do(errand{Do: "look"}).Text; got == stray.Text {
					t.Errorf("her %v reached his memory", stray.Opcode)
				}
				bobsPeer.post(verbs.StatusSuccess, errand{QP: source.QPN, Opcode: verbs.OpSend, Text: "his peer"})
				if got := bob.do(errand{Do: "wait"}); got.Status != verbs.StatusSuccess || got.Text != "his peer" {
					t.Errorf("after her %v he received %q with %v", stray.Opcode, got.Text, got.Status)
				}
				wantUnsaid(t, alice.do(errand{Do: "tell"}).Text, "qp "+source.QPN.String())
			}
		})
	}
}

func TestSystemPortsAreTheAdministrators(t *testing.T) {
	t.Parallel()
	d := startDaemonAsItsUser(t, "--system")
	wantState := func(state string) {
		t.Helper()
		table, _ := run(t, hcactlAs(aliceUID, d, "devices"), 0)
		wantCells(t, table, "PORT", "1", "STATE="+state)
	}
	_, stderr := run(t, hcactlAs(aliceUID, d, "port down"), 1)
	wantWords(t, stderr, "only root and the daemon's own user")
	wantState("ACTIVE")
	run(t, hcactlAs(daemonUID, d, "port down"), 0)
	wantState("DOWN")
	d.hcactl("port up")
	wantState("ACTIVE")
}

func TestSystemDaemonIsTrustedOnlyWhereRootPutIt(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(dir string) error{
		"all can write it":           func(dir string) error { return os.Chmod(dir, 0o777) },
		"it is a third user's":       func(dir string) error { return os.Chown(dir, bobUID, bobUID) },
		"all can write its parent":   func(dir string) error { return os.Chmod(filepath.Dir(dir), os.ModeSticky|0o777) },
		"the daemon owns its parent": func(dir string) error { return os.Chown(filepath.Dir(dir), daemonUID, daemonUID) },
	} {
		t.Run(name, func(t *testing.T) {
			d := startDaemonAsItsUser(t, "--system")
			client := func() *exec.Cmd { return withEnv(underUID(aliceUID, program("devices")), d.env()) }
			run(t, client(), 0)
			check(t, spoil(filepath.Dir(d.socket)))
			_, stderr := run(t, client(), 1)
			wantWords(t, stderr, fmt.Sprint("belongs to user ", daemonUID), "not in a directory that root gave")
		})
	}
}

func TestSystemModeIsNeededForOtherUsers(t *testing.T) {
	t.Parallel()
	d := startDaemonAsItsUser(t)
	_, stderr := run(t, hcactlAs(aliceUID, d, "qps"), 1)
	wantWords(t, stderr, "permission denied")

	// Opening the socket up is not enough.
	check(t, os.Chmod(d.socket, 0o666))
	_, stderr = run(t, hcactlAs(aliceUID, d, "qps"), 1)
	wantWords(t, stderr, fmt.Sprint("serves only user ", daemonUID), "--system")
}
