//go:build !amd64

package wire

import "hash/crc32"

func (*ICRC) checksum(head, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, data)
}
