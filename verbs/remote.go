package verbs

import (
	"encoding/binary"

	"github.com/softhca/softhca/internal/errs"
)

// The sizes of the binary forms, which are big-endian and will not change.
const (
	RemoteRegionSize = 20
	EndpointSize     = 27
)

// RemoteRegion is what a peer needs to reach a memory region. Send it in its binary
// form, or as JSON.
type RemoteRegion struct {
	_      [0]func()
	Addr   uint64
	Length uint64
	RKey   RKey
}

// At returns the address off bytes into the region.
func (r RemoteRegion) At(off uint64) RemoteAddr { return RemoteAddr{Addr: r.Addr + off, RKey: r.RKey} }

// AppendBinary appends RemoteRegionSize bytes to b: Addr in 8, Length in 8 and RKey in 4, each big-endian.
func (r RemoteRegion) AppendBinary(b []byte) ([]byte, error) {
	b = binary.BigEndian.AppendUint64(b, r.Addr)
	b = binary.BigEndian.AppendUint64(b, r.Length)
	return binary.BigEndian.AppendUint32(b, uint32(r.RKey)), nil
}

// MarshalBinary returns the binary form.
func (r RemoteRegion) MarshalBinary() ([]byte, error) { return r.AppendBinary(nil) }

// UnmarshalBinary reads the binary form, and ignores any padding after it.
func (r *RemoteRegion) UnmarshalBinary(b []byte) error {
	if len(b) < RemoteRegionSize {
		return errs.Invalid("verbs: a RemoteRegion takes %d B, and there are only %d", RemoteRegionSize, len(b))
	}
	r.Addr, r.Length, r.RKey = binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:]), RKey(binary.BigEndian.Uint32(b[16:]))
	return nil
}

// Endpoint is what a peer needs to connect to a queue pair. Send it in its binary
// form, or as JSON.
type Endpoint struct {
	_   [0]func()
	GID GID
	LID LID
	QPN QPN
	PSN PSN // of its first request
	MTU MTU // of its port
}

// AppendBinary appends EndpointSize bytes to b: GID in 16, LID in 2, QPN in 4, PSN in 4 and
// MTU in 1, each big-endian. The last is the number in enum ibv_mtu.
func (e Endpoint) AppendBinary(b []byte) ([]byte, error) {
	b = binary.BigEndian.AppendUint16(append(b, e.GID[:]...), uint16(e.LID))
	b = binary.BigEndian.AppendUint32(b, uint32(e.QPN))
	b = binary.BigEndian.AppendUint32(b, uint32(e.PSN))
	return append(b, byte(e.MTU)), nil
}

// MarshalBinary returns the binary form.
func (e Endpoint) MarshalBinary() ([]byte, error) { return e.AppendBinary(nil) }

// UnmarshalBinary reads the binary form, and ignores any padding after it.
func (e *Endpoint) UnmarshalBinary(b []byte) error {
	if len(b) < EndpointSize {
		return errs.Invalid("verbs: an Endpoint takes %d B, and there are only %d", EndpointSize, len(b))
	}
	e.GID, e.LID = GID(b), LID(binary.BigEndian.Uint16(b[16:]))
	e.QPN, e.PSN, e.MTU = QPN(binary.BigEndian.Uint32(b[18:])), PSN(binary.BigEndian.Uint32(b[22:])), MTU(b[26])
	return nil
}
