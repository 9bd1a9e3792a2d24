package fabric_test

import (
	"os"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/fabric"
)

func TestBadFiles(t *testing.T) {
	// Lines are parted by "|".
	const v1, pair = "version = 1|", "version = 1|hosts = ['a', 'b']|switches = ['sw']|"
	for _, c := range [][2]string{
		{"", ":1: the file has no version; start it with version = 1"},
		{"vrsn = 1", `:1: there is no key "vrsn"; the nearest is "version"`},
		{"news = 1||version = 2|a.b = [[[[1]]]]", ":3: the file has version 2, and this release reads version 1"},
		{"version = 1.5", `:1: version must be 1, not "1.5"`},
		{v1 + "topology = mesh", `:2: "topology = mesh" is not TOML`},
		{v1 + "link = 100Gbps/2us", `:2: "link = 100Gbps/2us" is not TOML`},
		{v1 + "|faults = ['drop'|", `:3: "faults = ['drop'" is not TOML`},
		{v1 + "|seed = 1|SEED = 2", `:4: "seed" is given on line 3 already`},
		{v1 + "seed = -1", ":2: seed must be a whole number from 1"},
		{v1 + "faults = 'drop'", `:2: faults must be a list of rules, such as ["drop:rate=1%"], not "drop"`},
		{v1 + "faults = [|'drop',|{ rate = 1 }]", ":4: faults must be a list of rules"},
		{v1 + "[[fault]]", `:2: there is no key "fault"; the nearest is "faults"`},
		{v1 + "link.speed = 1", `:2: there is no key "link.speed"`},
		{v1 + `"\u001b[2J" = 1`, `:2: there is no key "\x1b[2j"`},

		{v1 + "topology = 'fat-tree'", `:2: there is no topology "fat-tree"; the nearest is "fattree"`},
		{v1 + "topology = 'mesh'|radix = 4", ":3: a mesh has no radix"},
		{v1 + "topology = 'bus'|links = []", ":3: a bus has no links"},
		{v1 + "topology = 'bus'|hosts = ['a']", ":3: hosts must be a whole number from 1 to 4096, not a list"},
		{v1 + "topology = 'bus'|lanes = [|1,|0]", `:5: each of lanes must be a whole number from 1 to 255, not "0"`},
		{v1 + "topology = 'bus'|link = 'qdr4'", `:3: there is no link speed "qdr4"; the nearest is "qdr4x"`},
		{v1 + "topology = 'bus'|[[link]]", ":3: link must be a speed"},
		{v1 + "topology = 'fattree'|radix = 4|hosts = 17", ":4: a fat tree with radix=4, taper=1 and levels=3 holds 16"},
		{v1 + "hosts = 4", ":2: hosts needs a topology"},
		{v1 + "links = ['a:b']", ":2: links needs a list of hosts"},

		{v1 + "hosts = []", ":2: hosts is empty"},
		{v1 + "[hosts]|name = 'a'", ":2: hosts must be a list, or tables that are each headed [[hosts]]"},
		{v1 + "hosts = ['a']|[[hosts]]", `:3: "hosts" is given on line 2 already`},
		{v1 + "[[hosts]]|ports = 2", ":2: this entry of hosts has no name"},
		{v1 + "[[hosts]]|names = 'a'", `:3: there is no key "names"; the nearest is "name"`},
		{v1 + "[[hosts]]|name = 'a'|Name = 'b'", `:4: "name" is given on line 3 already`},
		{v1 + "[[hosts]]|name = 'a'|seed = 3", ":4: an entry of hosts has the keys name, adapters, ports; seed for the whole file belongs above"},
		{v1 + "hosts = ['a']|switches = [|'A']", `:4: the name "A" is taken by "a" on line 2`},
		{v1 + "hosts = ['a b']", ":2: name must be 1 to 64 printable characters"},
		{v1 + "hosts = ['a/b']", ":2: name must be"},
		{v1 + `hosts = ["a\u001b"]`, ":2: name must be"},
		{v1 + `hosts = ["a\u202e"]`, ":2: name must be"},
		{v1 + "hosts = ['caf\xe9']", ":2: name must be"},
		{pair + "links = [|'a:sw',|'b:sv']", `:6: there is no host, port or switch "sv"; the nearest is "sw"`},
		{pair + "links = ['a/hca1/1:sw']", `:4: there is no host, port or switch "a/hca1/1"; the nearest is "a/hca0/1"`},
		{pair + "links = ['a-sw']", `:4: ends must be two names`},
		{pair + "links = [|['a', 'sw'],|['b', 'sw', 'a']]", `:6: ends must be two names`},
		{pair + "links = ['sw:SW']", `:4: the link leads from "sw" to itself`},
		{pair + "links = [|'a:sw',|'b:a']", `:6: the port "a" has a link on line 5 already`},
		{pair + "links = [{ ends = 'a:sw', count = 2 }]", `:4: the port "a" takes one link, not 2`},
		{pair + "ports = 2|links = ['a:sw']", `:5: "a" has 2 ports; name one, such as "a/hca0/1"`},
		{pair + "links = ['a:sw']", `:2: no path joins the hosts "a" and "b"`},
		{pair + "links = ['a:b']", `:3: no path joins the switch "sw" to a host`},
		{v1 + "hosts = ['a', { name = 'b', ports = 2 },|'c']|links = ['a:b/hca0/1', 'c:b/hca0/2']", `:3: no path joins the hosts "a" and "c"`},

		{v1 + "hosts = ['" + strings.Repeat("x", 100_000) + "']", ":2: name must be"},
		{v1 + "hosts = " + numbered("'h%d'", 4097), ":4099: the fabric has over 4096 hosts"},
		{v1 + "adapters = 64|ports = 8|hosts = " + numbered("'h%d'", 17), ":21: the fabric has over 8192 adapter ports"},
		{v1 + "hosts = ['a']|switches = " + numbered("'s%d'", 4097), ":4100: the fabric has over 4096 switches"},
		{v1 + "hosts = ['a']|switches = [1, 2]|links = " + numbered("{ ends = '1:2', count = 256 }, # %d", 129), ":133: the fabric has over 32768 links"},
		{v1 + "links = " + numbered("%d", 32769), `:32771: "links" lists over 32768 entries`},
		{v1 + "hosts = " + strings.NewReplacer("[", "{", "]", "}").Replace(numbered("k%d = 1", 65)), ":67: there are over 64 keys"},
		{v1 + "hosts = [[[[1]]]]", ":2: lists and tables are nested over 3 deep"},
		{v1 + "hosts = " + strings.Repeat("[", 1<<20), ":2: "},
		{v1 + strings.Repeat("#", 2<<20), ": it is over 2 MiB long"},
	} {
		path := write(t, strings.ReplaceAll(c[0], "|", "\r\n"))
		_, err := fabric.Load(path)
		wantError(t, err, path+c[1])
	}
	dir := t.TempDir()
	_, err := fabric.Load(dir)
	wantError(t, err, dir+": it cannot be read")
}

func TestAnErrorOffersNothingIdle(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("typo.toml", []byte("tapper = 2"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, idle := range map[string]string{"typo.toml": "dims, dims", "lost.toml": "nearest", "lost/mesh": "nearest"} {
		if _, err := fabric.Load(name); err == nil || strings.Contains(err.Error(), idle) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}
