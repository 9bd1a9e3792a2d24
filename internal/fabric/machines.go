package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/words"
)

const (
	maxSlots        = 1 << 16 // on one line
	maxMachineLines = 1 << 16
)

// Machines is a machine file, which says on which hosts a job's ranks run.
type Machines struct {
	path  string
	lines []machine
	most  map[int]int // max_slots, by host
}

type machine struct{ host, slots, most int }

// ReadMachines reads a list of f's hosts in the spelling of Open MPI or of MPICH. Its errors match EINVAL.
func ReadMachines(path string, f *Fabric) (*Machines, error) {
	m := &Machines{path: path, most: map[int]int{}}
	text, err := readText(path)
	if err == nil {
		err = m.read(text, f)
	}
	if err != nil {
		return nil, located(path, err)
	}
	return m, nil
}

func (m *Machines) read(text string, f *Fabric) error {
	hosts := map[string]int{}
	for i, h := range f.Hosts {
		hosts[fold(h.Name)] = i
	}
	number, slots := 0, map[int]int{}
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		name, entry, err := readMachine(line)
		host, known := hosts[fold(name)]
		slots[host] += entry.slots
		earlier := m.most[host]
		switch most := cmp.Or(entry.most, earlier); {
		case !known:
			err = words.Unknown("host", name, f.HostNames())
		case err != nil:
		case len(m.lines) == maxMachineLines:
			err = fmt.Errorf("over %d lines name a host, which is the limit; give each host one line with slots=N", maxMachineLines)
		case earlier != 0 && earlier != most:
			err = fmt.Errorf("%q has max_slots=%d here, and %d on an earlier line; keep one", name, most, earlier)
		case most != 0 && slots[host] > most:
			err = fmt.Errorf("%q has %d slots by now, which is more than its max_slots of %d", name, slots[host], most)
		case most != 0:
			m.most[host] = most
		}
		if err != nil {
			return lineError{number, err}
		}
		entry.host = host
		m.lines = append(m.lines, entry)
	}
	if len(m.lines) == 0 {
		return fmt.Errorf("it names no host; write a line such as %q for each", f.Hosts[0].Name+" slots=2")
	}
	return nil
}

// readMachine reads "host", "host:2" or "host slots=2 max_slots=4".
func readMachine(line string) (name string, m machine, err error) {
	end := strings.IndexFunc(line+" ", func(r rune) bool { return r == ':' || unicode.IsSpace(r) })
	name, rest := line[:end], strings.TrimSpace(line[end:])
	if count, ok := strings.CutPrefix(rest, ":"); ok {
		rest = "slots=" + count
	}
	settings, err := readSettings(rest, []string{"slots", "max_slots", "max-slots"})
	if err != nil {
		return name, m, err
	}
	most, dashed := settings.get("max_slots"), settings.get("max-slots")
	if most != nil && dashed != nil {
		return name, m, errors.New("max_slots is given twice; keep one")
	}
	if m.most, err = cmp.Or(most, dashed).number(0, 1, maxSlots); err != nil {
		return name, m, err
	}
	m.slots, err = settings.get("slots").number(max(1, m.most), 1, maxSlots)
	return name, m, err
}

// Slots returns how many ranks fill the file once.
func (m *Machines) Slots() (slots int) {
	for _, l := range m.lines {
		slots += l.slots
	}
	return slots
}

// Place returns the host of each rank, as an index in Fabric.Hosts. It fills each line's slots in
// turn, and then starts again at the top, passing over the hosts that have reached their max_slots.
func (m *Machines) Place(ranks int) (hosts []int, err error) {
	placed := map[int]int{}
	full := func(l machine) bool { return m.most[l.host] != 0 && placed[l.host] == m.most[l.host] }
	for open := slices.Clone(m.lines); len(hosts) < ranks; open = slices.DeleteFunc(open, full) {
		if len(open) == 0 {
			return nil, errs.Invalid("%s: its max_slots allow %s, not %d; raise them, or add a host", printable(m.path), words.Counted(len(hosts), "rank"), ranks)
		}
		for _, l := range open {
			for slot := 0; slot < l.slots && len(hosts) < ranks && !full(l); slot++ {
				hosts = append(hosts, l.host)
				placed[l.host]++
			}
		}
	}
	return hosts, nil
}
