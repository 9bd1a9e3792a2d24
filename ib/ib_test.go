package ib_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/softhca/softhca/ib"
)

func TestPSNArithmetic(t *testing.T) {
	for _, c := range []struct {
		from     ib.PSN
		add      uint64
		to       ib.PSN
		distance int32
	}{
		{5, 0, 5, 0},
		{0xffffff, 1, 0, 1},
		{0xfffffe, 5, 3, 5},
		{0, 1<<23 - 1, 0x7fffff, 1<<23 - 1},
		{0, 1 << 23, 0x800000, -1 << 23}, // half way round counts as behind
		{0, 1<<24 - 1, 0xffffff, -1},
		{7, 1<<40 + 1, 8, 1},
		{0xab000007, 1, 8, 1}, // a caller's upper bits are ignored
	} {
		if to := c.from.Add(c.add); to != c.to || to.Sub(c.from) != c.distance {
			t.Errorf("%v + %d = %v at distance %d, want %v at %d", c.from, c.add, to, to.Sub(c.from), c.to, c.distance)
		}
	}
}

func TestRNRDelays(t *testing.T) {
	for code, microseconds := range [32]time.Duration{
		655360, 10, 20, 30, 40, 60, 80, 120,
		160, 240, 320, 480, 640, 960, 1280, 1920,
		2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720,
		40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	} {
		if got, want := ib.RNRTimer(code).Duration(), microseconds*time.Microsecond; got != want {
			t.Errorf("code %d is %v, want %v", code, got, want)
		}
	}
}

func TestAckTimeouts(t *testing.T) {
	for code, want := range map[ib.AckTimeout]time.Duration{0: 0, 1: 8192, 8: 1_048_576, 14: 67_108_864, 31: 8_796_093_022_208} {
		if got := code.Duration(); got != want {
			t.Errorf("code %d is %v, want %v", code, got, want)
		}
	}
}

func TestMTUSizes(t *testing.T) {
	for code, want := range []int{0, 256, 512, 1024, 2048, 4096, 0} {
		if got := ib.MTU(code).Bytes(); got != want {
			t.Errorf("code %d is %d B, want %d", code, got, want)
		}
	}
}

func TestNames(t *testing.T) {
	for want, value := range map[string]any{
		"1024":                              ib.MTU1024,
		"MTU(9)":                            ib.MTU(9),
		"QPState(9)":                        ib.QPState(9),
		"0":                                 ib.Access(0),
		"AttrState|AttrDestQPN|0x2000000":   ib.AttrMask(1 | 1<<20 | 1<<25),
		"AccessLocalWrite|AccessRemoteRead": ib.Access(5),
		"retries exceeded (RETRY_EXC_ERR)":  ib.Status(12),
		"0102:0304:0506:0708":               ib.GUID(0x0102030405060708),
		"fe80::1":                           ib.GID{0xfe, 0x80, 15: 1},
	} {
		if got := fmt.Sprint(value); got != want {
			t.Errorf("%T prints as %q, want %q", value, got, want)
		}
	}
}
