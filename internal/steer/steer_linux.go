package steer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

// Attach is for udp.Steer. The programs last as long as the sockets. If it fails, it leaves those unfiltered.
func Attach(sockets []sys.FD, address netip.Addr, allow []netip.Prefix) (udp.Steering, error) {
	s, err := attach(sockets, address, allow)
	switch {
	case err == nil:
		return s, nil
	case errors.Is(err, unix.EPERM):
		return nil, errs.New(unix.EPERM, "this process may not load eBPF programs; that needs root or CAP_BPF")
	default:
		return nil, fmt.Errorf("the kernel refuses the programs, which need Linux 5.8: %w", err)
	}
}

func attach(sockets []sys.FD, address netip.Addr, allow []netip.Prefix) (_ *steering, err error) {
	f := filter{address: address}
	if f.board, err = newBoardMap(); err != nil {
		return nil, err
	}
	defer f.board.Close()
	if len(allow) > 0 {
		if f.allowed, err = newPrefixMap(address, allow); err != nil {
			return nil, err
		}
		defer f.allowed.Close()
	}
	s, err := mapBoard(f.board, len(sockets))
	if err != nil {
		return nil, err
	}
	s.SetKnown(wire.ManagementQPN, true)
	if err := f.install(sockets); err != nil {
		// A filter that hears of no queue pair would drop everything.
		for _, socket := range sockets {
			_ = unix.SetsockoptInt(int(socket), unix.SOL_SOCKET, unix.SO_DETACH_BPF, 0) // fails where there is none
		}
		s.Close()
		return nil, err
	}
	return s, nil
}

func (f *filter) install(sockets []sys.FD) error {
	for worker, socket := range sockets {
		if err := load(socket, unix.SO_ATTACH_BPF, "softhca_filter", f.program(worker)); err != nil {
			return err
		}
	}
	if len(sockets) == 1 {
		return nil
	}
	return load(sockets[0], unix.SO_ATTACH_REUSEPORT_EBPF, "softhca_steer", chooser(len(sockets)))
}

func load(socket sys.FD, option int, name string, code asm.Instructions) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: name, Type: ebpf.SocketFilter, Instructions: code, License: "MIT"})
	if err != nil {
		return err
	}
	defer program.Close()
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(int(socket), unix.SOL_SOCKET, option, program.FD()))
}

// newPrefixMap holds those of the prefixes that can send to address.
func newPrefixMap(address netip.Addr, prefixes []netip.Prefix) (*ebpf.Map, error) {
	m, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "softhca_allow", Type: ebpf.LPMTrie, Flags: unix.BPF_F_NO_PREALLOC,
		KeySize: uint32(4 + address.BitLen()/8), ValueSize: 1, MaxEntries: uint32(len(prefixes)),
	})
	if err != nil {
		return nil, err
	}
	for _, prefix := range prefixes {
		if prefix.Addr().Is4() != address.Is4() {
			continue
		}
		key := append(binary.NativeEndian.AppendUint32(nil, uint32(prefix.Bits())), prefix.Addr().AsSlice()...)
		if err := m.Put(key, []byte{1}); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	return m, nil
}
