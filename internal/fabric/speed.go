package fabric

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/softhca/softhca/internal/words"
)

const (
	leastRate, mostRate = 0.001, 10_000 // Gb/s
	maxLatency          = time.Second

	// instant is the word for the zero Speed.
	instant = "instant"
)

// generations has the figures of one physical lane.
var generations = []Speed{
	{Name: "SDR", Rate: 2, Signal: 2.5, Latency: 5000},
	{Name: "DDR", Rate: 4, Signal: 5, Latency: 2500},
	{Name: "QDR", Rate: 8, Signal: 10, Latency: 1300},
	{Name: "FDR10", Rate: 10, Signal: 10.3125, Latency: 700},
	{Name: "FDR", Rate: 13.64, Signal: 14.0625, Latency: 700},
	{Name: "EDR", Rate: 25, Signal: 25.78125, Latency: 500},
	{Name: "HDR", Rate: 50, Signal: 53.125, Latency: 500},
	{Name: "NDR", Rate: 100, Signal: 106.25, Latency: 500},
}

// Speeds returns every preset speed, at every width.
func Speeds() (speeds []Speed) {
	for _, lane := range generations {
		for _, width := range []int{4, 1, 8, 12} { // the usual one first, which wins a tie for the nearest word
			speeds = append(speeds, Speed{lane.Name, width, lane.Rate * float64(width), lane.Signal * float64(width), lane.Latency})
		}
	}
	return speeds
}

// Word returns s as a preset or a file spells it: "qdr4x", or "100Gbps/2µs".
func (s Speed) Word() string {
	switch {
	case s.Name != "":
		return fmt.Sprintf("%s%dx", strings.ToLower(s.Name), s.Width)
	case s.Rate == 0:
		return instant
	}
	return fmt.Sprintf("%sGbps/%v", strconv.FormatFloat(s.Rate, 'f', -1, 64), s.Latency)
}

// String returns text such as "QDR 4x (40 Gb/s signalling, 32 Gb/s data, 1.3µs)".
func (s Speed) String() string {
	switch {
	case s.Name != "":
		return fmt.Sprintf("%s %dx (%.7g Gb/s signalling, %.7g Gb/s data, %v)", s.Name, s.Width, s.Signal, s.Rate, s.Latency)
	case s.Rate == 0:
		return instant
	}
	return fmt.Sprintf("%.7g Gb/s data, %v", s.Rate, s.Latency)
}

// speedWords lists the words for a speed, and speedOf gives their meaning.
var speedWords, speedOf = func() ([]string, map[string]Speed) {
	all, of := []string{}, map[string]Speed{}
	for _, s := range append(Speeds(), Speed{}) {
		all, of[s.Word()] = append(all, s.Word()), s
		if s.Width == 4 {
			of[strings.ToLower(s.Name)] = s
		}
	}
	return all, of
}()

// The rate is in bits alone: letter case means nothing, so GB/s could not be told from Gb/s.
var figures = regexp.MustCompile(`^([0-9.]+)([mgt])bps/(.+)$`)

func parseSpeed(text string) (Speed, error) {
	word := squeeze(text)
	if s, ok := speedOf[word]; ok {
		return s, nil
	}
	if !strings.ContainsAny(word[:min(1, len(word))], "0123456789.-") {
		return Speed{}, fmt.Errorf("%w, and two figures such as 100Gbps/2us also do", words.Unknown("link speed", text, speedWords))
	}
	parts := figures.FindStringSubmatch(word)
	if parts == nil {
		return Speed{}, fmt.Errorf("the speed %q must be a preset such as edr4x, or a rate in Mbps, Gbps or Tbps and a latency, such as 100Gbps/2us", short(text))
	}
	rate, err := strconv.ParseFloat(parts[1]+map[string]string{"m": "e-3", "t": "e3"}[parts[2]], 64)
	if err != nil || rate < leastRate || rate > mostRate {
		return Speed{}, fmt.Errorf("the rate in %q must be from %vMbps to %vTbps", short(text), leastRate*1000, mostRate/1000)
	}
	latency, ok := parseLatency(parts[3])
	if !ok {
		return Speed{}, fmt.Errorf("the latency in %q must be a time from 0 to %v, such as 2us", short(text), maxLatency)
	}
	return Speed{Rate: rate, Signal: rate, Latency: latency}, nil
}

func parseLatency(text string) (time.Duration, bool) {
	latency, err := time.ParseDuration(squeeze(text))
	return latency, err == nil && latency >= 0 && latency <= maxLatency
}

// squeeze returns text in lower case and without spaces.
func squeeze(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), "")) }
