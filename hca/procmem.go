package hca

import (
	"cmp"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/sys"
)

// bringsDescriptor reports whether the session's next request passes a descriptor that its handler will take.
func (s *session) bringsDescriptor() bool {
	cl := s.client
	if cl == nil || cl.closing || s.outstanding >= ctl.MaxOutstanding || s.user.guardIsReady() != nil {
		return false
	}
	// Looking costs a system call, which a C client is spared once it has passed its memory.
	wantsMemory, wantsWatch := cl.processMemory == sys.NoFD, cl.watch == nil && !cl.terse
	if !wantsMemory && !wantsWatch {
		return false
	}
	var header ctl.Header
	_, err := ctl.Decode(s.fd.Peek(s.adapter.inbox[:ctl.HeaderSize]), &header)
	op := ctl.Op(header.Code)
	return err == nil && (wantsMemory && op == ctl.OpPassMemory || wantsWatch && op == ctl.OpWatchMemory)
}

func (u *user) ownGuard() *memreg.Guard {
	if u.guard == nil {
		u.guard = memreg.NewGuard()
	}
	return u.guard
}

func (u *user) guardIsReady() error {
	if u.guard == nil {
		return nil
	}
	return u.guard.Ready()
}

// mayStall reports whether the client is trusted with ways to keep the daemon waiting, such as memory that a FUSE file backs.
func (cl *client) mayStall() bool { return !cl.adapter.config.System && cl.user.isAdmin() }

// passMemory takes the client's /proc/self/mem, or its agent. Unlike its pid, that keeps working whatever the process does to its identity.
func (cl *client) passMemory(c *call, _ nothing) error {
	if cl.processMemory != sys.NoFD {
		return c.reply()
	}
	guard, passed := cl.user.ownGuard(), c.passed
	if len(passed) == 0 {
		return cmp.Or(guard.Ready(), sys.ErrDescriptors)
	}
	var process *memreg.Process
	var refusal error
	mayUseAgent := cl.mayStall() && !cl.registry.ByPID()
	err := guard.Do(func() {
		if mayUseAgent && passed[0].IsAgent() {
			process = memreg.ProcessByAgent(passed[0])
		} else {
			process, refusal = memreg.ProcessByFile(passed[0])
		}
		if refusal != nil {
			passed[0].Close()
		}
		sys.CloseAll(passed[1:]...)
	})
	if err != nil {
		return err
	}
	if refusal != nil {
		return refusal
	}
	cl.processMemory = passed[0]
	if !cl.mayStall() {
		process = process.Guarded(guard)
	}
	cl.registry.Reach(process)
	return c.reply()
}
