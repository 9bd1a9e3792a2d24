package udp

import (
	"math/rand/v2"
	"slices"
)

// Mishaps are the chances, from 0 to 1, of what befalls each packet that arrives.
// The same seed makes the same decisions for the same sequence of packets.
type Mishaps struct {
	Seed                     uint64
	Loss, Duplicate, Reorder float64
}

// longestDelay is the most packets that overtake one.
const longestDelay = 4

type mishaps struct {
	Mishaps
	dice    *rand.Rand
	late    []latePacket
	outcome []Packet
}

type latePacket struct {
	Packet
	behind int // packets still to overtake it
}

// SetMishaps replaces the link's mishaps.
func (l *Link) SetMishaps(m Mishaps) {
	l.mishaps = nil
	if m.Loss+m.Duplicate+m.Reorder > 0 {
		l.mishaps = &mishaps{Mishaps: m, dice: rand.New(rand.NewPCG(m.Seed, 0))}
	}
}

func (l *Link) hand(packets []Packet, handle Handler) {
	m := l.mishaps
	if m == nil {
		handle(packets)
		return
	}
	m.outcome = m.outcome[:0]
	for i := range packets {
		switch p, roll := &packets[i], m.dice.Float64(); {
		case roll < m.Loss:
			l.drops[InjectedLoss].Add(1)
		case roll < m.Loss+m.Duplicate:
			m.outcome = append(m.outcome, *p, *p)
		case roll < m.Loss+m.Duplicate+m.Reorder:
			late := latePacket{*p, 2 + m.dice.IntN(longestDelay)}
			late.Bytes, late.Payload = slices.Clone(p.Bytes), slices.Clone(p.Payload)
			m.late = append(m.late, late)
		default:
			m.outcome = append(m.outcome, *p)
		}
		m.releaseLate()
	}
	handle(m.outcome)
}

func (m *mishaps) releaseLate() {
	kept := m.late[:0]
	for _, late := range m.late {
		if late.behind--; late.behind > 0 {
			kept = append(kept, late)
		} else {
			m.outcome = append(m.outcome, late.Packet)
		}
	}
	m.late = kept
}
