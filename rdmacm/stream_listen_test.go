//go:build linux

package rdmacm_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
)

func TestStreamListenerOutlivesAFailedDeviceOpening(t *testing.T) {
	s := newStreamSite(t, "udp")
	s.server.Inject("fail:verb=open_device,count=1")
	_, err := rdmacm.Dial(t.Context(), s.addr(), streamConfig(s.client))
	if !errors.Is(err, syscall.ECONNREFUSED) || !strings.Contains(err.Error(), "open device") {
		t.Errorf("the first client got %v; want a refusal that gives the cause", err)
	}
	client, err := rdmacm.Dial(t.Context(), s.addr(), streamConfig(s.client))
	rig.Check(t, err)
	defer client.Close()
	server, err := s.listener.Accept()
	rig.Check(t, err)
	rig.Check(t, server.Close())
}
