//go:build linux

package hca_test

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
)

const (
	seeds    = 64
	seedSize = 3000
)

func noise(seed uint64, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b) // it never fails
	return b
}

// Faults that the bystanders' connection survives. The links of port 2 are the script's alone.
var fuzzFaults = []string{
	"drop:rate=2%,opcode=write,read,read_response,atomic,cm", "corrupt:rate=2%,opcode=write,atomic_response,cm",
	"duplicate:rate=10%", "reorder:rate=10%", "delay:by=200us,rate=10%", "flap:link=host0/hca0/2,down=10ms,up=10ms",
}

// fuzzHosts take each way that a packet can. On the slow fabric, packets outlive their queue pairs and processes.
var fuzzHosts = []hca.Config{
	{Ports: 2},
	{Ports: 2, NoDirect: true},
	{Ports: 2, Strict: true},
	{Ports: 2, Faults: fuzzFaults},
	{Fabric: "fattree:hosts=4,ports=2,link=1Gbps/300us,lanes=3:1,routing=adaptive"},
	{Fabric: "bus:ports=2,link=sdr1x", Faults: fuzzFaults, Strict: true},
}

// fuzz runs scripts of the given steps.
func fuzz(f *testing.F, steps ...func(*script)) {
	fuzzOn(f, fuzzHosts, func(h *hand, input []byte) {
		for s := newScript(h, input); len(s.input) > 0; {
			pick(s, steps...)(s)
		}
	})
}

// fuzzOn runs each input as a client that dies at the end. The host must answer
// every call, let the client go, and serve the bystanders as before.
func fuzzOn(f *testing.F, hosts []hca.Config, run func(h *hand, input []byte)) {
	var sockets []string
	var crowds []*bystanders
	for mode, cfg := range hosts {
		sockets = append(sockets, startHost(f, &cfg))
		crowds = append(crowds, newBystanders(f, sockets[mode]))
		for seed := range uint64(seeds / 4) {
			f.Add(uint8(mode), noise(seed, seedSize))
		}
	}
	f.Fuzz(func(t *testing.T, mode uint8, input []byte) {
		mode %= uint8(len(sockets))
		h := openHand(t, sockets[mode])
		run(h, input)
		crowds[mode].wantUnharmed(t)
		h.die()
		awaitClients(t, sockets[mode], 2)
	})
}

func FuzzControl(f *testing.F) { fuzz(f, (*script).request, (*script).request, (*script).work) }

func FuzzArena(f *testing.F) {
	fuzz(f, (*script).scribble, (*script).scribble, (*script).work, (*script).work, (*script).request,
		func(s *script) { s.modify(pick(s, s.qps...)) })
}

// A fuzz target whose requests all failed their first check would pass too.
func TestScriptsGetDeep(t *testing.T) {
	socket := startHost(t, &hca.Config{Ports: 2})
	succeeded := map[ctl.Op]int{}
	for seed := range uint64(seeds) {
		s := newScript(openHand(t, socket), noise(seed, seedSize))
		for len(s.input) > 0 {
			pick(s, (*script).request, (*script).request, (*script).work)(s)
		}
		maps.Copy(succeeded, s.succeeded)
		s.die()
	}
	for op := ctl.OpHello; op <= ctl.OpDeallocMW; op++ {
		if succeeded[op] == 0 && op != ctl.OpOpen && op != ctl.OpPassMemory && op != ctl.OpExplainCall {
			t.Errorf("request %d never succeeded", op)
		}
	}
	awaitClients(t, socket, 0)
	if totals := inspect(t, socket).Totals; totals.Daemon == 0 {
		t.Errorf("no work request succeeded: %+v", totals)
	}
}
