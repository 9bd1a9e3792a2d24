package mpi

import (
	"unsafe"

	"github.com/softhca/softhca/verbs"
)

// Two ranks exchange packets, in order. A short message is an eager packet, and as many
// more as it takes. A long one is a rendezvous:
//
//	sender                          receiver
//	   │ ─── offer ─────────────────▶ │  matches it
//	   │ ◀── grant ────────────────── │  only to share the work, or to ask for a copy
//	   │ ═══ writes the second half ▶ │
//	   │ ◀══ reads the first half ═══ │
//	   │ ─── written ▶    ◀ fetched ─ │
type packetKind uint8

const (
	eagerPacket  packetKind = iota + 1
	morePacket              // continues an eager or a data packet
	bundlePacket            // holds several short eager packets
	offerPacket
	grantPacket
	dataPacket // answers a grant that asks for a copy
	fetchedPacket
	writtenPacket
	cancelPacket
	cancelledPacket
	ringPacket   // offers a ring
	switchPacket // the last that does not use that
	pingPacket   // of Finalize; its pong shows that all before it has arrived
	pongPacket
	disagreePacket // tells a rank in Finalize or Win.Free which collective the sender has called instead
	monitorPacket  // of the deadlock monitor at rank 0
)

// The flags of a packet.
const (
	readyFlag   = 1 << iota // its receive must have been posted
	copyFlag                // the data is to travel in packets
	wholeFlag               // the sender has no time to share the work
	sharedFlag              // the data is in shared memory
	inPlaceFlag             // see placementFlags
	separateFlag
)

// header begins every packet. Both architectures are little-endian, so it travels as it is.
type header struct {
	kind      packetKind
	flags     uint8
	signature signature
	size      uint32 // of an eager message
	context   uint64
	tag       int32
	// check is what a collective's ranks must agree on, and otherwise 0. In a data packet it is the receiver's number.
	check uint32
}

const headerSize = int(unsafe.Sizeof(header{}))

// ticket is the payload of the packets that hold no data.
type ticket struct {
	length           uint64
	addr             uint64
	key              verbs.RKey
	sender, receiver uint32 // their numbers for the rendezvous
	readPages        uint32 // how much the receiver fetches itself
}

func (t *ticket) remote() verbs.RemoteAddr { return verbs.RemoteAddr{Addr: t.addr, RKey: t.key} }

// slot is one cache line of a ring. Its stamp is written last, and holds the slot's number and the payload's length.
type slot struct {
	payload [unsafe.Sizeof(ticket{})]byte // a longer one is in the ring's bulk
	header  header
	stamp   uint64
}

const (
	slotSize  = int(unsafe.Sizeof(slot{}))
	ringSlots = 256
	bulkSize  = 64 << 10
	// A packet has at most this payload.
	ringPayload   = bulkSize / 4
	sharedPayload = 8 << 10
)

// ringPosition counts the slots and the bytes of bulk that a ring has used. Both ends advance it alike.
type ringPosition struct{ slots, bulk uint32 }

// place returns where in the ring's memory a payload of n bytes goes, and the position after it.
func (r ringPosition) place(n int) (offset int, after ringPosition) {
	size := uint32(n+slotSize-1) &^ uint32(slotSize-1)
	if left := bulkSize - r.bulk%bulkSize; size > left {
		r.bulk += left
	}
	return ringSlots*slotSize + int(r.bulk%bulkSize), ringPosition{r.slots, r.bulk + size}
}

// credits is the word by which a receiver tells a sender what it has finished with.
type credits uint64

func creditsFor(r ringPosition, consumed uint32) credits {
	return credits(uint16(r.slots))<<48 | credits(uint16(r.bulk/uint32(slotSize)))<<32 | credits(consumed)
}

// admit reports whether a ring may be filled up to a position.
func (c credits) admit(r ringPosition) bool {
	return uint16(r.slots)-uint16(c>>48) <= ringSlots && int(uint16(r.bulk/uint32(slotSize))-uint16(c>>32)) <= bulkSize/slotSize
}

func (c credits) consumed() uint32 { return uint32(c) }
