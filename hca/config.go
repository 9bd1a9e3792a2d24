package hca

import (
	"cmp"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fabric"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/words"
)

const (
	maxDevices       = 64
	maxPorts         = 8
	maxPKeys         = 128
	maxAllowed       = 1024
	defaultCMTimeout = 30 * time.Second

	defaultPKey ib.PKey = 0xffff
)

// Config configures a daemon. Nil, and a field's zero, mean the default.
type Config struct {
	_ [0]func()
	// Socket is where to listen. The default is in a new private directory under $TMPDIR.
	// If the program dies without Close, the next daemon that makes such a directory removes this one.
	Socket string
	// Logger hears of clients and of failures. By default that is discarded.
	Logger *slog.Logger
	// NoDirect turns the direct lane off, so that no client maps another's memory.
	NoDirect bool
	// System lets every user connect, and keeps them apart. It implies NoDirect.
	System bool
	// Descendants lets in the processes that descend from this one even after they have changed user, as servers
	// that start as root do. They are kept apart as with System. It applies only with the default Socket.
	Descendants bool

	// Listen makes the ports RoCEv2 ports, which use UDP port 4791. It has an entry for each: an
	// address, an interface or a subnet. By default they are InfiniBand ports, and no network is used.
	Listen []string
	// Allow, if not empty, lists the only sources whose packets are taken.
	Allow []netip.Prefix
	// Workers is how many sockets receive for each RoCE port: 1, 2, 4 or 8. With more than
	// the default of 1, each has a goroutine, which pays only if it has a core to itself.
	Workers int
	// CMTimeout is how long rdma_cm repeats a message that gets no answer. The default is 30 s.
	CMTimeout time.Duration

	// Devices is how many there are, named from hca0, up to 64. The default is 1, or what Listen needs.
	Devices int
	// Ports is how many each device has, up to 8. The default is 1. All are on one subnet.
	Ports int
	// MTU is every port's, in bytes: 256, 512, 1024, 2048 or, by default, 4096. Any
	// other number is taken as an Ethernet MTU, so that 1500 gives 1024. With Listen
	// the default is the largest that the interfaces carry.
	MTU int
	// PKeys follow 0xffff in every port's partition table.
	PKeys []ib.PKey
	// Memlock emulates "ulimit -l": it bounds the bytes that each process has
	// registered, counted in whole pages. By default the bound is 1 TiB.
	Memlock uint64

	// Fabric makes the daemon a whole cluster, from a preset such as "fattree:hosts=64,taper=2,link=edr4x"
	// or from the file of that name. It takes the place of Devices, Ports and Listen.
	Fabric string
	// Slowdown stretches the Fabric's clock by this factor, so that the daemon can keep up with it.
	Slowdown int
	// Faults are rules such as "drop:rate=1%", or the names of files that hold some.
	Faults []string
	// Seed decides the faults, and the liberties of strict mode. The default is a file's, or else a random one.
	Seed uint64
	// Strict takes every liberty that the standard allows an adapter, and reports what programs do wrong.
	Strict bool
	// Waive lists kinds of finding that Strict is not to report: "buffer-changed", "small-cq", "region-in-use",
	// "stale-registration" or "left-open".
	// With "poison" it leaves posted buffers as they are.
	Waive []string
	// Hold is the longest that Strict keeps sends back from a program that neither polls nor waits. By default
	// that shrinks from 50 ms to 0.5 ms. With a long one, the findings do not depend on how busy the machine is.
	Hold time.Duration
}

// settings are a Config with its defaults filled in.
type settings struct {
	Config
	fabric *fabric.Fabric // the plain one, unless timed
	timed  bool
	rules  []fabric.Rule // of all files and of Faults
	mtu    ib.MTU
	places []udp.Place // by port; nil on InfiniBand
}

func (c *Config) check() (s settings, err error) {
	if c != nil {
		s.Config = *c
	}
	if err := s.loadFabric(); err != nil {
		return s, err
	}
	if err := s.loadFaults(); err != nil {
		return s, err
	}
	s.Seed = cmp.Or(s.Seed, 1+rand.Uint64N(math.MaxUint32)) // short enough to type
	s.Ports = cmp.Or(s.Ports, 1)
	s.Devices = cmp.Or(s.Devices, max(len(s.Listen)/max(s.Ports, 1), 1))
	s.Logger = cmp.Or(s.Logger, slog.New(slog.DiscardHandler))
	s.CMTimeout = cmp.Or(s.CMTimeout, defaultCMTimeout)
	s.NoDirect = s.NoDirect || s.System
	s.PKeys = append([]ib.PKey{defaultPKey}, s.PKeys...)
	for _, key := range s.PKeys {
		if !key.Admits(key | 0x8000) {
			err = errs.Invalid("P_Key %v names no partition; its low 15 bits must not be 0", key)
		}
	}
	s.Waive = slices.Clone(s.Waive)
	for i, word := range s.Waive {
		kind, err := words.Find("waiver", word, ctl.Waivable)
		if err != nil {
			return s, err
		}
		s.Waive[i] = ctl.Waivable[kind]
	}
	if len(s.Waive) > 0 && !s.Strict {
		return s, errs.Invalid("only strict mode has findings to waive; turn that on too")
	}
	if s.Hold != 0 && (!s.Strict || s.Hold < 0 || s.Hold > time.Hour) {
		return s, errs.Invalid("the hold on sends is %v; it needs strict mode, and must be between 0 and 1h", s.Hold)
	}
	if s.CMTimeout < time.Millisecond || s.CMTimeout > time.Hour {
		err = errs.Invalid("the time-out of rdma_cm is %v; it must be 1ms to 1h", s.CMTimeout)
	}
	err = cmp.Or(err,
		checkRange("the number of devices", int64(s.Devices), 1, maxDevices),
		checkRange("the number of ports", int64(s.Ports), 1, maxPorts),
		checkRange("the number of added P_Keys", int64(len(s.PKeys)-1), 0, maxPKeys-1))
	if err == nil {
		err = s.checkNetwork()
	}
	if err == nil {
		err = s.chooseMTU()
	}
	if err == nil && !s.timed {
		s.fabric = fabric.Plain(s.Devices, s.Ports)
	}
	return s, err
}

func (s *settings) loadFabric() error {
	s.Slowdown, s.timed = cmp.Or(s.Slowdown, 1), s.Fabric != ""
	switch {
	case !s.timed && s.Slowdown != 1:
		return errs.Invalid("a slowdown stretches a fabric's clock, and there is no fabric; give one, such as crossbar:hosts=2")
	case !s.timed:
		return nil
	case len(s.Listen) > 0:
		return errs.Invalid("a fabric is InfiniBand within one daemon, so it cannot listen on a network too; leave one of them out")
	case s.Devices != 0 || s.Ports != 0:
		return errs.Invalid("a fabric says how many devices and ports its hosts have; use its keys adapters and ports")
	}
	file, err := fabric.Load(s.Fabric)
	if err != nil {
		return err
	}
	if s.fabric = file.Fabric; s.fabric == nil {
		return errs.Invalid("%q describes no hosts; if it is a file of faults, give it as a fault", s.Fabric)
	}
	s.Seed, s.rules = cmp.Or(s.Seed, file.Seed), file.Faults
	return checkRange("the slowdown", int64(s.Slowdown), 1, fabric.MaxSlowdown)
}

func (s *settings) checkNetwork() error {
	switch {
	case len(s.Listen) == 0 && (len(s.Allow) > 0 || s.Workers != 0):
		return errs.Invalid("allowed sources and workers are for RoCE ports; give an address to listen at too")
	case len(s.Listen) > 0 && len(s.Listen) != s.Devices*s.Ports:
		return errs.Invalid("each RoCE port needs an address of its own to listen at, and there are %d for %d ports", len(s.Listen), s.Devices*s.Ports)
	case !slices.Contains([]int{0, 1, 2, 4, 8}, s.Workers):
		return errs.Invalid("the number of workers is %d; it must be 1, 2, 4 or 8", s.Workers)
	}
	s.Workers, s.Allow = cmp.Or(s.Workers, 1), slices.Clone(s.Allow)
	for i, prefix := range s.Allow {
		if prefix.Addr().Is4In6() { // as a GID is written
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		if !prefix.IsValid() {
			return errs.Invalid("the allowed source %v is not a prefix, such as 10.0.0.0/24", s.Allow[i])
		}
		s.Allow[i] = prefix.Masked()
	}
	for _, name := range s.Listen {
		place, err := udp.Find(name)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(s.places, func(p udp.Place) bool { return p.Address == place.Address }) {
			return errs.Invalid("two ports would listen at %v; each needs an address of its own", place.Address)
		}
		s.places = append(s.places, place)
	}
	return checkRange("the number of allowed sources", int64(len(s.Allow)), 0, maxAllowed)
}

func (s *settings) chooseMTU() error {
	overhead := udp.Overhead(netip.Addr{})
	for _, p := range s.places {
		overhead = max(overhead, udp.Overhead(p.Address))
	}
	asked := cmp.Or(s.MTU, ib.MTU4096.Bytes())
	if s.mtu = udp.FitMTU(asked); s.mtu.Bytes() != asked {
		s.mtu = udp.FitMTU(asked - overhead)
	}
	if s.mtu == 0 {
		return errs.Invalid("the MTU is %d; it must be 256, 512, 1024, 2048 or 4096, or an Ethernet MTU of at least %d",
			s.MTU, ib.MTU256.Bytes()+overhead)
	}
	for _, p := range s.places {
		if s.MTU != 0 && s.mtu > p.MTU() {
			return errs.Invalid("an MTU of %v needs a link MTU of %d, and that of %s is %d; raise that, or ask for at most %v",
				s.mtu, s.mtu.Bytes()+udp.Overhead(p.Address), p.Interface, p.LinkMTU, p.MTU())
		}
		s.mtu = min(s.mtu, p.MTU())
	}
	return nil
}
