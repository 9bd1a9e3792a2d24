package hca

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/qp"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/internal/wire"
)

const (
	maxUserCaptures = 4
	// A reader may fall 64 MiB behind before it misses packets. That is kept in
	// chunks, because growing one buffer would have the loop copy all of it.
	chunkSize = 256 << 10
	maxChunks = 256
	// recordRoom is more than a record adds to its packet.
	recordRoom = 64
	// captureDrain is how long a reader has for the rest, once its session has ended.
	captureDrain = 2 * time.Second
)

type chunk = [chunkSize]byte

var spareChunks = sync.Pool{New: func() any { return new(chunk) }}

// capture sends packets to a reader, for whom the loop never waits.
type capture struct {
	user *user
	pipe *os.File

	mu      sync.Mutex
	changed sync.Cond
	backlog [][]byte // chunks of records, oldest first
	missed  uint64
	ended   bool
}

// sees reports whether the capture may hold a packet of these users', either of which may be nil.
func (c *capture) sees(a, b *user) bool { return c.user == a || c.user == b || c.user.isAdmin() }

func (c *capture) add(e *wire.Envelope, packet []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.backlog); n == 0 || len(c.backlog[n-1])+recordRoom+len(packet) > chunkSize {
		if n == maxChunks || c.ended {
			c.missed++
			return
		}
		c.backlog = append(c.backlog, spareChunks.Get().(*chunk)[:0])
	}
	last := &c.backlog[len(c.backlog)-1]
	*last = ctl.AppendRecord(*last, time.Now(), e, packet)
	c.changed.Signal()
}

// next waits for records. After the last, it returns nil and how many packets were missed.
func (c *capture) next() (records []byte, missed uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.backlog) == 0 && !c.ended {
		c.changed.Wait()
	}
	if len(c.backlog) > 0 {
		records = c.backlog[0]
		c.backlog = slices.Delete(c.backlog, 0, 1)
	}
	return records, c.missed
}

func (c *capture) write() {
	defer c.pipe.Close()
	for {
		records, missed := c.next()
		if records == nil {
			_, _ = c.pipe.Write(ctl.AppendLastRecord(nil, missed))
			return
		}
		if _, err := c.pipe.Write(records); err != nil {
			c.end() // nobody reads, so nothing more is kept
			return
		}
		spareChunks.Put((*chunk)(records[:chunkSize]))
	}
}

func (c *capture) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	c.changed.Signal()
}

// startCapture answers once the direct lanes, which make no packets, are closed.
func (s *session) startCapture(c *call, _ nothing) error {
	a := s.adapter
	if s.capture != nil {
		return errs.New(syscall.EBUSY, "this connection has a capture already")
	}
	if err := checkCount("captures", s.user.captures, maxUserCaptures); err != nil {
		return err
	}
	r, w, err := sys.NewPipe()
	if err != nil {
		return err
	}
	_ = w.EnlargePipe(1 << 20) // a small one only costs more wake-ups
	capture := &capture{user: s.user, pipe: os.NewFile(uintptr(w), "capture")}
	capture.changed.L = &capture.mu
	a.releasing.Go(capture.write)
	s.capture, a.captures = capture, append(a.captures, capture)
	s.user.captures++
	a.exposeUnknown()
	var seen []*queuePair
	for _, q := range a.qps {
		if capture.sees(q.client.user, nil) {
			seen = append(seen, q)
		}
	}
	a.quiesce(nil, "starting a capture", seen, func() {
		defer r.Close()
		_ = c.replyWith([]sys.FD{r})
	})
	return nil
}

func (s *session) stopCapture(c *call, _ nothing) error {
	s.endCapture(time.Time{})
	return c.reply()
}

// endCapture leaves the reader until deadline for the rest. The zero time means as long as its session lasts.
func (s *session) endCapture(deadline time.Time) {
	a, c := s.adapter, s.capture
	if c == nil {
		return
	}
	a.captures = slices.DeleteFunc(a.captures, func(other *capture) bool { return other == c })
	_ = c.pipe.SetWriteDeadline(deadline) // it fails if all has been written
	c.end()
	a.exposeUnknown()
}

// exposeUnknown keeps the kernel from dropping packets for unknown queue pairs while a capture would show them.
func (a *adapter) exposeUnknown() {
	for _, p := range a.links {
		p.link.PassUnknown(a.captured(nil, nil))
	}
}

func (a *adapter) captured(sender, receiver *user) bool {
	return slices.ContainsFunc(a.captures, func(c *capture) bool { return c.sees(sender, receiver) })
}

// tap returns what records a packet between two users, or nil if nobody is looking.
func (a *adapter) tap(sender, receiver *user) udp.Tap {
	if len(a.captures) == 0 || !a.captured(sender, receiver) {
		return nil
	}
	return func(e *wire.Envelope, packet []byte) {
		for _, c := range a.captures {
			if c.sees(sender, receiver) {
				c.add(e, packet)
			}
		}
	}
}

// captureAtGroup records a datagram that came from the network for members, once in each capture.
func (a *adapter) captureAtGroup(p *port, members []*queuePair, packet *udp.Packet) {
	for _, c := range a.captures {
		if c.sees(nil, nil) || slices.ContainsFunc(members, func(q *queuePair) bool { return q.client.user == c.user && q.port == p }) {
			c.add(&packet.Envelope, packet.Bytes)
		}
	}
}

// captureForMembers records a datagram from this host to a group, in the captures that do not see its sender.
func (a *adapter) captureForMembers(from *queuePair, group netip.Addr, members []*queuePair, p *qp.Packet) {
	for _, c := range a.captures {
		gets := func(q *queuePair) bool { return q.client.user == c.user && barred(from, q) == nil }
		if !c.sees(from.client.user, nil) && slices.ContainsFunc(members, gets) {
			a.captureLocal(c.add, wire.Envelope{Source: from.port.address, Destination: group}, from.run(p))
		}
	}
}

// capture records packets from the network.
func (a *adapter) capture(receiver *user, packets []udp.Packet) {
	if len(a.captures) == 0 {
		return
	}
	if tap := a.tap(nil, receiver); tap != nil {
		for i := range packets {
			tap(&packets[i].Envelope, packets[i].Bytes)
		}
	}
}

// captureCarried records a run on its way between two of the host's ports.
func (a *adapter) captureCarried(from *queuePair, remote *port, p *qp.Packet) {
	var receiver *user
	if to := a.qps[p.DestQPN]; to != nil && to.port == remote && barred(from, to) == nil {
		receiver = to.client.user
	}
	e := wire.Envelope{Source: from.port.address, Destination: remote.address, TTL: from.machine.Attr().AV.GRH.HopLimit}
	if p.Address != nil {
		e.TTL = p.Address.GRH.HopLimit
	}
	a.captureLocal(a.tap(from.client.user, receiver), e, from.run(p))
}

// captureLocal records a run that touches no wire, as the RoCEv2 packets that it stands for.
func (a *adapter) captureLocal(tap udp.Tap, e wire.Envelope, r *udp.Run) {
	if tap == nil {
		return
	}
	if e.SourcePort, e.TTL = udp.FirstSourcePort, cmp.Or(e.TTL, udp.Hops); e.Source.Is4() != e.Destination.Is4() {
		e.Source = netip.AddrFrom16(e.Source.As16()) // only an IPv6 header holds both kinds
	}
	var packets [][]byte
	a.cut, packets, _ = a.cutter.Cut(a.cut[:0], r) // its receiver finds out if the payload cannot be read
	for _, packet := range packets {
		a.icrc.Seal(&e, packet)
		tap(&e, packet)
	}
}
