package rdmacm

import (
	"context"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/devices"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

// channel is the process's connection to one daemon's connection manager. It lasts as long as its identifiers.
type channel struct {
	asked   site // the socket, as it was given
	client  *ctl.Client
	signal  *os.File // gets a word whenever events begin to wait
	devices []verbs.DeviceInfo
	users   int // guarded by channelsMu

	mu  sync.Mutex
	ids map[uint32]*ID
}

// site is a host of a daemon's.
type site struct{ socket, host string }

var (
	channelsMu sync.Mutex
	channels   = map[site]*channel{}
)

func acquire(ctx context.Context, cfg Config) (*channel, error) {
	at := site{ctl.Find(cfg.Socket), ctl.Host(cfg.Host)}
	channelsMu.Lock()
	ch := channels[at]
	if ch != nil && ch.client.Err() == nil {
		ch.users++
		channelsMu.Unlock()
		return ch, nil
	}
	channelsMu.Unlock()

	// Two that race here each get their own, and neither waits for the other's daemon.
	client, err := ctl.Dial(ctx, at.socket)
	if err != nil {
		return nil, err
	}
	ch = &channel{asked: at, client: client, users: 1, ids: map[uint32]*ID{}}
	if err := client.During(ctx, ch.open); err != nil {
		client.Close()
		_ = ch.signal.Close()
		return nil, err
	}
	go ch.deliverEvents()
	channelsMu.Lock()
	defer channelsMu.Unlock()
	channels[at] = ch
	return ch, nil
}

func (ch *channel) open() (err error) {
	if err := ch.client.ChooseHost(ch.asked.host); err != nil {
		return err
	}
	if ch.devices, err = ch.client.Devices(); err != nil {
		return err
	}
	fds, err := ch.client.Fetch(ctl.OpCMOpen, nil, 1)
	if err == nil {
		ch.signal = os.NewFile(uintptr(fds[0]), "rdma_cm events")
	}
	return err
}

func (ch *channel) release() {
	channelsMu.Lock()
	ch.users--
	last := ch.users == 0
	if last && channels[ch.asked] == ch {
		delete(channels, ch.asked)
	}
	channelsMu.Unlock()
	if last {
		ch.client.Close()
		_ = ch.signal.Close()
	}
}

func (ch *channel) deliverEvents() {
	for word := make([]byte, 8); ; {
		if _, err := ch.signal.Read(word); err != nil || ch.deliverWaiting() != nil {
			break
		}
	}
	<-ch.client.Context().Done()
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for _, id := range ch.ids {
		id.abort(ch.client.Err())
	}
}

// deliverWaiting takes events until the queue is empty.
func (ch *channel) deliverWaiting() error {
	for {
		var e ctl.CMEvent
		var words ctl.Text
		if err := ch.client.Call(ctl.OpCMNextEvent, ctl.Handle{}, &e, &words); err != nil {
			return err
		}
		if e.Type == ctl.CMConnectRequest {
			ch.deliverRequest(&e)
		} else if id := ch.find(e.ID); id != nil {
			id.deliver(&e, string(words))
		}
		if e.Emptied || e.ID == 0 {
			return nil
		}
	}
}

func (ch *channel) find(handle uint32) *ID {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.ids[handle]
}

func (ch *channel) deliverRequest(e *ctl.CMEvent) {
	channelsMu.Lock()
	ch.users++
	channelsMu.Unlock()
	listener := ch.find(e.Listener)
	request := ch.adopt(e.ID, Config{})
	request.route, request.peer = e.Route, unpackParam(&e.Param)
	unwanted := []*ID{request}
	if listener != nil {
		request.config = listener.config
		unwanted = listener.enqueue(request)
	}
	for _, id := range unwanted {
		_ = id.Close() // which rejects it
	}
}

// adopt makes the ID for a handle, which takes over one use of the channel.
func (ch *channel) adopt(handle uint32, cfg Config) *ID {
	id := &ID{
		channel: ch, handle: handle, config: cfg, news: make(chan struct{}, 1),
		established: make(chan struct{}), done: make(chan struct{}), over: make(chan struct{}),
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.ids[handle] = id
	return id
}

// newID makes an identifier with no address (rdma_create_id).
func newID(ctx context.Context, cfg Config) (*ID, error) {
	space, err := cfg.PortSpace.packed()
	if err != nil {
		return nil, err
	}
	ch, err := acquire(ctx, cfg)
	if err != nil {
		return nil, err
	}
	request := ctl.CMCreate{Space: space, Device: ctl.AnyDevice}
	if cfg.Device != nil {
		request.Device = int64(slices.IndexFunc(ch.devices, func(d verbs.DeviceInfo) bool { return d.GUID == cfg.Device.Info().GUID }))
		if request.Device < 0 {
			err = errs.New(syscall.ENODEV, "the daemon of Config.Device is gone; open the device anew")
		}
	}
	var made ctl.Handle
	if err == nil {
		err = ch.client.Call(ctl.OpCMCreate, request, &made)
	}
	if err != nil {
		ch.release()
		return nil, err
	}
	return ch.adopt(made.Handle, cfg), nil
}

// openDevice finds the device that id's route has chosen.
func (id *ID) openDevice(ctx context.Context) (err error) {
	if id.device = id.config.Device; id.device == nil {
		id.device, err = devices.Shared(ctx, id.channel.asked.socket, id.channel.asked.host, id.channel.devices[id.route.Device].Name)
	}
	return err
}
