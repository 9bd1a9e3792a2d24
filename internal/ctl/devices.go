package ctl

import (
	"context"
	"slices"
	"strings"
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
)

// Briefly runs calls on a connection of their own.
func Briefly(ctx context.Context, path string, calls func(*Client) error) error {
	c, err := Dial(ctx, path)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.During(ctx, func() error { return calls(c) })
}

// ChooseHost puts the connection on the named host, unless name is empty.
func (c *Client) ChooseHost(name string) error {
	if name == "" {
		return nil
	}
	return c.Call(OpChooseHost, Text(name))
}

// Devices lists the devices of the connection's host.
func (c *Client) Devices() ([]ib.DeviceInfo, error) {
	var devices []ib.DeviceInfo
	for count := 1; len(devices) < count; {
		var d Device
		if err := c.Call(OpQueryDevice, Index{int64(len(devices))}, &d); err != nil {
			return nil, err
		}
		devices, count = append(devices, d.Info()), int(d.Devices)
	}
	return devices, nil
}

// FindDevice returns the device with this name, or the first if that is empty.
func (c *Client) FindDevice(name string) (index int, info ib.DeviceInfo, err error) {
	devices, err := c.Devices()
	if err != nil {
		return 0, info, err
	}
	names := make([]string, len(devices))
	for i, d := range devices {
		names[i] = d.Name
	}
	if name != "" {
		index = slices.Index(names, name)
	}
	if index < 0 {
		return 0, info, errs.New(syscall.ENODEV, "there is no device %q; the daemon has %s", name, strings.Join(names, ", "))
	}
	return index, devices[index], nil
}

// SetPortState takes a port of the daemon at path up or down. A device of another host than the first is "host3/hca0".
func SetPortState(ctx context.Context, path, device string, port int, up bool) error {
	return Briefly(ctx, path, func(c *Client) error {
		if host, rest, found := strings.Cut(device, "/"); found {
			if err := c.ChooseHost(host); err != nil {
				return err
			}
			device = rest
		}
		index, _, err := c.FindDevice(device)
		if err != nil {
			return err
		}
		return c.Call(OpSetPort, SetPort{Device: int64(index), Port: int64(port), Up: up})
	})
}

// SetLinkMishaps sets those of a RoCE port of the daemon at path.
func SetLinkMishaps(ctx context.Context, path, device string, port int, m Mishaps) error {
	return Briefly(ctx, path, func(c *Client) error {
		index, _, err := c.FindDevice(device)
		if err != nil {
			return err
		}
		return c.Call(OpSetMishaps, SetMishaps{Device: int64(index), Port: int64(port), Mishaps: m})
	})
}
