//go:build linux

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/verbstest"
)

func TestLaunchersPlaceRanks(t *testing.T) {
	t.Parallel()
	openMPI, mpich := fileWith(t, "# two\r\nHost3 slots=2\r\n\r\nhost1\r\n"), fileWith(t, "host2:3\nhost0:1\n")
	const shared = "hcarun -np 4 hcad exec --fabric " + fourHosts
	for line, hosts := range map[string]string{
		"hcarun --fabric crossbar:hosts=3 -np 4":                             "0120",
		"hcarun --fabric " + fourHosts + " -np 4 -machinefile " + openMPI:    "3313",
		"hcarun -f " + mpich + " -np 4 --fabric " + fourHosts:                "2220",
		"hcarun -hostfile=" + mpich + " --strict -n 4 --fabric " + fourHosts: "2220",
		"HCAD_HOST=HOST2 hcarun -np 4 --fabric " + fourHosts:                 "2222",
		"hcad exec --fabric " + fourHosts + " -- hcarun -np 4":               "0123",
		shared:                               "0123",
		shared + " --machinefile " + openMPI: "3313",
		shared + " --host host1":             "1111",
		"HCAD_HOST=host2 " + shared:          "2222",
	} {
		out, status := shell(t, nil, line+" hello")
		for rank, host := range hosts {
			if want := fmt.Sprintf("rank %d of 4 on host%c\n", rank, host); status != 0 || !strings.Contains(out, want) {
				t.Errorf("%s: status %d, and %q is not in:\n%s", line, status, want, out)
			}
		}
	}
}

func TestRanksLearnWhoSharesTheirHost(t *testing.T) {
	t.Parallel()
	out, _ := shell(t, nil, `hcarun -np 3 --fabric crossbar:hosts=2 sh -c 'echo $PMI_RANK: $HCAD_HOST $MPI_LOCALRANKID/$MPI_LOCALNRANKS'`)
	wantWords(t, out, "0: host0 0/2", "1: host1 0/1", "2: host0 1/2")
}

func TestWrongPlacesAreRefusedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	misspelt, small := fileWith(t, "host0\nhots1\n"), fileWith(t, "host0 max_slots=1\n")
	for line, words := range map[string]string{
		"hcarun -np 2 -machinefile " + small:                                       "the daemon has none; give it one",
		"hcarun -np 2 --fabric " + fourHosts + " -machinefile " + misspelt:         `:2: there is no host "hots1"; the nearest is "host1"`,
		"hcarun -np 2 --fabric " + fourHosts + " -machinefile " + small:            "allow 1 rank, not 2",
		"HCAD_HOST=host9 hcarun -np 2 --fabric " + fourHosts:                       "unset $HCAD_HOST",
		"hcarun -np 2 --fabric crosbar":                                            `"crossbar"`,
		"hcarun -np 2 --slowdown 10":                                               "there is no fabric",
		"HCAD_HOST=host9 hcad exec --fabric " + fourHosts:                          "unset $HCAD_HOST",
		"hcad exec --host host1":                                                   "the daemon has no fabric",
		"hcad exec --fabric " + fourHosts + " --machinefile " + small:              "no launcher",
		"hcarun -np 2 hcad exec --fabric " + fourHosts + " --machinefile " + small: "allow 1 rank, not 2",
		"hcad exec --fabric=":                                                      "it is empty",
		"hcad exec --slowdown 0":                                                   "above 0",
		"hcad exec --seed -1":                                                      "above 0",
	} {
		if out, status := shell(t, nil, line+" echo began"); status != 2 || !strings.Contains(out, words) || strings.Contains(out, "began") {
			t.Errorf("%s: status %d, with %q; want 2, with %q", line, status, out, words)
		}
	}
}

func TestExecSaysOnceThatOtherClocksAreNotSlowed(t *testing.T) {
	t.Parallel()
	for line, times := range map[string]int{
		"hcad exec --fabric " + fourHosts + " true":                             0,
		"hcad exec --slowdown 10 --fabric " + fourHosts + " true":               1,
		"hcarun -np 3 hcad exec --slowdown 10 --fabric " + fourHosts + " hello": 1,
	} {
		if out, status := shell(t, nil, line); status != 0 || strings.Count(out, "other programs' clocks do not") != times {
			t.Errorf("%s: status %d, with\n%s", line, status, out)
		}
	}
}

func TestAChildJoinsTheHostOfItsEnviron(t *testing.T) {
	t.Parallel()
	f := verbstest.New(t, &hca.Config{Fabric: fourHosts})
	out, _ := shell(t, f.On("host2").Environ(), "hello")
	wantWords(t, out, "on host2")
}
