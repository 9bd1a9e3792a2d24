package wire_test

import (
	"strings"
	"testing"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/wire"
)

func TestNoticeCarriesShortPlainText(t *testing.T) {
	fits := ib.MTU256.Bytes() - 4
	for why, want := range map[string]string{
		"no receive":              "no receive",
		"\x1b[2Ja\nb\u202e\xff":   "?[2Ja?b??",
		strings.Repeat("x", 1000): strings.Repeat("x", fits),
	} {
		var got wire.Notice
		sent := wire.Notice{Opcode: 0x24, DestQPN: 0xabcdef, Why: why}
		if !got.Parse(sent.Append(nil)) || got != (wire.Notice{Opcode: 0x24, DestQPN: 0xabcdef, Why: want}) {
			t.Errorf("%q arrives as %+v", why, got)
		}
	}
	for _, size := range []int{0, 4, 4 + fits + 1} {
		if new(wire.Notice).Parse(make([]byte, size)) {
			t.Errorf("%d B parse as a notice", size)
		}
	}
}

func FuzzNotice(f *testing.F) {
	f.Add([]byte("\x04\x00\x00\x12no receive\x1b\xff"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		var first, second wire.Notice
		if !first.Parse(payload) {
			return
		}
		if strings.ContainsFunc(first.Why, func(r rune) bool { return r < ' ' || r > '~' }) || !second.Parse(first.Append(nil)) || first != second {
			t.Errorf("%x is %+v, and comes back as %+v", payload, first, second)
		}
	})
}
