package sys

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socketBuffer is what each UDP socket asks for. The system grants at most twice net.core.rmem_max or wmem_max.
const socketBuffer = 4 << 20

// multicastHops replaces the default of 1, with which a group would end at the first router.
const multicastHops = 64

type option struct{ level, name, value int }

// dispensable reports whether a socket works without the option. Those of UDP's own are for speed.
// qemu-user lacks the other two, which matter only to a group that is on several interfaces.
func (o option) dispensable() bool {
	return o.level == unix.SOL_UDP || o.level == unix.SOL_IP && o.name == unix.IP_MULTICAST_ALL ||
		o.level == unix.SOL_IPV6 && o.name == unix.IPV6_MULTICAST_IF
}

func openUDP(at netip.AddrPort, link int, common, v4, v6 []option) (FD, error) {
	family, options := unix.AF_INET6, slices.Concat(common, v6)
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port()), ZoneId: uint32(link)}
	if at.Addr().Is4() {
		family, options = unix.AF_INET, slices.Concat(common, v4)
		address = &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return NoFD, os.NewSyscallError("socket", err)
	}
	for _, o := range options {
		if err := unix.SetsockoptInt(fd, o.level, o.name, o.value); err != nil && !o.dispensable() {
			FD(fd).Close()
			return NoFD, os.NewSyscallError("setsockopt", err)
		}
	}
	if err := unix.Bind(fd, address); err != nil {
		FD(fd).Close()
		return NoFD, os.NewSyscallError("bind", err)
	}
	return FD(fd), nil
}

// OpenSender returns a UDP socket on the interface with index link. While it stays
// unconnected, its IPv4 datagrams have DF set, and are numbered from 0 in each batch.
// Its datagrams to a group leave where its address is.
func OpenSender(at netip.AddrPort, link int) (FD, error) {
	return openUDP(at, link, []option{{unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer}},
		[]option{
			{unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}, {unix.SOL_IP, unix.IP_RECVERR, 1},
			{unix.SOL_IP, unix.IP_MULTICAST_TTL, multicastHops},
		}, []option{
			{unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO}, {unix.SOL_IPV6, unix.IPV6_RECVERR, 1},
			{unix.SOL_IPV6, unix.IPV6_MULTICAST_HOPS, multicastHops}, {unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, link},
		})
}

// OpenReceiver returns a UDP socket that takes batches whole. With shared, it joins the
// others at its address. If that is a multicast group, it becomes a member on link.
func OpenReceiver(at netip.AddrPort, link int, shared bool) (FD, error) {
	const noCheck6Rx = 102 // adapters send no UDP checksum, on IPv6 too
	common := []option{{unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer}, {unix.SOL_UDP, unix.UDP_GRO, 1}}
	group := at.Addr()
	if group.IsMulticast() {
		common = append(common, option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1})
	} else if shared {
		common = append(common, option{unix.SOL_SOCKET, unix.SO_REUSEPORT, 1})
	}
	fd, err := openUDP(at, link, common,
		[]option{{unix.SOL_IP, unix.IP_RECVTOS, 1}, {unix.SOL_IP, unix.IP_RECVTTL, 1}, {unix.SOL_IP, unix.IP_MULTICAST_ALL, 0}},
		[]option{{unix.SOL_IPV6, unix.IPV6_RECVTCLASS, 1}, {unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT, 1}, {unix.SOL_UDP, noCheck6Rx, 1}})
	switch {
	case err != nil || !group.IsMulticast():
		return fd, err
	case group.Is4():
		// This is an ip_mreqn with a 64-bit index, the only form whose index qemu-user passes on. Linux ignores the excess.
		request := binary.NativeEndian.AppendUint64(append(group.AsSlice(), 0, 0, 0, 0), uint64(link))
		err = unix.SetsockoptString(int(fd), unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, string(request))
	default:
		err = unix.SetsockoptIPv6Mreq(int(fd), unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(link)})
	}
	if err != nil {
		fd.Close()
		return NoFD, os.NewSyscallError("setsockopt", err)
	}
	return fd, nil
}

// CheckRoute returns the kernel's error if it has no route from one of the machine's addresses to a peer. It sends nothing.
func CheckRoute(from netip.Addr, link int, to netip.AddrPort) error {
	fd, err := openUDP(netip.AddrPortFrom(from, 0), link, nil, nil, nil)
	if err != nil {
		return err
	}
	defer fd.Close()
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port()), ZoneId: uint32(link)}
	if to.Addr().Is4() {
		address = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	return os.NewSyscallError("connect", unix.Connect(int(fd), address))
}

// Overflows returns how often the kernel has dropped something for this socket: for lack of room, or by its filter.
func (fd FD) Overflows() uint64 {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return uint64(info[unix.SK_MEMINFO_DROPS])
}

// NextBounce takes the oldest ICMP error that a sender has got. Its Data is a part of buffer.
func (fd FD) NextBounce(buffer []byte) (Bounce, bool) {
	for control := make([]byte, 256); ; {
		n, controlSize, _, from, err := unix.Recvmsg(int(fd), buffer, control, unix.MSG_ERRQUEUE)
		if err != nil {
			// An error that found no room in the queue would keep the socket ready.
			_, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
			return Bounce{}, false
		}
		if controlSize < unix.CmsgLen(int(unsafe.Sizeof(unix.SockExtendedErr{}))) {
			continue
		}
		e := (*unix.SockExtendedErr)(unsafe.Pointer(&control[unix.CmsgLen(0)]))
		b := Bounce{Errno: syscall.Errno(e.Errno), Data: buffer[:n]}
		switch from := from.(type) {
		case *unix.SockaddrInet4:
			const unreachable, netProhibited, hostProhibited, filtered = 3, 9, 10, 13
			const timeExceeded = 11
			b.Peer, b.Expired = netip.AddrFrom4(from.Addr), e.Type == timeExceeded
			b.Filtered = e.Type == unreachable && (e.Code == netProhibited || e.Code == hostProhibited || e.Code == filtered)
		case *unix.SockaddrInet6:
			const timeExceeded = 3
			b.Peer, b.Filtered, b.Expired = netip.AddrFrom16(from.Addr), b.Errno == unix.EACCES, e.Type == timeExceeded
		}
		if e.Origin != unix.SO_EE_ORIGIN_LOCAL { // the call that caused one of those has failed with it
			return b, true
		}
	}
}

// Mailbag moves many datagrams in one system call, and allocates nothing. Its calls never
// block, so they bypass the scheduler, which would hand a slow one's processor to another thread.
type Mailbag struct {
	headers [MailbagSize]mmsghdr
	slots   [MailbagSize]slot
	used    int // slots that the last Receive filled
	linked  int // slots that are set up for receiving
}

type mmsghdr struct {
	unix.Msghdr
	length uint32
}

type slot struct {
	vector  unix.Iovec
	control [3 * intMessage]byte
	name    [unix.SizeofSockaddrInet6]byte
}

// intMessage is the room for a control message that holds up to an int.
const intMessage = unix.SizeofCmsghdr + 8

func (m *Mailbag) link(i int, data []byte, nameSize, controlSize int) {
	s, h := &m.slots[i], &m.headers[i]
	s.vector.Base = unsafe.SliceData(data)
	s.vector.SetLen(len(data))
	h.Name, h.Namelen, h.Iov, h.Control = &s.name[0], uint32(nameSize), &s.vector, &s.control[0]
	h.SetIovlen(1)
	h.SetControllen(controlSize)
}

// Send sends up to MailbagSize datagrams, and returns how many. The error is that of the first, if it failed.
func (m *Mailbag) Send(fd FD, link int, datagrams []Datagram) (int, error) {
	datagrams, m.linked = datagrams[:min(len(datagrams), MailbagSize)], 0
	for i := range datagrams {
		d, s := &datagrams[i], &m.slots[i]
		control, level, tos, ttl := s.control[:0], unix.SOL_IPV6, unix.IPV6_TCLASS, unix.IPV6_HOPLIMIT
		if d.Peer.Addr().Is4() {
			level, tos, ttl = unix.SOL_IP, unix.IP_TOS, unix.IP_TTL
		}
		if d.Segment != 0 {
			control = appendControl(control, unix.SOL_UDP, unix.UDP_SEGMENT, 2)
			binary.NativeEndian.PutUint16(control[len(control)-8:], uint16(d.Segment))
		}
		if d.TOS != 0 {
			control = appendControl(control, level, tos, 4)
			binary.NativeEndian.PutUint32(control[len(control)-8:], uint32(d.TOS))
		}
		if d.TTL != 0 {
			control = appendControl(control, level, ttl, 4)
			binary.NativeEndian.PutUint32(control[len(control)-8:], uint32(d.TTL))
		}
		m.link(i, d.Data, s.setName(d.Peer, link), len(control))
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&m.headers)), uintptr(len(datagrams)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func appendControl(b []byte, level, kind, size int) []byte {
	b = b[:len(b)+intMessage]
	h := (*unix.Cmsghdr)(unsafe.Pointer(&b[len(b)-intMessage]))
	h.Level, h.Type = int32(level), int32(kind)
	h.SetLen(unix.CmsgLen(size))
	return b
}

func (s *slot) setName(peer netip.AddrPort, link int) (size int) {
	s.name = [len(s.name)]byte{}
	binary.BigEndian.PutUint16(s.name[2:], peer.Port())
	if peer.Addr().Is4() {
		binary.NativeEndian.PutUint16(s.name[:], unix.AF_INET)
		*(*[4]byte)(s.name[4:]) = peer.Addr().As4()
		return unix.SizeofSockaddrInet4
	}
	binary.NativeEndian.PutUint16(s.name[:], unix.AF_INET6)
	*(*[16]byte)(s.name[8:]) = peer.Addr().As16()
	binary.NativeEndian.PutUint32(s.name[24:], uint32(link))
	return unix.SizeofSockaddrInet6
}

func (s *slot) peer() netip.AddrPort {
	port := binary.BigEndian.Uint16(s.name[2:])
	if binary.NativeEndian.Uint16(s.name[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s.name[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s.name[8:])), port)
}

// Receive fills datagrams, each up to the capacity of its Data, and returns how many.
// Every call must be given the same ones.
func (m *Mailbag) Receive(fd FD, datagrams []Datagram) int {
	if m.linked == 0 {
		m.linked, m.used = len(datagrams), len(datagrams)
	}
	for i := range m.used {
		data := datagrams[i].Data
		m.link(i, data[:cap(data)], unix.SizeofSockaddrInet6, len(m.slots[i].control))
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&m.headers)), uintptr(len(datagrams)), 0, 0, 0)
	if m.used = int(n); errno != 0 {
		m.used = 0
	}
	for i := range m.used {
		d, s, h := &datagrams[i], &m.slots[i], &m.headers[i]
		d.Data, d.Peer, d.Segment, d.TOS, d.TTL = d.Data[:h.length], s.peer(), 0, 0, 0
		for control := s.control[:h.Controllen]; len(control) > unix.SizeofCmsghdr; control = control[min(intMessage, len(control)):] {
			// Both architectures are little-endian, so a value that fits a byte is the first.
			switch c, value := (*unix.Cmsghdr)(unsafe.Pointer(&control[0])), control[unix.SizeofCmsghdr:]; {
			case c.Level == unix.SOL_UDP:
				d.Segment = int(binary.NativeEndian.Uint16(value))
			case c.Type == unix.IP_TOS || c.Type == unix.IPV6_TCLASS:
				d.TOS = value[0]
			default:
				d.TTL = value[0]
			}
		}
	}
	return m.used
}
