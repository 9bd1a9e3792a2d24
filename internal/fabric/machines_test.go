package fabric_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/fabric"
)

func place(t *testing.T, path string, ranks int) []int {
	t.Helper()
	m, err := fabric.ReadMachines(path, load(t, "crossbar:hosts=4"))
	if err != nil {
		t.Fatal(err)
	}
	hosts, err := m.Place(ranks)
	if err != nil {
		t.Fatal(err)
	}
	return hosts
}

func TestPlacement(t *testing.T) {
	for text, want := range map[string][]int{
		"host1\nhost0":                         {1, 0, 1, 0, 1},
		"host1\nhost1\nhost2\nhost1\n":         {1, 1, 2, 1, 1, 1, 2},
		"host0:2\nhost3:3\n":                   {0, 0, 3, 3, 3, 0, 0, 3},
		"host0 slots=2\nhost3 slots=3\n":       {0, 0, 3},
		"host0 max_slots=2\nhost1\n":           {0, 0, 1, 1, 1},
		"host0 slots=2 max-slots=3\nhost1:2\n": {0, 0, 1, 1, 0, 1, 1, 1},
		"host0\nhost1\nhost0:1 max_slots=3\n":  {0, 1, 0, 0, 1, 1},
		" host2 : 2 # two\n\thost1  SLOTS = 1": {2, 2, 1, 2},
	} {
		for form, text := range forms(text) {
			if got := place(t, write(t, text), len(want)); !slices.Equal(got, want) {
				t.Errorf("%q (%s) places ranks on %v, want %v", text, form, got, want)
			}
		}
	}
}

func TestExampleMachineFiles(t *testing.T) {
	for _, name := range []string{"openmpi.machines", "mpich.machines"} {
		if got, want := place(t, examples+name, 7), []int{0, 0, 1, 1, 2, 3, 0}; !slices.Equal(got, want) {
			t.Errorf("%s places ranks on %v, want %v", name, got, want)
		}
	}
}

func TestMaxSlotsIsAHardLimit(t *testing.T) {
	m, err := fabric.ReadMachines(write(t, "host0 slots=1 max_slots=2\nhost1 max_slots=3\n"), load(t, "crossbar"))
	if err != nil {
		t.Fatal(err)
	}
	if hosts, err := m.Place(5); m.Slots() != 4 || !slices.Equal(hosts, []int{0, 1, 1, 1, 0}) {
		t.Errorf("%d slots; 5 ranks go to %v, %v", m.Slots(), hosts, err)
	}
	_, err = m.Place(6)
	wantError(t, err, "allow 5 ranks, not 6")
}

func TestBadMachineFiles(t *testing.T) {
	f := load(t, "crossbar")
	for text, want := range map[string]string{
		"host0\n\n# c\nhots1:2":                  `:4: there is no host "hots1"; the nearest is "host1"`,
		"host0 slot=2":                           `:1: there is no key "slot"; the nearest is "slots"`,
		"host0 2":                                `:1: "2" is not of the form key=value`,
		"host0:two":                              `:1: slots must be a whole number from 1 to 65536, not "two"`,
		"host0:0":                                `:1: slots must be`,
		"host0:":                                 `:1: slots has no value`,
		"host0 slots=99999999999999999999":       `:1: slots must be`,
		"host0:2 slots=2":                        `:1: slots is given twice`,
		"host0 max_slots=2 max-slots=2":          `:1: max_slots is given twice`,
		"host0 slots=3 max_slots=2":              `:1: "host0" has 3 slots by now, which is more than its max_slots of 2`,
		"host0 max_slots=2\nhost0":               `:2: "host0" has 3 slots`,
		"host0:1 max_slots=3\nhost0 max_slots=4": `:2: "host0" has max_slots=4 here, and 3 on an earlier line`,
		"# nothing\n":                            `: it names no host`,
		"\x1b[2J":                                `:1: there is no host "\x1b[2J"`,
		strings.Repeat("host0\n", 1<<16) + "host0": `:65537: over 65536 lines`,
	} {
		path := write(t, text)
		_, err := fabric.ReadMachines(path, f)
		wantError(t, err, path+want)
	}
	_, err := fabric.ReadMachines("nowhere.machines", f)
	wantError(t, err, "nowhere.machines: it cannot be read")
}

func FuzzMachines(f *testing.F) {
	f.Add("host0 slots=2 max_slots=3 # c\r\nhost1:2\nhost0\n", uint8(9))
	f.Add("HOST1 max-slots = 1", uint8(2))
	two := load(f, "crossbar")
	f.Fuzz(func(t *testing.T, text string, ranks uint8) {
		path := write(t, text)
		m, err := fabric.ReadMachines(path, two)
		if err != nil {
			wantError(t, err, path)
		} else if hosts, err := m.Place(int(ranks)); err != nil {
			wantError(t, err, fmt.Sprintf("not %d;", ranks))
		} else if len(hosts) != int(ranks) || ranks > 0 && slices.Max(hosts) > 1 {
			t.Errorf("%d ranks go to %v", ranks, hosts)
		}
	})
}
