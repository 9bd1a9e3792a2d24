//go:build linux

package connect

import (
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func TestChannelsShareTheDaemonsDescriptors(t *testing.T) {
	t.Parallel()
	d := rig.StartDaemon(t, rig.Machine{})
	check(t, unix.Prlimit(d.Process.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 400, Max: 400}, nil))
	w := between(t, d, d, netip.MustParseAddr("127.0.0.1"))
	device, err := verbs.Open(w.ctx, "", d.Config())
	w.closeLater(device, err)
	var last *verbs.CompChannel
	for range device.Info().MaxCompChannels {
		last, err = device.CreateCompChannel()
		check(t, err)
	}
	_, err = device.CreateCompChannel()
	w.wantError(err, syscall.EMFILE, "400 open files", "ulimit -n")
	_, err = rdmacm.Listen(w.ctx, ":0", &w.server)
	w.wantError(err, syscall.EMFILE, "400 open files", "ulimit -n")
	_, err = ctl.Inspect(w.ctx, d.Socket)
	check(t, err)
	check(t, last.Close())
	w.listen()
}
