package verbs

import (
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/direct"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
)

// Device is an open adapter (struct ibv_context). Objects of one Device cannot be
// used with another, even one of the same name.
type Device struct {
	host      string
	slowdown  int64
	client    *ctl.Client
	info      DeviceInfo
	ports     []Endpoint
	embedded  bool // its daemon is a goroutine of this process
	strict    bool
	sendsHeld atomic.Bool // by a strict daemon

	arena      ring.Arena
	doorbell   *ring.Doorbell
	bell       sys.FD
	waiters    *eventPipe
	background sync.WaitGroup
	pool       *memreg.Pool
	space      *memreg.Space
	hub        *direct.Hub
	reports    *rate.Limiter
	eventful   chan struct{} // holds a token when the daemon may have an asynchronous event
	toldFatal  atomic.Bool
	private    privateMemory
	// crowded means that the last request went to the daemon, which needs a core to run it.
	crowded atomic.Bool

	// life is held for reading by control calls, and for writing by Close.
	life   sync.RWMutex
	closed bool

	mu       sync.Mutex // guards the maps
	mrs      map[*MR]struct{}
	qps      map[QPN]*QP
	srqs     map[uint32]*SRQ
	cqs      map[uint32]*CQ
	channels map[*CompChannel]struct{}
}

// Info returns the device's name, limits and capabilities (ibv_query_device).
func (d *Device) Info() DeviceInfo { return d.info }

// Config returns what leads to this device's daemon.
func (d *Device) Config() *Config { return &Config{Socket: d.client.Path(), Host: d.host} }

// QueryPort describes a port, counting from 1 (ibv_query_port).
func (d *Device) QueryPort(port int) (PortAttr, error) {
	var attr ctl.Port
	err := d.call(ctl.OpQueryPort, ctl.Index{Index: int64(port)}, &attr)
	return attr.Attr(), d.failed(err, "query port")
}

// QueryGID returns an entry of a port's GID table (ibv_query_gid).
func (d *Device) QueryGID(port, index int) (gid GID, err error) {
	err = d.call(ctl.OpQueryGID, ctl.TableIndex{Port: int64(port), Index: int64(index)}, &gid)
	return gid, d.failed(err, "query GID")
}

// QueryPKey returns an entry of a port's partition table, in host order (ibv_query_pkey).
func (d *Device) QueryPKey(port, index int) (pkey PKey, err error) {
	err = d.call(ctl.OpQueryPKey, ctl.TableIndex{Port: int64(port), Index: int64(index)}, &pkey)
	return pkey, d.failed(err, "query P_Key")
}

// control runs a control operation, during which the device stays open.
func (d *Device) control(operation func() error) error {
	d.life.RLock()
	defer d.life.RUnlock()
	if d.closed {
		return errDeviceClosed
	}
	return operation()
}

func (d *Device) call(op ctl.Op, request any, results ...any) error {
	return d.control(func() error { return d.client.Call(op, request, results...) })
}

// handle is what the objects of a device have in common.
type handle struct {
	device    *Device
	closing   sync.Mutex
	destroyed atomic.Bool
}

// ifClosed returns closed in place of the error of a call on a closed object, which
// the daemon cannot tell from one that never existed.
func (h *handle) ifClosed(err, closed error) error {
	if err != nil && h.destroyed.Load() {
		return closed
	}
	return err
}

// close runs destroy until it has succeeded once. When the daemon has gone, so have
// its objects, and only the local part is left to release.
func (h *handle) close(destroy func() error, release func()) error {
	d := h.device
	d.life.RLock()
	defer d.life.RUnlock()
	h.closing.Lock()
	defer h.closing.Unlock()
	if d.closed || h.destroyed.Load() {
		return nil
	}
	if err := destroy(); err != nil && d.client.Err() == nil {
		return err
	}
	h.destroyed.Store(true)
	release()
	return nil
}

// locked runs change while it holds the lock on the device's maps.
func (d *Device) locked(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func (d *Device) ring(slot uint32) {
	if d.doorbell.Ring(slot) {
		d.bell.Signal(1)
	}
}

// Close releases the device and all of its objects, and wakes whoever waits on
// them (ibv_close_device). The memory of regions from AllocMR goes too.
func (d *Device) Close() error {
	if d == nil {
		return nil
	}
	d.life.Lock()
	defer d.life.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	for _, qp := range d.qps {
		qp.stop()
	}
	for _, srq := range d.srqs {
		srq.stop()
	}
	for _, cq := range d.cqs {
		cq.stop()
	}
	revoked := d.client.Call(ctl.OpClose, nil) == nil
	for mr := range d.mrs {
		mr.current.Load().unpin(revoked)
		mr.forgetMemory()
	}
	for ch := range d.channels {
		ch.stop()
	}
	d.client.Close()
	d.release()
	d.locked(func() { d.mrs, d.qps, d.srqs, d.channels = nil, nil, nil, nil })
	return nil
}

func (d *Device) release() {
	d.waiters.close()
	d.background.Wait()
	d.bell.Close()
	d.space.Close()
	d.pool.Close()
	d.private.close()
	sys.Unmap(d.arena)
}
