//go:build linux

package conformance

import (
	"slices"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

// checkFindings comes last in a case on the strict lane.
func (w *world) checkFindings() {
	found := w.hosts[0].(*verbstest.Fabric).TakeFindings()
	if w.Failed() || w.Skipped() {
		return
	}
	for _, f := range found {
		if f.Kind != w.setup.finds {
			w.Errorf("strict mode found %s: %s", f.Kind, f.Text)
		}
	}
	if w.setup.finds != "" && len(found) == 0 && !w.setup.mayEscape {
		w.Errorf("strict mode did not find %s", w.setup.finds)
	}
}

// abandon is forget for a queue pair that stays as it is, with its receives posted.
func (e *end) abandon() {
	e.abandoned = append(e.abandoned, e.receives...)
	e.forget()
}

// defined returns a successful completion without the fields that mean nothing in it.
func (e *end) defined(wc verbs.WC) verbs.WC {
	if !e.w.lane.strict {
		return wc
	}
	if wc.Flags&verbs.WCWithImm == 0 {
		wc.Imm = 0
	}
	if wc.Opcode != verbs.WCRecv || e.QP.Type() != verbs.UD {
		wc.SrcQPN, wc.SLID, wc.SL = 0, 0, 0
	}
	if slices.Contains([]verbs.WCOpcode{verbs.WCSend, verbs.WCRDMAWrite, verbs.WCBindMW, verbs.WCLocalInv}, wc.Opcode) {
		wc.ByteLen = 0
	}
	return wc
}

// withoutPoison returns a copy of the end's region in which receives that are still posted hold what the model says.
func (e *end) withoutPoison() []byte {
	got := slices.Clone(e.MR.Bytes())
	for _, other := range append([]*end{e.w.a, e.w.b}, e.w.others...) {
		for _, wr := range slices.Concat(other.receives, other.abandoned) {
			for _, sge := range wr.SGList {
				if offset := sge.Addr - e.MR.Addr(); offset < uint64(len(got)) {
					copy(got[offset:min(offset+uint64(sge.Length), uint64(len(got)))], e.image[offset:])
				}
			}
		}
	}
	return got
}

// acceptJunk takes the places of absent GRHs as they are.
func (e *end) acceptJunk() {
	for _, list := range e.absentGRHs {
		left := uint32(verbs.GRHSize)
		for _, sge := range list {
			if sge.Length = min(sge.Length, left); sge.Length > 0 {
				copy(e.imageOf(sge), e.MR.Bytes()[sge.Addr-e.MR.Addr():])
				left -= sge.Length
			}
		}
	}
	e.absentGRHs = nil
}
