//go:build !linux || !(amd64 || arm64)

package sys

import "errors"

// Here no lease can be made, so there is no direct lane.

func installLeaseHandler() error { return errors.ErrUnsupported }

func leasedStore64(*Lease, *uint64, uint64) bool                       { return false }
func leasedStore32(*Lease, *uint32, uint64) bool                       { return false }
func leasedStore8(*Lease, *byte, uint64) bool                          { return false }
func leasedAdd(*Lease, *uint64, uint64) (uint64, bool)                 { return 0, false }
func leasedCompareSwap(*Lease, *uint64, uint64, uint64) (uint64, bool) { return 0, false }

// CopyProcessVia is described beside its Linux form.
func CopyProcessVia(int, *[Pieces][]byte, *[Pieces]RemotePiece, bool) error {
	return errors.ErrUnsupported
}
