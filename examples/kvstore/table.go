package main

import (
	"fmt"
	"hash/crc32"
	"strings"
)

// The table is an array of slots, searched by linear probing. A slot holds the
// length of its entry in one byte, and then the entry, "KEY=VALUE". At least one
// slot is empty, so every search ends.
const slotSize = 256

// find returns the offset and value of key's slot, or else the offset of the empty
// slot where it belongs. The server reads slots from memory, and clients by RDMA.
func find(key string, tableSize int, read func(offset int) ([]byte, error)) (offset int, value string, found bool, err error) {
	slots := uint32(tableSize / slotSize)
	for i := crc32.ChecksumIEEE([]byte(key)) % slots; ; i = (i + 1) % slots {
		offset = int(i) * slotSize
		slot, err := read(offset)
		if err != nil || slot[0] == 0 {
			return offset, "", false, err
		}
		if k, v, _ := strings.Cut(string(slot[1:][:slot[0]]), "="); k == key {
			return offset, v, true, nil
		}
	}
}

func insert(table []byte, entry string) error {
	key, _, ok := strings.Cut(entry, "=")
	if !ok || len(entry) >= slotSize {
		return fmt.Errorf("%q is not a KEY=VALUE of less than %d bytes", entry, slotSize)
	}
	offset, _, _, err := find(key, len(table), func(offset int) ([]byte, error) { return table[offset:], nil })
	if err != nil {
		return err
	}
	table[offset] = byte(len(entry))
	copy(table[offset+1:], entry)
	return nil
}
