package verbs

import (
	"errors"
	"sync"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/memreg"
	"github.com/softhca/softhca/internal/sys"
)

// privateMemory gives the daemon its ways to the memory of this process that is not from AllocMR, each when it is first needed.
type privateMemory struct {
	mu     sync.Mutex
	byPID  bool // the daemon could use process_vm_writev when the device was opened
	passed bool // it has /proc/self/mem
	slots  *memreg.PinSlots
}

// offer prepares the daemon for an MR of the pinned memory.
func (m *privateMemory) offer(client *ctl.Client, pin *memreg.Pin) (foreign ctl.Foreign, err error) {
	if err := m.open(client); err != nil || !pin.Foreign() {
		return foreign, err
	}
	slots, err := m.watch(client)
	if err == nil {
		foreign.Home, foreign.Held = pin.Keep(slots)
	}
	return foreign, err
}

// open passes /proc/self/mem, which works whatever the process does to its identity or its pages' protection.
func (m *privateMemory) open(client *ctl.Client) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.passed {
		return nil
	}
	fd, err := sys.OpenOwnMemory()
	if err != nil && !m.byPID && !errors.Is(err, sys.ErrExecuteOnly) {
		fd, err = sys.StartAgent()
	}
	if err != nil {
		err = errs.New(err, "the daemon cannot use process_vm_writev, and %v; or use AllocMR", sys.NameLimit(err))
	} else {
		_, err = client.Exchange(ctl.OpPassMemory, nil, []sys.FD{fd})
		fd.Close()
	}
	m.passed = err == nil
	if m.byPID {
		return nil // the next registration tries again
	}
	return err
}

// watch has the daemon follow this process's mappings if the system allows that, and returns the slots that can hold their pages.
func (m *privateMemory) watch(client *ctl.Client) (*memreg.PinSlots, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.slots != nil {
		return m.slots, nil
	}
	uffd, err := sys.NewUserfaultfd()
	if errors.Is(err, syscall.EMFILE) {
		return nil, sys.NameLimit(err)
	}
	if err != nil {
		m.slots = memreg.NewPinSlots(sys.NoFD)
		return m.slots, nil
	}
	// Only the daemon may keep it open, or munmap would wait for ever once the daemon had died.
	defer uffd.Close()
	table, _ := sys.NewPinTable() // without one, pages that go lose their contents
	var watching ctl.Watching
	_, err = client.Exchange(ctl.OpWatchMemory, ctl.WatchMemory{PinTable: int32(table)}, []sys.FD{uffd}, &watching)
	if !watching.Holds {
		table.Close()
		table = sys.NoFD
	}
	if err != nil {
		return nil, err
	}
	m.slots = memreg.NewPinSlots(table)
	return m.slots, nil
}

func (m *privateMemory) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.slots != nil {
		m.slots.Close()
	}
}
