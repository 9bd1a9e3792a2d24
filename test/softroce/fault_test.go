//go:build linux

package softroce

import (
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbs"
)

// naks returns a function that says how many NAKs of a kind the responder has sent since now.
func (r roles) naks(kind string) func() uint64 {
	total := func() uint64 {
		if r.softhcaRequests {
			return r.daemon.Counts().NAKsReceived[kind]
		}
		return r.daemon.Counts().NAKsSent[kind]
	}
	before := total()
	return func() uint64 { return total() - before }
}

func testRNRRecovers(t *testing.T, r roles) {
	p := r.connect(t, verbs.RC, nil)
	const length = 2500
	for _, c := range []struct {
		op             verbs.Opcode
		sent, received verbs.WCOpcode
	}{
		{verbs.OpSendWithImm, verbs.WCSend, verbs.WCRecv},                      // refused at its first packet
		{verbs.OpRDMAWriteWithImm, verbs.WCRDMAWrite, verbs.WCRecvRDMAWithImm}, // and at its last
	} {
		data, naks := p.fill(p.requester, 0, length), r.naks("rnr")
		p.requester.post(request{op: c.op, length: length, remote: p.target(0), imm: immediate})
		rig.Eventually(t, "repeated RNR NAKs", func() bool { return naks() >= 3 })
		p.responder.receive(0, length)
		wantSuccess(t, p.requester, c.sent)
		p.wantArrival(c.received, length, true)
		wantMemory(t, p.responder, 0, data)
	}
}

func testRNRExhausted(t *testing.T, r roles) {
	const retries = 2
	p, naks := r.connect(t, verbs.RC, func(cfg *verbs.ConnectConfig) { cfg.RNRRetry = retries }), r.naks("rnr")
	p.requester.post(request{op: verbs.OpSend, length: 8})
	wantStatus(t, p.requester, verbs.StatusRNRRetryExcErr)
	if n := naks(); n < 1+retries {
		t.Errorf("it gave up after %d RNR NAKs, want %d", n, 1+retries)
	}
}

func testRemoteAccessError(t *testing.T, r roles) {
	for _, op := range []verbs.Opcode{verbs.OpRDMAWrite, verbs.OpRDMARead, verbs.OpFetchAdd} {
		for _, spoil := range []func(*verbs.RemoteAddr){
			func(a *verbs.RemoteAddr) { a.RKey ^= 1 },
			func(a *verbs.RemoteAddr) { a.Addr += memorySize },
		} {
			p, naks := r.connect(t, verbs.RC, nil), r.naks("remote_access")
			here, there, remote := p.fill(p.requester, 0, 8), p.fill(p.responder, 0, 8), p.target(0)
			spoil(&remote)
			p.requester.post(request{op: op, length: 8, remote: remote, operand: 1})
			wantStatus(t, p.requester, verbs.StatusRemAccessErr)
			wantMemory(t, p.requester, 0, here)
			wantMemory(t, p.responder, 0, there)
			if naks() == 0 {
				t.Errorf("the daemon has counted no NAK for the %v", op)
			}
		}
	}
}

// testLoss has each implementation recover by the other's NAKs and repeated answers.
func testLoss(t *testing.T, r roles) {
	p, naks := r.connect(t, verbs.RC, func(cfg *verbs.ConnectConfig) { cfg.Timeout = 17 }), r.naks("sequence")
	setMishaps := func(m ctl.Mishaps) { rig.Check(t, ctl.SetLinkMishaps(t.Context(), r.daemon.Socket, "", 1, m)) }
	setMishaps(ctl.Mishaps{Seed: 1, Loss: 0.01})
	defer setMishaps(ctl.Mishaps{})
	// Mishaps befall only what arrives. The sender would be told of a rule that drops, so this
	// one changes a field that the ICRC covers, and leaves the dropping to the guest.
	r.system.host.Firewall(t, "output", "udp dport 4791 numgen inc mod 16 == 0 ip id set 1000")
	defer r.system.host.Firewall(t, "output")

	p.pipeline()
	if naks() == 0 {
		t.Error("the responder has reported no gap")
	}
}
