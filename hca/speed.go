package hca

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/fabric"
)

// The codes of struct ibv_port_attr.
var (
	speedCodes = map[string]uint8{"SDR": 1, "DDR": 2, "QDR": 4, "FDR10": 8, "FDR": 16, "EDR": 32, "HDR": 64, "NDR": 128}
	widthCodes = map[int]uint8{1: 1, 4: 2, 8: 4, 12: 8}
)

// speedOf describes a port's link. Programs that choose by speed see 4x EDR if it takes no time,
// and the nearest preset if it has figures of its own.
func (a *adapter) speedOf(p *port) ctl.PortSpeed {
	var speed fabric.Speed
	if link, linked := a.subnet.LinkOf(p.node); linked {
		speed = a.config.fabric.Links[link].Speed
	}
	shown := speed
	if speed.Name == "" {
		distance := func(s fabric.Speed) float64 { return math.Abs(math.Log(s.Rate / cmp.Or(speed.Rate, 100))) }
		usual := func(s fabric.Speed) int { return max(s.Width-4, 4-s.Width) }
		shown = slices.MinFunc(fabric.Speeds(), func(x, y fabric.Speed) int {
			return cmp.Or(cmp.Compare(distance(x), distance(y)), usual(x)-usual(y))
		})
	}
	lanes := uint8(bits.Len(uint(len(a.config.fabric.Weights)-1)) + 1) // the codes stand for 1, 2, 4, 8 and 15
	return ctl.PortSpeed{Megabits: uint32(math.Round(speed.Rate * 1000)), Speed: speedCodes[shown.Name], Width: widthCodes[shown.Width], Lanes: lanes}
}
