//go:build linux

package observe

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/verbs"
)

const tenantVariable = "SOFTHCA_TEST_TENANT"

// beTenant writes to itself, sends to a group, and stays a member until its input ends.
func beTenant(name string) {
	a, b, member := newEnd(nil, verbs.RC), newEnd(nil, verbs.RC), newEnd(nil, verbs.UD)
	a.connect(b)
	a.write(b, name+"-alone")
	member.join(member.group())
	member.sendTo(member.group(), name+"-all")
	fmt.Printf("qp %d ready\n", member.qp.Num())
	must(io.Copy(io.Discard, os.Stdin))
}

func startTenant(t *testing.T, d *rig.Daemon, uid uint32, name string) (member verbs.QPN) {
	cmd := as(uid, exec.Command("/proc/self/exe"))
	cmd.Env = append(os.Environ(), tenantVariable+"="+name, ctl.SocketVariable+"="+d.Socket)
	must(cmd.StdinPipe())
	p := rig.Start(t, cmd)
	p.AwaitOutput("ready")
	must(fmt.Sscanf(p.Written(), "qp %d", &member))
	return member
}

func TestUsersCaptureOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	for _, roce := range []bool{false, true} {
		t.Run(fmt.Sprint("roce=", roce), func(t *testing.T) {
			var d, other *rig.Daemon
			if roce {
				d = startService(t, true, "--listen", udp.RandomLoopback().String())
				other = rig.StartDaemon(t, rig.Machine{}, "--listen", udp.RandomLoopback().String())
			} else {
				d = startService(t, false)
				other = d
			}
			const everything = "alice-alone alice-all bob-alone bob-all to-nobody to-alice to-all"
			wanted := map[uint32]string{
				aliceUID: "alice-alone alice-all bob-all to-alice to-all", bobUID: "bob-alone bob-all to-all", carolUID: "",
				daemonUID: everything, 0: everything,
			}
			recorders := map[uint32]*recorder{}
			for uid := range wanted {
				recorders[uid] = record(t, as(uid, captureCommand(d, "-w", "-")))
			}
			alice := startTenant(t, d, aliceUID, "alice")
			startTenant(t, d, bobUID, "bob")

			sender, witness := openEnd(t, other, verbs.UD), openEnd(t, d, verbs.UD)
			to := witness.qp.Endpoint()
			to.QPN = witness.absent()
			sender.sendTo(to, "to-nobody")
			rig.Eventually(t, "its drop", func() bool { return d.Counts().Drops["unknown_qp"] == 1 })
			before := d.Counts().Drops["no_receive"]
			to.QPN = alice
			sender.sendTo(to, "to-alice")
			rig.Eventually(t, "its arrival", func() bool { return d.Counts().Drops["no_receive"] > before })
			witness.join(witness.group())
			witness.expect()
			sender.sendTo(witness.group(), "to-all")
			witness.wantDatagram(t, "to-all")

			for uid, r := range recorders {
				packets := packetsIn(t, r.stop(t))
				var texts []string
				for _, p := range packets {
					if len(p.payload) > 0 && strings.Contains(everything, string(p.payload)) {
						texts = append(texts, string(p.payload))
					}
				}
				want(t, fmt.Sprint("what user ", uid, " sees"), strings.Join(texts, " "), wanted[uid])
				want(t, fmt.Sprint("user ", uid, " sees any packet"), len(packets) > 0, uid != carolUID)
			}
		})
	}
}
