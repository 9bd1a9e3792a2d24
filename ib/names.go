package ib

import (
	"fmt"
	"math/bits"
	"strings"
)

// enumName is the name of v, or kind(v) for a value that has none.
func enumName[T ~uint8](names map[T]string, kind string, v T) string {
	if name, ok := names[v]; ok {
		return name
	}
	return fmt.Sprintf("%s(%d)", kind, uint8(v))
}

// flagNames joins the names of the bits set in v.
func flagNames[T ~uint32](names map[T]string, v T) string {
	if v == 0 {
		return "0"
	}
	var parts []string
	for ; v != 0; v &= v - 1 {
		bit := T(1) << bits.TrailingZeros32(uint32(v))
		name, ok := names[bit]
		if !ok {
			name = fmt.Sprintf("%#x", uint32(bit))
		}
		parts = append(parts, name)
	}
	return strings.Join(parts, "|")
}
