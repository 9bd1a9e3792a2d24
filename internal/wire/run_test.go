package wire_test

import (
	"bytes"
	"testing"

	"github.com/softhca/softhca/internal/wire"
)

// onWire returns what is left of h after a crossing.
func onWire(t *testing.T, h *wire.Header) (arrived wire.Header) {
	if _, err := arrived.Parse(h.Append(nil, nil)); err != nil {
		t.Fatal(err)
	}
	return arrived
}

func TestEveryRunIsCutAndJoinedAgain(t *testing.T) {
	for op := range 256 {
		shape := wire.Opcode(op).Shape()
		if shape.Transport == wire.UD || shape.Kind != wire.Send && shape.Kind != wire.Write && shape.Kind != wire.ReadResponse {
			continue
		}
		whole := wire.Header{
			Opcode: wire.Opcode(op), AckReq: true, Solicited: shape.Last, PKey: 1, DestQPN: 2, PSN: 1<<24 - 2, DMALength: 3, Imm: 4,
		}
		for count := uint64(1); count <= 5; count++ {
			var run, part wire.Header
			for i := range count {
				whole.Cut(&part, i, count)
				final := i == count-1
				if s := part.Opcode.Shape(); s.Kind != shape.Kind || s.Transport != shape.Transport || s.First != (shape.First && i == 0) ||
					s.Last != (shape.Last && final) || part.AckReq != final || part.PSN != whole.PSN.Add(i) {
					t.Fatalf("packet %d of %d in %v is %+v", i, count, whole.Opcode, part)
				}
				if next := onWire(t, &part); i == 0 {
					run = next
				} else if mayFailAlone := final && shape.Kind == wire.Write && shape.Imm; run.Join(i, &next) == mayFailAlone {
					t.Fatalf("packet %d of %d in %v: Join is %v", i, count, whole.Opcode, mayFailAlone)
				}
			}
			if (shape.Kind != wire.Write || !shape.Imm) && !bytes.Equal(run.Append(nil, nil), whole.Append(nil, nil)) {
				t.Errorf("%+v in %d packets is joined as %+v", whole, count, run)
			}
		}
	}
}

func TestJoinTakesOnlyWhatContinuesARun(t *testing.T) {
	for name, change := range map[string]func(run, next *wire.Header){
		"a gap":             func(_, next *wire.Header) { next.PSN++ },
		"a repeat":          func(_, next *wire.Header) { next.PSN-- },
		"another qp":        func(_, next *wire.Header) { next.DestQPN++ },
		"another partition": func(_, next *wire.Header) { next.PKey++ },
		"another kind":      func(_, next *wire.Header) { next.Opcode = 0x07 },
		"another transport": func(_, next *wire.Header) { next.Opcode = 0x21 },
		"a new message":     func(_, next *wire.Header) { next.Opcode = 0x00 },
		"an ended message":  func(run, _ *wire.Header) { run.Opcode = 0x04 },
		"reserved opcodes":  func(run, next *wire.Header) { run.Opcode, next.Opcode = 0x1f, 0x1f },
	} {
		run, next := wire.Header{Opcode: 0x00, PSN: 5}, wire.Header{Opcode: 0x01, PSN: 7, AckReq: true}
		change(&run, &next)
		if before := run; run.Join(2, &next) || run != before {
			t.Errorf("%s: the run became %+v", name, run)
		}
	}
}

func TestJoinKeepsARequestForAnAcknowledgement(t *testing.T) {
	run := wire.Header{Opcode: 0x00, AckReq: true}
	if !run.Join(1, &wire.Header{Opcode: 0x01, PSN: 1}) || !run.AckReq {
		t.Errorf("the run became %+v", run)
	}
}
