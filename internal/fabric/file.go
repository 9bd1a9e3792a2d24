package fabric

import (
	"math"
	"slices"
	"strconv"
)

// version is the latest of the file format. Every earlier one must stay readable.
const version = 1

// fileKeys are those of any file, and explicitKeys those of one that lists its links.
var (
	fileKeys     = []string{"version", "seed", "faults", "topology"}
	explicitKeys = []string{"switches", "links"}
)

func readFile(path string) (*File, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	root, err := parseTOML(text, checkVersion)
	if err != nil {
		return nil, err
	}
	all := slices.Concat(fileKeys, commonKeys, explicitKeys)
	for _, t := range topologies {
		for _, key := range t.own {
			if !slices.Contains(all, key) {
				all = append(all, key)
			}
		}
	}
	if err := root.only(all); err != nil {
		return nil, err
	}
	if root.get("version") == nil {
		return nil, root.errorf("the file has no version; start it with version = %d", version)
	}
	file := &File{}
	if file.Seed, err = readSeed(root.get("seed")); err != nil {
		return nil, err
	}
	if file.Faults, err = readFaults(path, root.get("faults")); err != nil {
		return nil, err
	}
	file.Fabric, err = readFabric(root)
	return file, err
}

// checkVersion refuses a later format before anything else in it can be taken for a mistake.
func checkVersion(v *value) error {
	if v.key != "version" {
		return nil
	}
	switch n, err := v.number(0, 1, math.MaxInt); {
	case err != nil:
		return v.mustBe("%d", version)
	case n > version:
		return v.errorf("the file has version %d, and this release reads version %d; use a later release", n, version)
	}
	return nil
}

func readSeed(v *value) (uint64, error) {
	if v == nil {
		return 0, nil
	}
	seed, err := strconv.ParseUint(v.text, 10, 64)
	if err != nil || seed == 0 {
		return 0, v.mustBe("a whole number from 1 to %d", uint64(math.MaxUint64))
	}
	return seed, nil
}

func readFaults(path string, v *value) (rules []Rule, err error) {
	if v == nil {
		return nil, nil
	}
	const form = `a list of rules, such as ["drop:rate=1%%"]`
	if v.shape != list {
		return nil, v.mustBe(form)
	}
	for _, item := range v.items {
		if item.text == "" {
			return nil, item.mustBe(form)
		}
		rules = append(rules, Rule{item.text, printable(position(path, item.line))})
	}
	return rules, nil
}

// readFabric returns nil for a fault file.
func readFabric(root *value) (*Fabric, error) {
	if name := root.get("topology"); name != nil {
		i, err := name.word(topologyNames())
		if err != nil {
			return nil, err
		}
		if stray := root.other(fileKeys, topologies[i].keys()); stray != nil {
			return nil, stray.errorf("a %s has no %s; remove that, or the topology on line %d", topologies[i].name, stray.key, name.line)
		}
		return topologies[i].generate(root)
	}
	hosts, stray := root.get("hosts"), root.other(fileKeys)
	if hosts != nil && hosts.shape != scalar {
		if stray = root.other(fileKeys, commonKeys, explicitKeys); stray == nil {
			return readExplicit(root)
		}
	}
	switch {
	case stray == nil:
		return nil, nil
	case slices.Contains(explicitKeys, stray.key):
		return nil, stray.errorf(`%s needs a list of hosts, such as hosts = ["a", "b"]`, stray.key)
	}
	return nil, stray.errorf(`%s needs a topology, such as topology = "fattree"`, stray.key)
}

// other returns a table's first entry whose key is in none of the lists.
func (v *value) other(lists ...[]string) *value {
	keys := slices.Concat(lists...)
	for _, item := range v.items {
		if !slices.Contains(keys, item.key) {
			return item
		}
	}
	return nil
}
