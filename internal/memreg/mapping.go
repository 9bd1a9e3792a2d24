package memreg

import (
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// chunk is the unit in which a memory file is mapped. Many regions then share one
// mapping, of which a process can have only some 65,000.
const chunk = 256 << 20

// The most that one Budget allows.
const (
	maxMappings    = 8192
	maxMappedBytes = 4 << 40
)

// Budget bounds what the Spaces that share it may map, so that no user can exhaust
// the daemon's address space. The zero value is unspent.
type Budget struct{ mappings, bytes atomic.Int64 }

func (b *Budget) spend(mappings, bytes int64) bool {
	if b == nil {
		return true
	}
	count, total := b.mappings.Add(mappings), b.bytes.Add(bytes)
	if mappings > 0 && (count > maxMappings || total > maxMappedBytes) {
		b.spend(-mappings, -bytes)
		return false
	}
	return true
}

type fileRange struct{ start, end uint64 }

type mapping struct {
	fileRange
	bytes []byte
	cover *sys.Cover
	users int
}

// useMapping returns a mapping that covers a shared region. The caller holds s.changing.
func (s *Space) useMapping(r *Region) (*mapping, error) {
	covering := fileRange{r.Backing / chunk * chunk, (r.Backing + r.Length + chunk - 1) / chunk * chunk}
	m := s.mappings[covering]
	if m == nil {
		size := covering.end - covering.start
		if !s.budget.spend(1, int64(size)) {
			return nil, errs.New(syscall.ENOMEM, "this user's allocated regions take all of the %d mappings or 4 TiB that the daemon has for them; close some", maxMappings)
		}
		bytes, err := s.file.Map(covering.start, size)
		if err != nil {
			s.budget.spend(-1, -int64(size))
			return nil, fmt.Errorf("cannot map a region of %d B: %w", r.Length, err)
		}
		m = &mapping{fileRange: covering, bytes: bytes, cover: s.lease.Cover(bytes)}
		s.mappings[covering] = m
	}
	// The owner's key table can change under a poster whose lease has ended, so r may be nonsense.
	if !s.lease.Stands() {
		return nil, errLeaseEnded
	}
	m.users++
	return m, nil
}

func (s *Space) unmap(m *mapping) {
	delete(s.mappings, m.fileRange)
	s.budget.spend(-1, -int64(len(m.bytes)))
	m.cover.Remove()
	sys.Unmap(m.bytes)
}
