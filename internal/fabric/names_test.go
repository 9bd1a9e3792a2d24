package fabric_test

import (
	"slices"
	"testing"

	"github.com/softhca/softhca/internal/fabric"
)

func TestFindingByName(t *testing.T) {
	f := load(t, "fattree:hosts=2,adapters=2") // four ports, two leaves, and a spine with two links to each
	for name, want := range map[string][]fabric.Node{"HOST1": {2, 3}, "host0/hca1": {1}, "host1/hca0/1": {2}, "spine0": {6}} {
		if got, err := f.FindNodes(name); !slices.Equal(got, want) {
			t.Errorf("%q is %v, %v; want %v", name, got, err, want)
		}
	}
	for name, want := range map[string][]int{"host1": {2, 3}, "Spine0 : leaf1": {6, 7}, "leaf0": {0, 1, 4, 5}} {
		if got, err := f.FindLinks(name); !slices.Equal(got, want) {
			t.Errorf("%q has the links %v, %v; want %v", name, got, err, want)
		}
	}
	_, err := f.FindHost("hots1")
	wantError(t, err, `the nearest is "host1"`)
	_, err = f.FindLinks("laef1:spine0")
	wantError(t, err, `the nearest is "leaf1"`)
	_, err = f.FindLinks("leaf0:leaf1")
	wantError(t, err, `there is no link "leaf0:leaf1"`)
}
