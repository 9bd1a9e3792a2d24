package pmi

import (
	"fmt"
	"slices"
	"strings"
)

const mappingKey = "PMI_process_mapping"

// Place tells the ranks which of them share a host, and so may share memory. It must come before Serve.
func (s *Server) Place(hosts []string) { s.values[mappingKey] = mapping(hosts) }

// mapping writes blocks of (first node, nodes, ranks on each), which a reader repeats until all ranks have a node.
func mapping(hosts []string) string {
	period := 1
	for !slices.Equal(hosts[period:], hosts[:len(hosts)-period]) {
		period++
	}
	type block struct{ first, nodes, each int }
	var blocks []block
	nodes := map[string]int{}
	for left := hosts[:period]; len(left) > 0; {
		if _, known := nodes[left[0]]; !known {
			nodes[left[0]] = len(nodes)
		}
		node, each := nodes[left[0]], 1
		for each < len(left) && left[each] == left[0] {
			each++
		}
		if last := len(blocks) - 1; last >= 0 && blocks[last].first+blocks[last].nodes == node && blocks[last].each == each {
			blocks[last].nodes++
		} else {
			blocks = append(blocks, block{node, 1, each})
		}
		left = left[each:]
	}
	var text strings.Builder
	for _, b := range blocks {
		fmt.Fprintf(&text, ",(%d,%d,%d)", b.first, b.nodes, b.each)
	}
	if value := "(vector" + text.String() + ")"; len(value) < maxValue {
		return value
	}
	return fmt.Sprintf("(vector,(0,%d,1))", len(hosts)) // each apart, so that none bypasses the fabric
}
