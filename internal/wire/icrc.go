package wire

import (
	"encoding/binary"
	"hash/crc32"
	"sync"
)

// ICRCSize is the size of the checksum that ends every packet.
const ICRCSize = 4

// MaxPacket is the size of the largest packet, from its base transport header through its ICRC.
const MaxPacket = bthSize + rethSize + immSize + 4096 + ICRCSize

// ICRC computes invariant checksums. It holds only scratch space.
type ICRC struct {
	masked [8 + ipv6Size + udpSize + bthSize]byte
	folded [foldSize]byte
}

// foldSize is what four 256-bit registers hold.
const foldSize = 128

// Seal fills in the last bytes of a packet that will travel in e.
func (c *ICRC) Seal(e *Envelope, packet []byte) {
	binary.LittleEndian.PutUint32(packet[len(packet)-ICRCSize:], c.sum(e, packet))
}

// sum covers all but the fields that routers change, which count as ones.
func (c *ICRC) sum(e *Envelope, packet []byte) uint32 {
	b := be.AppendUint64(c.masked[:0], 1<<64-1)
	b = e.appendUDP(e.appendIP(b, len(packet)), len(packet))
	if ip := b[8:]; e.Source.Is4() {
		ip[1], ip[8], ip[10], ip[11] = 0xff, 0xff, 0xff, 0xff
	} else {
		be.PutUint32(ip, 6<<28|1<<28-1)
		ip[7] = 0xff
	}
	be.PutUint16(b[len(b)-2:], 0xffff)
	b = append(b, packet[:bthSize]...)
	b[len(b)-bthSize+4] = 0xff
	return c.checksum(b, packet[bthSize:len(packet)-ICRCSize])
}

// Verify reports whether a packet is intact, and sets e.ID.
//
// A UDP socket hides the IPv4 identification, which the ICRC covers. But a CRC-32 fixes
// any four adjacent bytes, so the checksum is solved for the identification and the
// flags, and the flags must come out right. That leaves 16 bits of the check.
func (c *ICRC) Verify(e *Envelope, packet []byte) bool {
	if len(packet) < MinPacket || len(packet) > MaxPacket || len(packet)%4 != 0 {
		return false
	}
	difference := c.sum(e, packet) ^ binary.LittleEndian.Uint32(packet[len(packet)-ICRCSize:])
	if difference == 0 || !e.Source.Is4() {
		return difference == 0
	}
	const afterID = ipv4Size - 4 + udpSize - ICRCSize
	wrong := multiply(difference, inverses()[(len(packet)+afterID)/4])
	e.ID ^= uint16(wrong<<8) | uint16(wrong>>8&0xff)
	return wrong>>16 == 0
}

// Polynomials are as in the CRC's register: the top bit stands for 1, and the lowest for x^31.
const one = 1 << 31

// inverses holds x^(-32n), which undoes the passing of n words through the register.
var inverses = sync.OnceValue(func() (table *[(MaxPacket+ipv4Size)/4 + 1]uint32) {
	table = new([len(table)]uint32)
	power := uint32(one)
	for n := range table {
		table[n] = power
		for range 32 {
			if power&one != 0 {
				power = (power^crc32.IEEE)<<1 | 1
			} else {
				power <<= 1
			}
		}
	}
	return table
})

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}
