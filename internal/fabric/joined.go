package fabric

import "math/big"

// checkJoined refuses two hosts that no path joins, and a switch that no host reaches. A host
// forwards nothing, so two hosts need a port each on one island.
func (w *wiring) checkJoined() error {
	island := w.islands()
	hostsOn := make([]big.Int, w.Nodes()) // by island, with a bit for each host
	for n, p := range w.Ports {
		on := &hostsOn[island[n]]
		on.SetBit(on, p.Host, 1)
	}
	reached := make([]big.Int, len(w.Hosts))
	for n, p := range w.Ports {
		reached[p.Host].Or(&reached[p.Host], &hostsOn[island[n]])
	}
	for i, h := range w.Hosts {
		for j, earlier := range w.Hosts[:i] {
			if reached[i].Bit(j) == 0 {
				return w.declared[fold(h.Name)].errorf("no path joins the hosts %q and %q; add a link, and note that only switches forward", earlier.Name, h.Name)
			}
		}
	}
	for i, s := range w.Switches {
		if hostsOn[island[len(w.Ports)+i]].Sign() == 0 {
			return w.declared[fold(s.Name)].errorf("no path joins the switch %q to a host; add a link, or remove it", s.Name)
		}
	}
	return nil
}

// islands returns for each node the first of those that paths join it to.
func (f *Fabric) islands() []Node {
	near := make([][]Node, f.Nodes())
	for _, l := range f.Links {
		for side, end := range l.Ends {
			near[end] = append(near[end], l.Ends[1-side])
		}
	}
	island, seen := make([]Node, f.Nodes()), make([]bool, f.Nodes())
	for first := range Node(f.Nodes()) {
		for queue := []Node{first}; len(queue) > 0; queue = queue[1:] {
			if n := queue[0]; !seen[n] {
				island[n], seen[n], queue = first, true, append(queue, near[n]...)
			}
		}
	}
	return island
}
