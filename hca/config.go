package hca

import (
	"cmp"
	"log/slog"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
)

const (
	maxDevices = 64
	maxPorts   = 8
	maxPKeys   = 128
	// linkOverhead is what the headers of RoCE take from a link's MTU.
	linkOverhead = 80

	defaultPKey ib.PKey = 0xffff
)

// Config configures a host. Nil, and a field's zero, mean the default.
type Config struct {
	_ [0]func()
	// Socket is where to listen. The default is a new private path.
	Socket string
	// Logger hears of clients and of failures. By default that is discarded.
	Logger *slog.Logger
	// NoDirect turns the direct lane off, so that no client maps another's memory.
	NoDirect bool
	// System lets every user connect, and keeps them apart. It implies NoDirect.
	System bool

	// Devices is how many there are, named from hca0, up to 64. The default is 1.
	Devices int
	// Ports is how many each device has, up to 8. The default is 1. All are on one subnet.
	Ports int
	// MTU is every port's, in bytes: 256, 512, 1024, 2048 or, by default, 4096. Any
	// other number is taken as an Ethernet MTU, so that 1500 gives 1024.
	MTU int
	// PKeys follow 0xffff in every port's partition table.
	PKeys []ib.PKey
	// MemlockLimit emulates "ulimit -l": it bounds the bytes that each process has
	// registered, counted in whole pages. By default the bound is 1 TiB.
	MemlockLimit uint64
}

// check returns c with its defaults filled in, and the ports' MTU.
func (c *Config) check() (cfg Config, mtu ib.MTU, err error) {
	if c != nil {
		cfg = *c
	}
	cfg.Devices, cfg.Ports, cfg.MTU = cmp.Or(cfg.Devices, 1), cmp.Or(cfg.Ports, 1), cmp.Or(cfg.MTU, ib.MTU4096.Bytes())
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.NoDirect = cfg.NoDirect || cfg.System
	cfg.PKeys = append([]ib.PKey{defaultPKey}, cfg.PKeys...)
	for code := ib.MTU256; code <= ib.MTU4096; code++ {
		if code.Bytes() == cfg.MTU || code.Bytes()+linkOverhead <= cfg.MTU {
			mtu = code
		}
	}
	if mtu == 0 {
		err = errs.Invalid("the MTU is %d; it must be 256, 512, 1024, 2048 or 4096, or an Ethernet MTU of at least %d",
			cfg.MTU, ib.MTU256.Bytes()+linkOverhead)
	}
	for _, key := range cfg.PKeys {
		if !key.Admits(key | 0x8000) {
			err = errs.Invalid("P_Key %v names no partition; its low 15 bits must not be 0", key)
		}
	}
	return cfg, mtu, cmp.Or(err,
		checkRange("the number of devices", int64(cfg.Devices), 1, maxDevices),
		checkRange("the number of ports", int64(cfg.Ports), 1, maxPorts),
		checkRange("the number of added P_Keys", int64(len(cfg.PKeys)-1), 0, maxPKeys-1))
}
