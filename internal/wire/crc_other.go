//go:build !amd64

package wire

import "hash/crc32"

func (*ICRC) updateCRC(crc uint32, data []byte) uint32 {
	return crc32.Update(crc, crc32.IEEETable, data)
}
