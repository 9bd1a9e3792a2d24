//go:build linux

package connect

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestHcactlShowsListeners(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{})
	w := between(t, d, d, netip.MustParseAddr("127.0.0.1"))
	w.ask(w.ctx, w.listenAt(w.at(7471)), w.at(7471), nil)
	check(t, w.listenAt(w.at(7472)).Close())
	w.useDatagrams()
	w.listenAt(":7473")
	table := strings.Fields(rig.Run(t, d.Client("cmd/hcactl", "listeners")))
	want(t, "the table", strings.Join(table, " "), fmt.Sprintf("PID SPACE ADDRESS PORT WAITING %d tcp 127.0.0.1 7471 1 %[1]d udp :: 7473 0", os.Getpid()))
}
