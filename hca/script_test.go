//go:build linux

package hca_test

import (
	"encoding/binary"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/ring"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/wire"
)

// script drives a hand by a fuzzer's bytes. It starts from requests that are right,
// with real handles, and then damages some: pure noise would fail the first check.
type script struct {
	*hand
	input     []byte
	succeeded map[ctl.Op]int

	// What it has made. Closed objects stay, so that stale handles are tried too.
	pds, channels, ahs []uint32
	regions            []ctl.Keys
	windows            []ib.RKey
	cqs                []ring.CQLayout
	srqs               []*handSRQ
	qps                []*handQP
}

type handSRQ struct {
	ctl.SRQ
	supplier *ring.Supplier
}

// newScript begins with a pair of each transport, of which one end uses a shared receive queue.
func newScript(h *hand, input []byte) *script {
	s := &script{
		hand: h, input: input, succeeded: map[ctl.Op]int{},
		pds: []uint32{h.pd.Handle}, regions: []ctl.Keys{h.keys}, cqs: []ring.CQLayout{h.cq},
		channels: []uint32{0}, ahs: []uint32{0}, windows: []ib.RKey{0}, srqs: []*handSRQ{{}},
	}
	srq := s.srqs[0]
	h.call(ctl.OpCreateSRQ, ctl.CreateSRQ{PD: h.pd.Handle, Depth: depth, SGE: 2}, &srq.SRQ)
	srq.supplier = h.arena.Supplier(srq.Layout)
	h.call(ctl.OpCreateAH, ctl.CreateAH{PD: h.pd.Handle, AV: firstPort}, &s.ahs[0])
	h.call(ctl.OpAllocMW, ctl.AllocMW{PD: h.pd.Handle, Type: 2}, &s.windows[0])
	for _, kind := range []ib.QPType{ib.RC, ib.UC, ib.UD} {
		a, b := h.newQP(kind, 0), h.newQP(kind, srq.Handle)
		h.connect(a, b.Num, 0)
		h.connect(b, a.Num, 0)
		s.qps = append(s.qps, a, b)
	}
	return s
}

// next returns a number below n, which is at most 256. Once the input has run out, that is 0.
func (s *script) next(n int) int {
	if len(s.input) == 0 {
		return 0
	}
	b := s.input[0]
	s.input = s.input[1:]
	return int(b) % n
}

func (s *script) rarely() bool { return s.next(8) == 7 }

func pick[T any](s *script, from ...T) T { return from[s.next(len(from))] }

// word favours the numbers at which checks go wrong.
func (s *script) word() uint64 {
	small := uint64(s.next(256))
	return pick(s, small, small%16, -small, 1<<(small%64), 1<<(small%64)-1, small*0x0101010101010101, regionSize-small)
}

// damage overwrites a few bytes of b.
func (s *script) damage(b []byte) {
	if len(b) > 0 {
		at := (s.next(256)<<8 | s.next(256)) % len(b)
		width := pick(s, 1, 4, 8)
		copy(b[at/width*width:], binary.LittleEndian.AppendUint64(nil, s.word())[:width])
	}
}

func (s *script) list() (list []ib.SGE) {
	for range pick(s, 1, 1, 2, 0) {
		sge := ib.SGE{Addr: 8 * uint64(s.next(256)), Length: pick[uint32](s, 8, 64, 1000, 5000), LKey: pick(s, s.regions...).LKey}
		if s.rarely() {
			sge.Addr, sge.Length = s.word(), uint32(s.word())
		}
		list = append(list, sge)
	}
	return list
}

// work posts a receive and a request.
func (s *script) work() {
	var posted ctl.Posted
	if q := pick(s, s.qps...); s.next(2) == 0 {
		q.shared.Recv.Put(q.nextRecv, 0, s.fit(q.Layout.RecvSGE))
		q.nextRecv++
		posted.QP = uint32(q.Num)
	} else {
		srq := pick(s, s.srqs...)
		srq.supplier.Put(0, s.fit(srq.Layout.SGE))
		posted.SRQ = srq.Handle
	}
	q, region := pick(s, s.qps...), pick(s, s.regions...)
	r := ring.Request{
		Opcode: ib.Opcode(s.next(12)), Flags: ib.SendFlags(s.next(8)), SGList: s.fit(q.Layout.SendSGE),
		Remote: ib.RemoteAddr{Addr: 8 * uint64(s.next(256)), RKey: pick(s, region.RKey, region.RKey, pick(s, s.windows...))},
		Imm:    uint32(pick(s, s.windows...)),
	}
	switch {
	case s.rarely():
		r.Remote.Addr = s.word()
	case q.kind == ib.UD:
		r.Opcode = ib.OpSend
		r.SetDatagram(ring.Datagram{AH: pick(s, s.ahs...), QPN: pick(s, pick(s, s.qps...).Num, ib.MulticastQPN)})
	case r.Opcode == ib.OpBindMW:
		window := pick(s, s.windows...)
		r.SetBind(ring.Bind{Window: window, NewKey: window ^ ib.RKey(s.next(4)), Region: region.LKey, Access: ib.Access(s.next(16)), Length: s.word()})
	}
	s.post(q, r)
	s.announce(posted, ctl.Posted{QP: uint32(q.Num)})
}

// announce makes the calls that a strict daemon wants after posts. Others refuse them.
func (s *script) announce(posts ...ctl.Posted) {
	for _, posted := range posts {
		if !s.exchange(ctl.OpPosted, posted) {
			return
		}
	}
	s.try(pick(s, ctl.OpReleaseSends, ctl.OpReleaseSends, ctl.OpPosted, ctl.OpTakeFindings), posts[0])
}

func (s *script) fit(entries uint32) []ib.SGE {
	list := s.list()
	return list[:min(len(list), int(entries))]
}

// scribble damages something that the host reads, and has it look.
func (s *script) scribble() {
	q, srq, cq := pick(s, s.qps...), pick(s, s.srqs...).Layout, pick(s, s.cqs...)
	const headers, page = 384, 4096
	rings := cq.Offset + (ring.CQSize+page-1)/page*page
	target := pick(s,
		s.arena[q.Layout.Offset:][:q.Layout.Size()], s.arena[q.Layout.Offset:][:headers],
		s.arena[srq.Offset:][:srq.Size()], s.arena[cq.Offset:][:headers],
		s.arena[rings:][:headers], s.arena[rings+(cq.RingSize()+page-1)/page*page:][:headers],
		s.arena[:headers], s.arena.KeyTable()[:headers])
	if s.rarely() {
		fill := byte(s.next(256))
		for i := range target {
			target[i] = fill
		}
	}
	for range 1 + s.next(8) {
		s.damage(target)
	}
	s.ring(q)
	s.announce(ctl.Posted{QP: uint32(q.Num)}, ctl.Posted{SRQ: pick(s, s.srqs...).Handle})
}

// exchange makes a call that may well fail, and reports whether it succeeded.
func (s *script) exchange(op ctl.Op, request any, results ...any) bool {
	// Some calls rightly wait for as long as a poster looks busy.
	for _, q := range s.qps {
		if _, busy := q.shared.Busy(); busy {
			q.shared.Leave()
		}
	}
	var pass []sys.FD
	if op == ctl.OpPassMemory || s.rarely() {
		pass = []sys.FD{s.file, s.bell}
	}
	fds, err := s.client.Exchange(op, request, pass, results...)
	sys.CloseAll(fds...)
	if lost := s.client.Err(); lost != nil {
		s.t.Fatalf("request %d hung, or ended the connection: %v", op, lost)
	}
	if err == nil {
		s.succeeded[op]++
	}
	return err == nil
}

// try is exchange with a request that it sometimes damages.
func (s *script) try(op ctl.Op, request any, results ...any) bool {
	body := ctl.Encode(ctl.Header{}, request)[ctl.HeaderSize:]
	switch s.next(8) {
	case 5:
		body = body[:s.next(len(body)+1)]
	case 6, 7:
		s.damage(body)
	}
	return s.exchange(op, body, results...)
}

func create[T any](s *script, made *[]T, op ctl.Op, request any) {
	var result T
	if s.try(op, request, &result) {
		*made = append(*made, result)
	}
}

// request makes any control call.
func (s *script) request() {
	pd, cq, srq, q := pick(s, s.pds...), pick(s, s.cqs...).Handle, pick(s, s.srqs...).Handle, pick(s, s.qps...)
	group := ctl.Group{GID: ib.GID{0xff}, LID: 0xc000}
	switch op := ctl.Op(s.next(int(ctl.OpDeallocMW) + 4)); op {
	case ctl.OpExplainCall:
		s.client.Tell(op, ctl.Text(s.input))
	case ctl.OpClose:
		if s.rarely() {
			s.try(op, nil)
		}
	case ctl.OpSetPort: // never the port that the bystanders use
		s.exchange(op, ctl.SetPort{Port: int64(pick(s, 2, 0, 3)), Up: s.next(2) == 0})
	case ctl.OpHello: // another version would rightly end the connection
		s.exchange(op, ctl.Hello{Version: ctl.Version})
	case ctl.OpQueryDevice, ctl.OpQueryPort, ctl.OpQueryGID, ctl.OpQueryPKey:
		s.try(op, ctl.TableIndex{Port: int64(s.next(3))})
	case ctl.OpAllocPD:
		create(s, &s.pds, op, nil)
	case ctl.OpDeallocPD:
		s.try(op, pd)
	case ctl.OpRegMR:
		request := s.region(pd)
		request.Replaces = pick(s, ctl.Keys{}, pick(s, s.regions...))
		create(s, &s.regions, op, request)
	case ctl.OpDeregMR:
		s.try(op, pick(s, s.regions...))
	case ctl.OpCreateChannel:
		create(s, &s.channels, op, nil)
	case ctl.OpDestroyChannel, ctl.OpMarkChannel, ctl.OpOpenPipeWriter:
		s.try(op, pick(s, s.channels...))
	case ctl.OpCreateCQ:
		create(s, &s.cqs, op, ctl.CreateCQ{Depth: int64(s.next(16)), Channel: pick(s, s.channels...)})
	case ctl.OpResizeCQ:
		create(s, &s.cqs, op, ctl.ResizeCQ{Handle: cq, Depth: int64(s.next(256))})
	case ctl.OpDestroyCQ, ctl.OpOverrunCQ:
		s.try(op, cq)
	case ctl.OpCreateQP:
		s.createQP(pd, cq, pick(s, 0, srq))
	case ctl.OpModifyQP:
		s.modify(q)
	case ctl.OpCreateAH:
		create(s, &s.ahs, op, ctl.CreateAH{PD: pd, AV: pick(s, firstPort, ctl.AV{Port: 1, DLID: group.LID, DGID: group.GID, IsGlobal: true})})
	case ctl.OpDestroyAH:
		s.try(op, pick(s, s.ahs...))
	case ctl.OpReplyPath:
		request := ctl.ReplyPath{Port: 1, SLID: 1, HasGRH: s.next(2) == 0}
		(&wire.GRH{Destination: pick(s, group.GID, ib.GID{})}).Put(&request.GRH)
		s.try(op, request)
	case ctl.OpAttachMcast, ctl.OpDetachMcast:
		s.try(op, ctl.Membership{Group: group, QPN: q.Num})
	case ctl.OpCreateSRQ:
		if made := new(handSRQ); s.try(op, ctl.CreateSRQ{PD: pd, Depth: depth}, &made.SRQ) {
			made.supplier, s.srqs = s.arena.Supplier(made.Layout), append(s.srqs, made)
		}
	case ctl.OpLimitSRQ:
		s.try(op, ctl.SRQLimit{Handle: srq, Limit: int64(s.next(depth))})
	case ctl.OpQuerySRQ, ctl.OpDestroySRQ:
		s.try(op, srq)
	case ctl.OpAllocMW:
		create(s, &s.windows, op, ctl.AllocMW{PD: pd, Type: ib.MWType(s.next(3))})
	case ctl.OpDeallocMW:
		s.try(op, pick(s, s.windows...))
	default:
		s.try(op, q.Num)
	}
}

func (s *script) createQP(pd, cq, srq uint32) {
	q := &handQP{kind: pick(s, ib.RC, ib.UC, ib.UD)}
	request := s.qpRequest(q.kind, srq)
	request.PD, request.RecvCQ = pd, cq
	if s.try(ctl.OpCreateQP, request, &q.QP) {
		q.shared, s.qps = s.arena.QP(q.Layout), append(s.qps, q)
	}
}

// modify moves q to any state, or resets it and connects it to any of its kin.
func (s *script) modify(q *handQP) {
	steps := q.readying(pick(s, s.qps...).Num, 0)
	move := steps[2]
	move.Mask, move.Attr.State = ib.AttrState, pick(s, ib.StateReset, ib.StateReset, ib.QPState(s.next(8)))
	if s.rarely() {
		move.Mask = ib.AttrMask(s.word())
	}
	if !s.try(ctl.OpModifyQP, move) || move.Attr.State != ib.StateReset {
		return
	}
	q.nextSend, q.nextRecv = 0, 0
	port := int64(pick(s, 1, 1, 2))
	for _, step := range steps[:pick(s, 3, 3, 2, 1, 0)] {
		step.Attr.Port, step.Attr.AV = port, ctl.AV{Port: port, DLID: ib.LID(port)}
		// A packet for another client's queue pair could upset that, as on hardware.
		peer := step.Attr.DestQPN
		if s.rarely() {
			body := ctl.Encode(ctl.Header{}, step.Attr)[ctl.HeaderSize:]
			s.damage(body)
			_, err := ctl.Decode(body, &step.Attr)
			check(s.t, err)
		}
		step.Attr.DestQPN = peer
		s.exchange(ctl.OpModifyQP, step)
	}
}
