package show

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/softhca/softhca/internal/ctl"
)

func TestNotesDoNotBreakTheColumns(t *testing.T) {
	got := QPs([]ctl.QPReport{
		{
			PID: 7, Device: "hca0", Port: 1, Num: 0x10, Type: "RC", State: "RTS", Peer: 0x11, PeerLID: 2, Sends: 1, SendDepth: 8,
			Waiting: "for this", LastDrop: "that", Counters: ctl.Counters{Direct: 1, Daemon: 2, RNRNAKs: 3, Timeouts: 4, Drops: 5},
		},
		{PID: 123456, Device: "hca1", Num: 0x11, Type: "UD", State: "RESET", SRQ: true, Receives: 3, RecvDepth: 4},
	})
	const want = `PID     DEVICE  PORT  QPN   TYPE  STATE  PEER    SENDS  RECVS     DIRECT  DAEMON  RNR_NAKS  TIMEOUTS  DROPS
7       hca0    1     0x10  RC    RTS    0x11@2  1/8    0/0       1       2       3         4         5
    waiting: for this
    last drop: that
123456  hca1    -     0x11  UD    RESET  -       0/0    3/4(srq)  0       0       0         0         0
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{"67 µs", "\x1b[2J", "a\r\nb\tc\f", "\x7f\u009b", "\x9b\xff", "\u202e\u2028", "\U000e0001"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, why string) {
		explanations := []ctl.ErrorReport{{Why: why}}
		object, err := JSON(explanations)
		if err != nil {
			t.Fatal(err)
		}
		for text, lines := range map[string]int{Errors(explanations): 2, QPs([]ctl.QPReport{{Failure: "x" + why}}): 3, object: 1} {
			if !utf8.ValidString(text) || strings.Count(text, "\n") != lines ||
				strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				t.Errorf("%q became %q", why, text)
			}
		}
		var back ctl.ErrorReport
		if err := json.Unmarshal([]byte(object), &back); err != nil || back.Why != string([]rune(why)) {
			t.Errorf("%q came back from JSON as %q (%v)", why, back.Why, err)
		}
	})
}
