//go:build linux

package connect

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/verbs"
)

// hand speaks to a daemon's connection manager itself, and so can do what package rdmacm never would.
type hand struct{ *ctl.Client }

func dialManager(ctx context.Context, socket string) (hand, error) {
	c, err := ctl.Dial(ctx, socket)
	if err != nil {
		return hand{}, err
	}
	fds, err := c.Fetch(ctl.OpCMOpen, nil, 1)
	sys.CloseAll(fds...)
	return hand{c}, err
}

func (w *world) hand() hand {
	w.Helper()
	h, err := dialManager(w.ctx, w.client.Socket)
	check(w, err)
	w.Cleanup(h.Close)
	return h
}

func (h hand) resolve(addr string) (id uint32, err error) {
	if err := h.Call(ctl.OpCMCreate, ctl.CMCreate{Device: ctl.AnyDevice, Space: ctl.SpaceTCP}, &id); err != nil {
		return 0, err
	}
	return id, h.Call(ctl.OpCMResolve, ctl.CMAddress{ID: id, Addr: ctl.PackAddr(netip.MustParseAddrPort(addr))})
}

func TestQueuePairOfAnotherIsRefused(t *testing.T) {
	t.Parallel()
	for _, who := range []string{"process", "user"} {
		t.Run(who, func(t *testing.T) {
			dir, err := os.MkdirTemp("", "softhca-")
			check(t, err)
			t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
			check(t, os.Chmod(dir, 0o755))
			w := oneHost(t, &hca.Config{System: true, Socket: filepath.Join(dir, "hcad.sock")})
			victim := w.resolve(w.at(7471))
			cmd := child("stranger", w.client, fmt.Sprint(uint32(victim.qp.Num())))
			wanted := []string{"connect: it has no queue pair"}
			if who == "user" {
				rig.NeedRoot(t, "act as another user")
				cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
				wanted = append(wanted, "port 80 needs root")
			}
			out := rig.Run(t, cmd)
			for _, words := range wanted {
				if !strings.Contains(out, words) {
					t.Errorf("the stranger was not told %q:\n%s", words, out)
				}
			}
			want(t, "the state", victim.attr().State, verbs.StateInit)
		})
	}
}

func TestConnectedQueuePairServesNoSecondIdentifier(t *testing.T) {
	everywhere(t, func(w *world) {
		client, server := w.connect()
		h := w.hand()
		id, err := h.resolve(w.at(7471))
		check(w, err)
		w.wantError(h.Call(ctl.OpCMConnect, ctl.CMOffer{ID: id, Param: ctl.CMParam{QPN: client.qp.Num()}}), syscall.EINVAL, "is in RTS")
		client.transfer(server)
	})
}

func TestWithdrawnRequestsCrowdOutNoOther(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes thousands of requests")
	}
	t.Parallel()
	w := oneHost(t, nil)
	l, h := w.listen(), w.hand()
	num := w.resolve(w.at(7471)).qp.Num()
	for range 3000 {
		id, err := h.resolve(l.Addr().String())
		check(t, err)
		check(t, h.Call(ctl.OpCMConnect, ctl.CMOffer{ID: id, Param: ctl.CMParam{QPN: num}}))
		check(t, h.Call(ctl.OpCMDestroy, id))
	}
	client := w.resolve(l.Addr().String())
	connected := background(func() error { return client.Connect(w.ctx, nil) })
	for w.request(l).Accept(w.ctx, nil) != nil { // the news of a withdrawal may still be on its way
	}
	check(t, <-connected)
}
