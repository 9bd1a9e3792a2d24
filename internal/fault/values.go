package fault

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/softhca/softhca/ib"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/words"
)

const (
	maxItems    = 512
	longestHold = 10 * time.Second // of a packet
	longestTime = 1000 * time.Hour
	maxQPN      = 1<<24 - 1
)

func (r *Rule) set(s words.Setting) (err error) {
	switch s.Key {
	case "after":
		r.After, err = duration(s, 0, longestTime)
	case "for":
		r.For, err = duration(s, 1, longestTime)
	case "down":
		r.Down, err = duration(s, 1, longestTime)
	case "up":
		r.Up, err = duration(s, 1, longestTime)
	case "by":
		r.By, err = duration(s, 1, longestHold)
	case "rate":
		r.Rate, err = rate(s)
	case "skip":
		r.Skip, err = number(s, 0, math.MaxInt64)
	case "count":
		r.Count, err = number(s, 1, math.MaxInt64)
	case "nth":
		r.Skip, err = number(s, 1, math.MaxInt64)
		r.Skip, r.Count = r.Skip-1, 1
	case "pid":
		var pid uint64
		pid, err = number(s, 1, math.MaxInt32)
		r.PID = int(pid)
	case "link":
		r.Links, err = list(s, asIs)
	case "host", "hosts":
		r.Hosts, err = list(s, asIs)
	case "to":
		r.To, err = list(s, asIs)
	case "device":
		r.Devices, err = list(s, asIs)
	case "qp":
		r.QPs, err = list(s, qpn)
	case "cq-of":
		r.CQsOf, err = list(s, qpn)
	case "opcode":
		var sets []Opcodes
		sets, err = list(s, findOpcodes)
		for _, set := range sets {
			r.Opcodes |= set
		}
	case "verb":
		r.Verb, err = findVerb(s.Value)
	case "errno":
		r.Errno, err = findErrno(s.Value)
	}
	return err
}

func items(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func list[Item any](s words.Setting, read func(words.Setting) (Item, error)) (all []Item, err error) {
	texts := items(s.Value)
	if len(texts) > maxItems {
		return nil, errs.Invalid("%s lists %d, and the limit is %d", s.Key, len(texts), maxItems)
	}
	for _, text := range texts {
		item, err := read(words.Setting{Key: s.Key, Value: text})
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

func asIs(s words.Setting) (string, error) { return s.Value, nil }

func qpn(s words.Setting) (ib.QPN, error) {
	n, err := number(s, 1, maxQPN)
	return ib.QPN(n), err
}

// number reads decimal or, after 0x, hexadecimal.
func number(s words.Setting, least, most uint64) (uint64, error) {
	digits, base := strings.ToLower(s.Value), 10
	if rest, found := strings.CutPrefix(digits, "0x"); found {
		digits, base = rest, 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil || n < least || n > most {
		return 0, errs.Invalid("%s is %.40q; it must be a whole number from %d to %d", s.Key, s.Value, least, most)
	}
	return n, nil
}

func duration(s words.Setting, least, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(s.Value))
	if err != nil || d < least || d > most {
		return 0, errs.Invalid("%s is %.40q; it must be a time with its unit, such as 50us or 2s, from %v to %v", s.Key, s.Value, least, most)
	}
	return d, nil
}

func rate(s words.Setting) (float64, error) {
	digits, percent := strings.CutSuffix(s.Value, "%")
	r, err := strconv.ParseFloat(digits, 64)
	if percent {
		r /= 100
	}
	if err != nil || !(r >= 0 && r <= 1) {
		return 0, errs.Invalid("rate is %.40q; it must be 0%% to 100%%, or a fraction from 0 to 1", s.Value)
	}
	return r, nil
}
