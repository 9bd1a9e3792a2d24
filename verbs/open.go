package verbs

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/direct"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/memreg"
)

// Config says where the devices are. Nil means the defaults.
type Config struct {
	_ [0]func()
	// Socket is the daemon's. Empty means $HCAD_SOCKET, or else the default socket.
	Socket string
}

func (c *Config) dial(ctx context.Context) (*ctl.Client, error) {
	if c == nil {
		return ctl.Dial(ctx, "")
	}
	return ctl.Dial(ctx, c.Socket)
}

// Devices lists the daemon's devices (ibv_get_device_list).
func Devices(ctx context.Context, cfg *Config) (devices []DeviceInfo, err error) {
	client, err := cfg.dial(ctx)
	if err == nil {
		defer client.Close()
		err = client.During(ctx, func() (err error) {
			devices, err = listDevices(client)
			return err
		})
	}
	return devices, failed(err, "list devices")
}

func listDevices(client *ctl.Client) ([]DeviceInfo, error) {
	var devices []DeviceInfo
	for {
		var d ctl.Device
		err := client.Call(ctl.OpQueryDevice, ctl.Index{Index: int64(len(devices))}, &d)
		if errors.Is(err, syscall.ENOENT) {
			return devices, nil
		} else if err != nil {
			return nil, err
		}
		devices = append(devices, d.Info())
	}
}

// Open opens the named device, or the first if name is empty (ibv_open_device).
// The context bounds only this call.
func Open(ctx context.Context, name string, cfg *Config) (*Device, error) {
	client, err := cfg.dial(ctx)
	if err != nil {
		return nil, failed(err, "open device")
	}
	d := &Device{
		client: client, hub: direct.NewHub(client),
		mrs: map[*MR]struct{}{}, qps: map[*QP]struct{}{}, cqs: map[uint32]*CQ{}, channels: map[*CompChannel]struct{}{},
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
	index, err := d.choose(name)
	if err != nil {
		return err
	}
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
	d.needMemory.Store(opened.NeedMemory)
	d.crowded.Store(!opened.Direct)
	d.waiters = newEventPipe(waitersEnd, waiters)
	d.background.Go(d.wakeWaiters)
	return d.learnPorts()
}

func (d *Device) choose(name string) (index int, err error) {
	devices, err := listDevices(d.client)
	if err != nil {
		return 0, err
	}
	names := make([]string, len(devices))
	for i, info := range devices {
		names[i] = info.Name
	}
	if name != "" || len(names) == 0 {
		index = slices.Index(names, name)
	}
	if index < 0 {
		return 0, errs.New(syscall.ENODEV, "there is no device %q; the daemon has %s", name, strings.Join(names, ", "))
	}
	d.info = devices[index]
	return index, nil
}

func directAllowed() (bool, error) {
	text := strings.ToLower(strings.TrimSpace(os.Getenv(ctl.DirectVariable)))
	if text == "" {
		return true, nil
	}
	allowed, err := strconv.ParseBool(text)
	if err != nil {
		return false, errs.Invalid("%s is %q; it must be true or false", ctl.DirectVariable, text)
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
