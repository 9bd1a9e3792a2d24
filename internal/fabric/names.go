package fabric

import (
	"fmt"
	"slices"
	"strings"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/words"
)

// NodeName returns a switch's name, or a port's: "host3/hca0/1", or "host3" if that has no other.
func (f *Fabric) NodeName(n Node) string {
	if !f.IsPort(n) {
		return f.Switch(n).Name
	}
	p := f.Ports[n]
	if h := f.Hosts[p.Host]; h.Adapters*h.Ports == 1 {
		return h.Name
	}
	return f.portName(p)
}

func (f *Fabric) portName(p Port) string {
	return fmt.Sprintf("%s/hca%d/%d", f.Hosts[p.Host].Name, p.Adapter, p.Num)
}

// LinkName returns a link's ends, as "leaf0:spine1". Parallel links share their name.
func (f *Fabric) LinkName(link int) string {
	ends := f.Links[link].Ends
	return f.NodeName(ends[0]) + ":" + f.NodeName(ends[1])
}

// HostNames returns the hosts' names, in order.
func (f *Fabric) HostNames() []string {
	names := make([]string, len(f.Hosts))
	for i, h := range f.Hosts {
		names[i] = h.Name
	}
	return names
}

// FindHost returns the index of the host with a name.
func (f *Fabric) FindHost(name string) (int, error) { return words.Find("host", name, f.HostNames()) }

// FindNodes returns what a name stands for: a switch, or the ports of "host3", "host3/hca0" or
// "host3/hca0/1". On a fabric of one host, that host can be left out.
func (f *Fabric) FindNodes(name string) (found []Node, err error) {
	name = strings.TrimSpace(name)
	prefix := strings.ToLower(name) + "/"
	var valid []string
	for n := range Node(f.Nodes()) {
		full := f.NodeName(n)
		if valid = append(valid, full); f.IsPort(n) {
			full = f.portName(f.Ports[n])
		}
		full = strings.ToLower(full) + "/"
		if _, short, _ := strings.Cut(full, "/"); strings.HasPrefix(full, prefix) || len(f.Hosts) == 1 && strings.HasPrefix(short, prefix) {
			found = append(found, n)
		}
	}
	if len(found) == 0 {
		return nil, words.Unknown("host, port or switch", name, valid)
	}
	return found, nil
}

// FindLinks returns the links between the two ends of "leaf0:spine1", or all links of a single name.
func (f *Fabric) FindLinks(name string) (links []int, err error) {
	first, second, both := strings.Cut(name, ":")
	near, err := f.FindNodes(first)
	if err != nil {
		return nil, err
	}
	var far []Node
	if both {
		if far, err = f.FindNodes(second); err != nil {
			return nil, err
		}
	}
	var neighbours []string
	for i, l := range f.Links {
		for side, end := range l.Ends {
			if other := l.Ends[1-side]; slices.Contains(near, end) {
				if neighbours = append(neighbours, f.LinkName(i)); !both || slices.Contains(far, other) {
					links = append(links, i)
					break
				}
			}
		}
	}
	switch {
	case len(neighbours) == 0:
		return nil, errs.Invalid("%q has no link", first)
	case len(links) == 0:
		return nil, words.Unknown("link", name, slices.Compact(neighbours))
	}
	return links, nil
}
