//go:build linux

package stock

import (
	"testing"

	"github.com/softhca/softhca/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestPingPong(t *testing.T) {
	rig.NeedTools(t, "ibv_rc_pingpong")
	machine, _ := rig.Network(t, 1500)
	user := rig.NewAccount(t, machine)
	server := rig.Start(t, user.Command("ibv_rc_pingpong", "-c", "-n", "10"))
	user.AwaitTCP(server, 18515)
	rig.Run(t, user.Command("ibv_rc_pingpong", "-c", "-n", "10", "127.0.0.1"))
	if status, sent := server.AwaitExit(), user.Counts().BytesSent; status != 0 || sent != 2*10*4096 {
		t.Errorf("the server's status is %d, and %d B were sent", status, sent)
	}
}
