package memreg

import (
	"sync"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// Process is a way to another process's private memory.
type Process struct {
	pid    int
	canary uint64
	file   sys.FD // its /proc/self/mem, or NoFD to go by pid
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
	if pid <= 0 || p.write(0, nil, nil) != nil || p.read(0, nil, nil) != nil {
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

// Guarded returns the same way by file, with g making its system calls.
func (p *Process) Guarded(g *Guard) *Process { return &Process{file: p.file, guard: g} }

func (p *Process) copyByFile(b []byte, addr uint64, write bool) error {
	if p.guard != nil {
		return p.guard.copyAt(p.file, b, addr, write)
	}
	return p.file.CopyAt(b, addr, write)
}

// write stores body at addr, and then tail after it.
func (p *Process) write(addr uint64, body, tail []byte) error { return p.copy(addr, body, tail, true) }

// read fills body from addr, and tail from what follows.
func (p *Process) read(addr uint64, body, tail []byte) error { return p.copy(addr, body, tail, false) }

func (p *Process) copy(addr uint64, body, tail []byte, write bool) error {
	bodyLen, tailLen := uint64(len(body)), uint64(len(tail))
	if p.file != sys.NoFD {
		if err := p.copyByFile(body, addr, write); err != nil {
			return err
		}
		return p.copyByFile(tail, addr+bodyLen, write)
	}
	if p.held != nil && p.held.takes(addr, body, tail, write) {
		return nil
	}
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
	return err
}
