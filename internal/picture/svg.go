package picture

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/softhca/softhca/internal/fabric"
)

// style gives the drawing a background of its own, so it is readable whatever the page's is.
const style = `
text { font: 12px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #1f2328 }
.name { font-weight: bold } .label { text-anchor: middle }
.page { fill: #fff; stroke: #d0d7de }
.host rect { fill: #fff; stroke: #6e7781 } .switch rect { fill: #d5dde6; stroke: #57606a }
path { fill: none; stroke-linecap: round; stroke-linejoin: round }
.idle { stroke: #b4bcc5 } .down, .cross { stroke: #a333c8 } .down { stroke-dasharray: 2 5 }
.load1 { stroke: #4c9be8 } .load2 { stroke: #1fa896 } .load3 { stroke: #dba800 } .load4 { stroke: #f0761b } .load5 { stroke: #e0202e }
path:hover { stroke-width: 6 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117; stroke: #30363d } .idle { stroke: #4a535e } .down, .cross { stroke: #d98cff }
  .host rect { fill: #0d1117; stroke: #8b949e } .switch rect { fill: #2d3643; stroke: #9ea7b1 }
}
`

const (
	border     = 20
	lineHeight = 19
)

// shade is how a link is drawn. Width says the same as colour, for those who cannot tell colours apart.
type shade struct {
	class, legend string
	below         float64 // the use at which the next begins
	width         float64
}

// shades are drawn in this order, so that what matters most is on top.
var shades = []shade{
	{"idle", "idle", 0, 1.2},
	{"load1", "under 10%", 0.1, 1.8},
	{"load2", "10-40%", 0.4, 2.4},
	{"load3", "40-70%", 0.7, 3},
	{"load4", "70-90%", 0.9, 3.8},
	{"load5", "over 90%", math.Inf(1), 5},
	{"down", "down", 0, 2},
}

func shadeOf(up bool, load [2]Load) int {
	switch {
	case !up:
		return len(shades) - 1
	case load[0].Rate+load[1].Rate == 0:
		return 0
	}
	return slices.IndexFunc(shades, func(s shade) bool { return max(load[0].Use, load[1].Use) < s.below })
}

// element is any of SVG's. The encoder escapes all that it holds.
type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Text       string     `xml:",chardata"`
	Children   []element
}

// tag takes attributes as names and values in turn.
func tag(name string, attributes ...any) element {
	e := element{XMLName: xml.Name{Local: name}}
	for pair := range slices.Chunk(attributes, 2) {
		value := fmt.Sprint(pair[1])
		if number, ok := pair[1].(float64); ok {
			value = strconv.FormatFloat(math.Round(number*10)/10, 'f', -1, 64)
		}
		e.Attributes = append(e.Attributes, xml.Attr{Name: xml.Name{Local: fmt.Sprint(pair[0])}, Value: value})
	}
	return e
}

func (e element) saying(text string) element {
	e.Text = text
	return e
}

func (e element) with(children ...element) element {
	e.Children = append(e.Children, children...)
	return e
}

func title(text string) element { return tag("title").saying(text) }

// Draw writes a fabric as SVG, with its links coloured by their load between two readings.
func Draw(w io.Writer, before, after *fabric.Status) error {
	whole := working(Unused(after.Fabric)) // so that nothing moves when a link fails
	var l *layout
	if len(whole.Grid) > 0 {
		l = whole.grid()
	} else {
		l = whole.layers()
	}
	drawing, crosses := drawLinks(l, after, Loads(before, after))
	for i, b := range l.switches {
		drawing = append(drawing, drawBox(b, "switch", whole.Switches[i].Name))
	}
	for i, b := range l.hosts {
		drawing = append(drawing, drawBox(b, "host", whole.Hosts[i].Name))
	}
	drawing = append(drawing, crosses...)

	heading, corner := drawHeading(captions(before, after))
	// The heading grows with a large drawing, which is seen from afar.
	scale := max(1, l.size.x/usualWidth)
	corner = corner.times(scale)
	size := point{max(corner.x, l.size.x) + 2*border, corner.y + l.size.y + 3*border}
	svg := tag("svg", "xmlns", "http://www.w3.org/2000/svg", "width", size.x, "height", size.y, "viewBox", "0 0 "+size.String(), "role", "img").with(
		title(name(after.Fabric)),
		tag("style").saying(strings.Join(strings.Fields(style), " ")),
		tag("rect", "class", "page", "x", 0.5, "y", 0.5, "width", size.x-1, "height", size.y-1, "rx", 6),
		tag("g", "transform", fmt.Sprintf("translate(%v) scale(%.2f)", point{border, border}, scale)).with(heading...),
		tag("g", "transform", fmt.Sprintf("translate(%v)", point{(size.x - l.size.x) / 2, corner.y + 2*border})).with(drawing...))
	encoder := xml.NewEncoder(w)
	encoder.Indent("", " ")
	if err := encoder.Encode(svg); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}

func name(f *fabric.Fabric) string { return cmp.Or(f.Name, "no fabric") }

func captions(before, after *fabric.Status) []string {
	lines := []string{name(after.Fabric)}
	switch elapsed := after.Now - before.Now; {
	case after.Fabric.Name == "":
		lines = append(lines, "Without a fabric, the load of links is not counted")
	case elapsed > 0:
		lines = append(lines, fmt.Sprintf("Use of each link's busier direction, over %v of the fabric's time", Rounded(elapsed)))
	}
	if after.Pace.Since(before.Pace).Behind() {
		lines = append(lines, "The daemon did not keep up, so loads are too low; raise --slowdown")
	}
	return lines
}

// Rounded returns a time to three digits.
func Rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

// drawHeading returns captions above the legend, and the corner at which those end.
func drawHeading(captions []string) (heading []element, corner point) {
	widthOf := func(text string) float64 { return float64(uniseg.StringWidth(text)) * letterWidth }
	y, x := 10.0, 0.0
	for i, text := range captions {
		line := tag("text", "y", y)
		if i == 0 {
			line = tag("text", "y", y, "class", "name")
		}
		heading, corner.x, y = append(heading, line.saying(text)), max(corner.x, widthOf(text)), y+lineHeight
	}
	for _, s := range shades {
		heading = append(heading, tag("path", "class", s.class, "stroke-width", s.width, "d", fmt.Sprintf("M%vh16", point{x + 2, y - 4})),
			tag("text", "x", x+25, "y", y).saying(s.legend))
		if s.class == "down" {
			heading = append(heading, cross(point{x + 10, y - 4}))
		}
		x += widthOf(s.legend) + 38
	}
	return heading, point{max(corner.x, x-13), y}
}

func cross(at point) element {
	return tag("path", "class", "cross", "stroke-width", 2.5, "d", fmt.Sprintf("M%vl9 9m0 -9l-9 9", at.minus(point{4.5, 4.5})))
}

func drawLinks(l *layout, s *fabric.Status, loads [][2]Load) (lines, crosses []element) {
	byShade := make([][]element, len(shades))
	for i, c := range l.links {
		up := s.Links[i].Up
		nth := shadeOf(up, loads[i])
		width := shades[nth].width
		if l.crowded && up {
			width /= 2
		}
		hover := title(describeLink(s, i, loads[i]))
		byShade[nth] = append(byShade[nth], tag("path", "class", shades[nth].class, "stroke-width", width, "d", c.path).with(hover))
		if !up {
			crosses = append(crosses, cross(c.mark).with(hover))
		}
	}
	return slices.Concat(byShade...), crosses
}

func describeLink(s *fabric.Status, link int, loads [2]Load) string {
	f := s.Fabric
	text := f.LinkName(link) + ", " + f.Links[link].Speed.Word()
	if !s.Links[link].Up {
		text += ", down"
	}
	for _, load := range loads {
		if load.Rate > 0 || load.Lost > 0 {
			text += fmt.Sprintf("\nfrom %s: %.4g Gb/s, %.0f%%, mean wait %v, %d lost",
				f.NodeName(load.From), load.Rate, 100*load.Use, Rounded(load.Wait), load.Lost)
		}
	}
	return text
}

func drawBox(b box, class, name string) element {
	corner := b.centre.minus(b.size.times(0.5))
	group := tag("g", "class", class).with(title(name),
		tag("rect", "x", corner.x, "y", corner.y, "width", b.size.x, "height", b.size.y, "rx", min(b.size.x, b.size.y)/6))
	if b.label == "" {
		return group
	}
	place := fmt.Sprintf("translate(%v)", b.centre)
	if b.size.y > b.size.x {
		place += " rotate(-90)"
	}
	return group.with(tag("text", "class", "label", "y", 4, "transform", place).saying(b.label))
}
