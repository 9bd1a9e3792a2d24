package memreg

import (
	"errors"
	"sync"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// Process is a way to another process's private memory: by its pid, which is faster, by its /proc/self/mem, or by both.
type Process struct {
	pid    int // 0 if it is of no use
	canary uint64
	file   sys.FD // its /proc/self/mem, or NoFD
	agent  bool   // file is the socket of an agent in it
	guard  *Guard
	held   *Batch
}

// Canary returns the address of a page that marks this address space.
//
// A pid outlives its address space: after exec, or once it is reused, a write by
// pid would land in another program. So each call touches the canary first. That
// page is at a random address which the other program has not mapped, and the
// kernel stops there.
func Canary() (uint64, error) { return canary() }

var canary = sync.OnceValues(sys.MapAtRandom)

// ProcessByPID returns the way to a process through process_vm_readv and
// process_vm_writev, or nil if the system refuses those.
func ProcessByPID(pid int, canary uint64) *Process {
	p := &Process{pid: pid, canary: canary, file: sys.NoFD}
	if pid <= 0 || p.copy(0, nil, nil, true) != nil || p.copy(0, nil, nil, false) != nil {
		return nil
	}
	return p
}

// ProcessByFile returns the way to the process whose /proc/self/mem is file.
// The caller keeps the descriptor open.
func ProcessByFile(file sys.FD) (*Process, error) {
	if !file.IsProcessMemory() {
		return nil, errs.Invalid("the descriptor that was passed is not a /proc/self/mem")
	}
	return &Process{file: file}, nil
}

// ProcessByAgent returns the way to a process through the agent whose socket that is.
func ProcessByAgent(socket sys.FD) *Process { return &Process{file: socket, agent: true} }

// Guarded returns the same way by file, with g making its system calls.
func (p *Process) Guarded(g *Guard) *Process { return &Process{file: p.file, guard: g} }

func (p *Process) copyByFile(addr uint64, body, tail []byte, write bool) error {
	for _, b := range [2][]byte{body, tail} {
		var err error
		switch {
		case p.agent:
			err = p.file.CopyByAgent(b, addr, write)
		case p.guard != nil:
			err = p.guard.copyAt(p.file, b, addr, write)
		default:
			err = p.file.CopyAt(b, addr, write)
		}
		if err != nil {
			return err
		}
		addr += uint64(len(b))
	}
	return nil
}

// copy moves body to or from addr, and then tail to or from what follows.
func (p *Process) copy(addr uint64, body, tail []byte, write bool) error {
	if p.pid == 0 {
		return p.copyByFile(addr, body, tail, write)
	}
	if p.held != nil && p.held.takes(addr, body, tail, write) {
		return nil
	}
	bodyLen, tailLen := uint64(len(body)), uint64(len(tail))
	var probe [1]byte
	local := [sys.Pieces][]byte{probe[:], body, tail}
	remote := [sys.Pieces]sys.RemotePiece{{Addr: p.canary, Length: 1}, {Addr: addr, Length: bodyLen + tailLen}}
	if write {
		remote[1].Length, remote[2] = bodyLen, sys.RemotePiece{Addr: addr + bodyLen, Length: tailLen}
	}
	err := sys.CopyProcess(p.pid, &local, &remote, write)
	if p.held != nil && write && err == nil {
		p.held.prove(addr)
	}
	// The process has changed its user, is not dumpable any more, or has lost its first thread. The file outlasts all that.
	if err != nil && p.file != sys.NoFD && (errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.ESRCH)) {
		p.pid = 0
		return p.copyByFile(addr, body, tail, write)
	}
	return err
}

// force is copy for pinned pages. As an adapter does, the file ignores what mprotect has done to them.
func (p *Process) force(addr uint64, body, tail []byte, write bool) error {
	err := p.copy(addr, body, tail, write)
	if err != nil && p.pid != 0 && p.file != sys.NoFD {
		return p.copyByFile(addr, body, tail, write)
	}
	return err
}

// forceNow is force for a copy that must not wait in a Batch.
func (p *Process) forceNow(addr uint64, b []byte, write bool) error {
	p.flush()
	return p.force(addr, b, nil, write)
}

// flush makes the writes that wait in a Batch, and keeps the next one from joining it.
func (p *Process) flush() {
	if p.held != nil {
		p.held.scatter()
		p.held.proven = 0
	}
}
