package hca

import (
	"syscall"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/fault"
)

// injectedFailure returns the error with which a fault fails a call before it has any effect, or nil.
func (s *session) injectedFailure(op ctl.Op, body []byte) error {
	a := s.adapter
	if cl := s.client; cl != nil && cl.broken != nil && needsDevice(op, body) {
		return cl.broken
	}
	var failure error
	for _, r := range a.faults.onCalls {
		switch {
		case r.Kind == fault.Error:
			if d := s.deviceToOpen(op, body); d != nil && r.ports.hasAny(d.ports) {
				return errs.New(syscall.EIO, "%v has failed, by %v; remove that fault", d, r)
			}
		// Each rule counts every call, so that nth=2 and nth=3 fail the second and the third.
		case s.isCallOf(r, op, body) && a.strikes(r, fault.Occasion(r.Selected)) && failure == nil:
			failure = errs.New(r.Errno, "%v failed this call of %s: %v", r, r.Verb, r.Errno)
		}
	}
	return failure
}

// needsDevice reports whether a call fails on a failed device. As on hardware, taking things apart still works.
func needsDevice(op ctl.Op, body []byte) bool {
	switch op {
	case ctl.OpModifyQP:
		request := peek[ctl.ModifyQP](body)
		state := request.Attr.Unpack().State
		return request.Mask != ib.AttrState || state != ib.StateErr && state != ib.StateReset
	case ctl.OpQueryPort, ctl.OpQueryGID, ctl.OpQueryPKey, ctl.OpAllocPD, ctl.OpRegMR, ctl.OpAllocMW, ctl.OpCreateCQ, ctl.OpResizeCQ,
		ctl.OpCreateQP, ctl.OpQueryQP, ctl.OpCreateAH, ctl.OpAttachMcast, ctl.OpCreateSRQ, ctl.OpLimitSRQ, ctl.OpQuerySRQ:
		return true
	}
	return false
}

// peek reads a request ahead of its handler, which is the one to refuse it if it is short.
func peek[Request any](body []byte) (request Request) {
	_, _ = ctl.Decode(body, &request)
	return request
}

func (s *session) deviceToOpen(op ctl.Op, body []byte) *device {
	if op != ctl.OpOpen {
		return nil
	}
	d, _ := s.host.device(peek[ctl.Open](body).Device)
	return d
}

// isCallOf reports whether a rule selects a request.
func (s *session) isCallOf(r *rule, op ctl.Op, body []byte) bool {
	if r.Op() != op || r.PID != 0 && r.PID != s.peer.PID {
		return false
	}
	ports := s.host.ports // rdma_cm's calls belong to no device
	if d := s.deviceToOpen(op, body); d != nil {
		ports = d.ports
	} else if s.client != nil {
		ports = s.client.device.ports
	}
	switch {
	case !r.ports.hasAny(ports):
		return false
	case op == ctl.OpRegMR:
		return (peek[ctl.RegMR](body).Replaces != ctl.Keys{}) == (r.Verb == fault.Rereg)
	case op == ctl.OpDeregMR && s.client != nil:
		mr := s.client.regions[peek[ctl.Keys](body)]
		return mr == nil || !mr.replaced // which is the second half of a rereg_mr
	}
	return true
}
