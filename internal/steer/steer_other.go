//go:build !linux

package steer

import (
	"net/netip"

	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
)

// Attach is described beside its Linux form.
func Attach([]sys.FD, netip.Addr, []netip.Prefix) (udp.Steering, error) { return nil, sys.ErrNotLinux }
