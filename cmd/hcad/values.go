package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strconv"
	"strings"

	"github.com/softhca/softhca/ib"
)

// logLevel is a slog.Level as a flag.
type logLevel struct{ level slog.Level }

func (l logLevel) Level() slog.Level { return l.level }
func (l logLevel) String() string    { return strings.ToLower(l.level.String()) }
func (logLevel) Type() string        { return "level" }

func (l *logLevel) Set(text string) error {
	if l.level.UnmarshalText([]byte(text)) != nil {
		return errors.New("it must be debug, info, warn or error")
	}
	return nil
}

// pkeyList is P_Keys as a flag, which can be repeated.
type pkeyList []ib.PKey

func (pkeyList) Type() string { return "list" }

func (l pkeyList) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint([]ib.PKey(l)), "[]"), " ", ",")
}

func (l *pkeyList) Set(text string) error {
	for word := range strings.SplitSeq(text, ",") {
		key, err := strconv.ParseUint(strings.TrimSpace(word), 0, 16)
		if err != nil {
			return fmt.Errorf("%q is no P_Key; give 16-bit numbers, such as 0x8001,0x0002", word)
		}
		*l = append(*l, ib.PKey(key))
	}
	return nil
}

// prefixList is addresses and prefixes as a flag, which can be repeated.
type prefixList []netip.Prefix

func (prefixList) Type() string { return "list" }

func (l prefixList) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint([]netip.Prefix(l)), "[]"), " ", ",")
}

func (l *prefixList) Set(text string) error {
	for word := range strings.SplitSeq(text, ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(word))
		if address, notAddress := netip.ParseAddr(strings.TrimSpace(word)); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is no address or prefix; give one such as 10.0.0.7, 10.0.0.0/24 or fd00::/64", word)
		}
		*l = append(*l, prefix)
	}
	return nil
}
