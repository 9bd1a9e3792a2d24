//go:build linux

package stock

import (
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestExecExplainsFailures(t *testing.T) {
	need(t, "ibv_rc_pingpong", "rping")
	user := newUser(t) // one for all, since exec builds the libraries in a new home
	for _, c := range []struct{ name, script, says string }{
		{"a completion", "ibv_rc_pingpong -s 100 & until ss -Hltn | grep -q :18515; do sleep 0.01; done; ibv_rc_pingpong -s 200 127.0.0.1",
			"send of 200 B does not fit the receive of 100 B"},
		{"a call", "ibv_rc_pingpong -r 1000000", "softhca: ibv_create_cq: "},
		{"a connection", "rping -c -a 127.0.0.1", "nothing listens on that port; start the server first"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := user.Command(rig.Program(t, "cmd/hcad"), "exec", "--", "sh", "-c", c.script)
			cmd.Stdout = new(strings.Builder) // which leaves standard error
			p := rig.Start(t, cmd)
			if p.AwaitExit() == 0 {
				t.Error("the program did not fail")
			}
			wantWords(t, p.Written(), c.says)
		})
	}
}

func TestWithNoDaemonTheListIsEmptyAndOneLineSaysWhy(t *testing.T) {
	need(t, "ibv_devices")
	user := newUser(t)
	rig.Check(t, user.Process.Process.Kill())
	user.AwaitExit()

	var table strings.Builder
	cmd := command(user, "ibv_devices")
	cmd.Stdout = &table
	p := rig.Start(t, cmd)
	const headings = 2
	if status := p.AwaitExit(); status != 0 || strings.Count(table.String(), "\n") != headings || strings.Count(p.Written(), "\n") != 1 {
		t.Errorf("the status is %d, and the table is:\n%s", status, &table)
	}
	wantWords(t, p.Written(), "softhca: ", user.Socket, "hcad exec -- PROGRAM")
}
