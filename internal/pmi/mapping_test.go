package pmi

import (
	"fmt"
	"strings"
	"testing"
)

func TestMappingGroupsRanksByHost(t *testing.T) {
	var ragged strings.Builder
	for host := range 170 {
		ragged.WriteString(strings.Repeat(fmt.Sprint(host, " "), 1+host%2))
	}
	for hosts, want := range map[string]string{
		"a":             "(vector,(0,1,1))",
		"a b c a b":     "(vector,(0,3,1))",
		"z z y y z":     "(vector,(0,2,2))",
		"a a a b c b":   "(vector,(0,1,3),(1,2,1),(1,1,1))",
		ragged.String(): "(vector,(0,255,1))",
	} {
		if got := mapping(strings.Fields(hosts)); got != want {
			t.Errorf("%.40s gives %s, want %s", hosts, got, want)
		}
	}
}
