package verbs

import (
	"cmp"
	"context"
	"os"
	"strings"

	"golang.org/x/time/rate"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/direct"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/words"
)

// Config says where the devices are. Nil means the defaults.
type Config struct {
	_ [0]func()
	// Socket is the daemon's. Empty means $HCAD_SOCKET, or else the socket of this
	// user's hcad, or else that of the system-wide one.
	Socket string
	// Host is the one whose devices these are, where the daemon has a fabric of several.
	// Empty means $HCAD_HOST, or else the first.
	Host string
}

func (c *Config) socket() string {
	if c == nil {
		return ""
	}
	return c.Socket
}

func (c *Config) host() string {
	if c == nil {
		return ctl.Host("")
	}
	return ctl.Host(c.Host)
}

// Devices lists the daemon's devices (ibv_get_device_list).
func Devices(ctx context.Context, cfg *Config) (devices []DeviceInfo, err error) {
	err = ctl.Briefly(ctx, cfg.socket(), func(c *ctl.Client) (err error) {
		if err = c.ChooseHost(cfg.host()); err == nil {
			devices, err = c.Devices()
		}
		return err
	})
	return devices, failed(err, "list devices")
}

// Open opens the named device, or the first if name is empty (ibv_open_device).
// The context bounds only this call.
func Open(ctx context.Context, name string, cfg *Config) (*Device, error) {
	client, err := ctl.Dial(ctx, cfg.socket())
	if err != nil {
		return nil, failed(err, "open device")
	}
	d := &Device{
		client: client, host: cfg.host(), reports: rate.NewLimiter(reportsPerSecond, reportBurst), eventful: make(chan struct{}, 1),
		mrs: map[*MR]struct{}{}, qps: map[QPN]*QP{}, cqs: map[uint32]*CQ{}, srqs: map[uint32]*SRQ{},
		channels: map[*CompChannel]struct{}{},
	}
	if err := client.During(ctx, func() error { return d.open(name) }); err != nil {
		client.Close()
		if d.arena != nil {
			d.release()
		}
		return nil, failed(err, "open device")
	}
	return d, nil
}

func (d *Device) open(name string) error {
	if err := d.client.ChooseHost(d.host); err != nil {
		return err
	}
	index, info, err := d.client.FindDevice(name)
	if err != nil {
		return err
	}
	d.info, d.host, d.embedded = info, cmp.Or(info.Host, d.host), d.client.Embedded()
	request := ctl.Open{Device: int64(index), Namespaces: sys.OwnNamespaces()}
	if request.Direct, err = directAllowed(); err != nil {
		return err
	}
	if request.Canary, err = memreg.Canary(); err != nil {
		return err
	}
	var opened ctl.Opened
	fds, err := d.client.Fetch(ctl.OpOpen, request, 4, &opened)
	if err != nil {
		return err
	}
	file, bell, waitersEnd, waiters := fds[0], fds[1], fds[2], fds[3]
	if d.arena, err = file.Map(0, ring.ArenaSize); err != nil {
		sys.CloseAll(fds...)
		return err
	}
	d.doorbell, d.bell, d.pool = d.arena.Doorbell(), bell, memreg.NewPool(file)
	d.space = memreg.NewSpace(memreg.Owner{PID: os.Getpid(), KeyTable: d.arena.KeyTable(), Salt: opened.Salt, File: sys.NoFD})
	d.hub = direct.NewHub(d.client, d.arena)
	d.slowdown, d.strict = int64(info.Slowdown), opened.Strict
	d.private.byPID = opened.ByPID
	d.crowded.Store(!opened.Direct)
	d.waiters = newEventPipe(waitersEnd, waiters)
	d.background.Go(d.wakeWaiters)
	context.AfterFunc(d.client.Context(), d.wakeChannels)
	return d.learnPorts()
}

func directAllowed() (bool, error) {
	text := strings.TrimSpace(os.Getenv(ctl.DirectVariable))
	if text == "" {
		return true, nil
	}
	allowed, ok := words.Switch(text)
	if !ok {
		return false, errs.Invalid("%s is %q; it must be on or off, or true or false", ctl.DirectVariable, text)
	}
	return allowed, nil
}

// learnPorts fetches what an Endpoint needs of each port.
func (d *Device) learnPorts() error {
	for port := 1; port <= d.info.Ports; port++ {
		attr, err := d.QueryPort(port)
		if err != nil {
			return err
		}
		gid, err := d.QueryGID(port, 0)
		if err != nil {
			return err
		}
		d.ports = append(d.ports, Endpoint{LID: attr.LID, GID: gid, MTU: attr.ActiveMTU})
	}
	return nil
}
