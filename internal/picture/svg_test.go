package picture

import (
	"bytes"
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/fabric"
)

// drawn is an element of a drawing.
type drawn struct {
	XMLName  xml.Name
	Class    string  `xml:"class,attr"`
	Path     string  `xml:"d,attr"`
	X        float64 `xml:"x,attr"`
	Y        float64 `xml:"y,attr"`
	Title    string  `xml:"title"`
	Children []drawn `xml:",any"`
}

// draw returns the elements of a drawing that have a title.
func draw(t *testing.T, s *fabric.Status) (titled []drawn) {
	t.Helper()
	var text bytes.Buffer
	var svg drawn
	if err := Draw(&text, Unused(s.Fabric), s); err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(text.Bytes(), &svg); err != nil {
		t.Fatal(err)
	}
	for queue := svg.Children; len(queue) > 0; queue = queue[1:] {
		e := queue[0]
		if queue = append(queue, e.Children...); e.Title != "" {
			titled = append(titled, e)
		}
		if !slices.Contains([]string{"g", "path", "rect", "style", "text"}, e.XMLName.Local) {
			t.Errorf("the drawing has the element %s", e.XMLName.Local)
		}
	}
	return titled
}

func TestEverythingHasItsOwnPlace(t *testing.T) {
	for _, name := range []string{
		"bus:hosts=1", "crossbar:hosts=200,ports=2", "fattree:hosts=8", "fattree:hosts=64,taper=2", "fattree:hosts=1024",
		"mesh:dims=5x3,ports=2", "torus:dims=7", "torus:dims=4x3x3", "torus:dims=10x10", "hypercube:dims=7",
		inFile(t, `hosts = ["a", "b"]`+"\n"+`links = [{ends = ["a", "b"]}]`),
	} {
		s, places := load(t, name), map[any]bool{}
		for _, e := range draw(t, s) {
			if e.Path == "" {
				places[point{e.Children[0].X, e.Children[0].Y}] = true
			} else if !strings.Contains(e.Path, "NaN") {
				places[e.Path] = true
			}
		}
		if f := s.Fabric; len(places) != len(f.Hosts)+len(f.Switches)+len(f.Links) {
			t.Errorf("%s has %d hosts, %d switches and %d links in %d places", name, len(f.Hosts), len(f.Switches), len(f.Links), len(places))
		}
	}
}

func TestLinksAreShadedByTheirBusierDirection(t *testing.T) {
	s := load(t, "crossbar:hosts=7,link=8Gbps/1us", "host6")
	s.Now = 100 * time.Nanosecond // in which each can carry 100 bytes
	for link, bytes := range []uint64{0, 5, 25, 50, 80, 104} {
		s.Links[link].From[link%2].Bytes, s.Links[link].From[1-link%2].Bytes = bytes, bytes/2
	}
	var got []string
	for _, e := range draw(t, s) {
		if host, _, isLink := strings.Cut(e.Title, ":"); isLink {
			got = append(got, host+" "+e.Class)
		}
	}
	want := []string{"host0 idle", "host1 load1", "host2 load2", "host3 load3", "host4 load4", "host5 load5", "host6 down", "host6 cross"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}

func TestNamesStayText(t *testing.T) {
	for _, name := range []string{`<b>&"'\`, "]]><!--", "&amp;", "{{.}}%s", "节点é🙂", strings.Repeat("<", 64)} {
		s := load(t, "crossbar:hosts=1")
		s.Fabric.Name, s.Fabric.Hosts[0].Name, s.Fabric.Switches[0].Name = name, name, name
		var got []string
		for _, e := range draw(t, s) {
			got = append(got, e.Title)
		}
		if want := []string{name + ":" + name + ", edr4x", name, name}; !slices.Equal(got, want) {
			t.Errorf("the titles are %q; want %q", got, want)
		}
	}
}
