package child

import (
	"os"
	"strings"
	"testing"
)

// A process chooses its own name, which the kernel prints as it is.
func FuzzStat(f *testing.F) {
	stat, err := os.ReadFile("/proc/self/stat")
	if err != nil {
		f.Fatal(err)
	}
	rest := string(stat[strings.LastIndexByte(string(stat), ')'):])
	f.Add("a) Z 1 (\n")
	f.Fuzz(func(t *testing.T, name string) {
		parseStat(1, []byte(name))
		if p, ok := parseStat(1, []byte("1 ("+name+rest)); !ok || p.Parent != os.Getppid() || p.Exiting {
			t.Errorf("it reads %+v", p)
		}
	})
}
