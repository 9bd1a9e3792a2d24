package fabric

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/softhca/softhca/internal/words"
)

const (
	maxName = 64 // characters
	// separators stand between names in ports, links, rules and machine files.
	separators = "/:,=#"
)

// wiring builds a fabric from lists of hosts, switches and links.
type wiring struct {
	*builder
	declared map[string]*value // the names of hosts and switches, folded
	nodes    map[string][]Node // by every name that can stand for them, folded
	linked   map[Node]*value   // the ports that have their link
}

func readExplicit(root *value) (*Fabric, error) {
	b, err := newBuilder(root)
	if err != nil {
		return nil, err
	}
	w := &wiring{b, map[string]*value{}, map[string][]Node{}, map[Node]*value{}}
	if hosts := root.get("hosts"); hosts.shape == list && len(hosts.items) == 0 {
		return nil, hosts.errorf("hosts is empty; name at least one")
	}
	if err := w.each(root.get("hosts"), w.readHost, "name", "adapters", "ports"); err != nil {
		return nil, err
	}
	if err := w.each(root.get("switches"), w.readSwitch, "name", "latency"); err != nil {
		return nil, err
	}
	if err := w.each(root.get("links"), w.readLink, "ends", "speed", "count"); err != nil {
		return nil, err
	}
	return &w.Fabric, w.checkJoined()
}

// each reads the tables of a list. They need the first key, whose value alone can stand for one.
func (w *wiring) each(entries *value, read func(entry *value) error, keys ...string) error {
	if entries == nil {
		return nil
	}
	if entries.shape != list {
		return entries.mustBe("a list, or tables that are each headed [[%s]]", entries.key)
	}
	for _, entry := range entries.items {
		if entry.shape != table {
			only := *entry
			only.key = keys[0]
			entry = &value{line: entry.line, shape: table, items: []*value{&only}}
		}
		if stray := entry.other(keys); stray != nil && slices.Contains(slices.Concat(fileKeys, commonKeys, explicitKeys), stray.key) {
			return stray.errorf("an entry of %s has the keys %s; %s for the whole file belongs above the first [[header]]",
				entries.key, strings.Join(keys, ", "), stray.key)
		}
		if err := entry.only(keys); err != nil {
			return err
		}
		if entry.get(keys[0]) == nil {
			return entry.errorf("this entry of %s has no %s", entries.key, keys[0])
		}
		if err := read(entry); err != nil || w.tooLarge != nil {
			return entry.blame(cmp.Or(err, w.tooLarge))
		}
	}
	return nil
}

func (w *wiring) declare(name *value) error {
	unfit := func(r rune) bool {
		return !unicode.IsPrint(r) || r == ' ' || r == utf8.RuneError || strings.ContainsRune(separators, r)
	}
	if name.text == "" || utf8.RuneCountInString(name.text) > maxName || strings.ContainsFunc(name.text, unfit) {
		return name.mustBe("1 to %d printable characters in UTF-8, without spaces or any of %s", maxName, separators)
	}
	if first := w.declared[fold(name.text)]; first != nil {
		return name.errorf("the name %q is taken by %q on line %d; choose another", name.text, first.text, first.line)
	}
	w.declared[fold(name.text)] = name
	return nil
}

func (w *wiring) readHost(entry *value) error {
	name := entry.get("name")
	adapters, badAdapters := entry.get("adapters").number(w.adapters, 1, maxAdapters)
	ports, badPorts := entry.get("ports").number(w.ports, 1, maxAdapterPorts)
	if err := cmp.Or(w.declare(name), badAdapters, badPorts); err != nil {
		return err
	}
	first := len(w.Ports)
	w.addHost(Host{name.text, adapters, ports})
	for i, p := range w.Ports[first:] {
		port := fold(w.portName(p))
		for _, alias := range []string{port, port[:strings.LastIndexByte(port, '/')], fold(name.text)} {
			w.nodes[alias] = append(w.nodes[alias], Node(first+i))
		}
	}
	return nil
}

func (w *wiring) readSwitch(entry *value) error {
	name := entry.get("name")
	latency, err := entry.get("latency").latency(w.latency)
	if err := cmp.Or(w.declare(name), err); err != nil {
		return err
	}
	w.nodes[fold(name.text)] = []Node{Node(w.Nodes())}
	w.addSwitch(Switch{Name: name.text, Latency: latency})
	return nil
}

func (w *wiring) readLink(entry *value) error {
	given := entry.get("ends")
	ends, badEnds := w.readEnds(given)
	speed, badSpeed := entry.get("speed").speed(w.speed)
	count, badCount := entry.get("count").number(1, 1, maxRadix)
	if err := cmp.Or(badEnds, badSpeed, badCount); err != nil {
		return err
	}
	if ends[0] == ends[1] {
		return given.errorf("the link leads from %q to itself; name two different ends", w.NodeName(ends[0]))
	}
	for _, end := range ends {
		switch first := w.linked[end]; {
		case !w.IsPort(end):
		case first != nil:
			return given.errorf("the port %q has a link on line %d already; give its host more ports or adapters", w.NodeName(end), first.line)
		case count > 1:
			return entry.get("count").errorf("the port %q takes one link, not %d; count is for links between switches", w.NodeName(end), count)
		default:
			w.linked[end] = given
		}
	}
	w.addLinks(count, ends[0], ends[1], speed)
	return nil
}

// readEnds reads "a:b" or ["a", "b"].
func (w *wiring) readEnds(v *value) (ends [2]Node, err error) {
	names := strings.SplitN(v.text, ":", 3)
	if v.shape == list && len(v.items) == 2 {
		names = []string{v.items[0].text, v.items[1].text}
	}
	if len(names) != 2 {
		return ends, v.mustBe(`two names, such as "host0:leaf0"`)
	}
	for i, name := range names {
		switch found := w.nodes[fold(strings.TrimSpace(name))]; len(found) {
		case 0:
			valid := w.HostNames()
			for n := range Node(w.Nodes()) {
				if !w.IsPort(n) || strings.Contains(name, "/") {
					valid = append(valid, w.fullName(n))
				}
			}
			return ends, v.blame(words.Unknown("host, port or switch", strings.TrimSpace(name), valid))
		case 1:
			ends[i] = found[0]
		default:
			return ends, v.errorf("%q has %d ports; name one, such as %q", strings.TrimSpace(name), len(found), w.NodeName(found[0]))
		}
	}
	return ends, nil
}

func (w *wiring) fullName(n Node) string {
	if w.IsPort(n) {
		return w.portName(w.Ports[n])
	}
	return w.Switch(n).Name
}
