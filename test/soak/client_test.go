//go:build linux

package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"github.com/softhca/softhca/verbs"
)

// What a client and its supervisor agree on. testdata/client.c follows it too.
const (
	clientArgument = "client"
	lineFD         = 3 // a socket to the peer, for connecting

	progressLine = "verified %d messages of %d bytes\n"
	rankLine     = "a rank has pid %d\n"
	wrongData    = "wrong data: " // fails the soak at any time
	statusCutOff = 3              // after a call or request has failed, which fails the soak unless the peer was killed
)

// client is a process of a shift. It works until it is killed or cut off.
type client struct {
	end     int
	seed    uint64 // the same at both ends
	address string
	timeout verbs.AckTimeout
	sockets []string
	line    *os.File

	messages, bytes int
	reported        time.Time
	expected        []byte
}

func runClient(args []string) {
	c := &client{
		end: must(strconv.Atoi(args[1])), seed: must(strconv.ParseUint(args[2], 10, 64)), address: args[3],
		timeout: verbs.AckTimeout(must(strconv.ParseUint(args[4], 10, 8))), sockets: args[5:],
	}
	role := map[string]func(*client){"reliable": runReliable, "unreliable": runUnreliable, "streams": runStreams, "mpi": runRank}
	if args[0] != "mpi" {
		c.line = os.NewFile(lineFD, "line")
	}
	role[args[0]](c)
}

func check(err error) {
	if err != nil {
		fmt.Println(err)
		os.Exit(statusCutOff)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func wrong(format string, args ...any) {
	fmt.Printf(wrongData+format+"\n", args...)
	os.Exit(1)
}

// swap sends a value to the peer, and returns the peer's.
func swap[T any](c *client, own T) (theirs T) {
	check(json.NewEncoder(c.line).Encode(own))
	packet := make([]byte, 4096)
	check(json.Unmarshal(packet[:must(c.line.Read(packet))], &theirs))
	return theirs
}

// peerAlive returns a context that ends with the peer. There can be no swap after it.
func (c *client) peerAlive() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, c.line)
		cancel()
	}()
	return ctx
}

// message names some data, so that its sender and its receiver each can make it.
type message struct {
	kind   string
	from   int
	number uint64
}

func (c *client) source(m message) *rand.PCG {
	key := c.seed + uint64(m.from)
	for _, letter := range m.kind {
		key = key*131 + uint64(letter)
	}
	return rand.NewPCG(key, m.number)
}

// size is from 1 to most, and short as often as long.
func (c *client) size(m message, most int) int {
	random := rand.New(c.source(m))
	return 1 + random.IntN(max(most>>random.IntN(16), 8))
}

// fill writes the message at the start of room, which bounds its size, and returns it.
func (c *client) fill(m message, room []byte) []byte {
	data, source := room[:c.size(m, len(room))], c.source(m)
	i := 0
	for ; i+8 <= len(data); i += 8 {
		binary.LittleEndian.PutUint64(data[i:], source.Uint64())
	}
	for ; i < len(data); i++ {
		data[i] = byte(source.Uint64())
	}
	return data
}

// verify checks what has arrived against what fill makes in room for most bytes.
func (c *client) verify(m message, got []byte, most int) {
	if len(c.expected) < most {
		c.expected = make([]byte, most)
	}
	if want := c.fill(m, c.expected[:most]); !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		wrong("%+v has %d bytes of %d, and differs from byte %d", m, len(got), len(want), at)
	}
	c.count(len(got))
}

func (c *client) count(bytes int) { c.messages, c.bytes = c.messages+1, c.bytes+bytes }

// endRound reports progress. At times it rests, so that peers and daemons fall asleep and must be woken.
func (c *client) endRound() {
	if time.Since(c.reported) > 50*time.Millisecond {
		fmt.Printf(progressLine, c.messages, c.bytes)
		c.messages, c.bytes, c.reported = 0, 0, time.Now()
	}
	if rand.IntN(4) == 0 {
		time.Sleep(rand.N(20 * time.Millisecond))
	}
}

// adapter is an open device with one region.
type adapter struct {
	pd *verbs.PD
	cq *verbs.CQ
	mr *verbs.MR
}

// chooses makes one of this end's choices, each of which has a number.
func (c *client) chooses(choice int) bool { return c.seed>>(2*choice+c.end)&1 == 1 }

const (
	choiceHeap = iota
	choiceSRQ
)

func (c *client) open(size int) (a adapter) {
	const access = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	device := must(verbs.Open(context.Background(), "", nil))
	a.pd, a.cq = must(device.AllocPD()), must(device.CreateCQ(verbs.CQInitAttr{CQE: 512}))
	if c.chooses(choiceHeap) {
		a.mr = must(a.pd.RegMR(make([]byte, size), verbs.MRAttr{Access: access}))
	} else {
		a.mr = must(a.pd.AllocMR(size, access))
	}
	return a
}

func (a adapter) span(at, size int) []byte      { return a.mr.Bytes()[at : at+size] }
func (a adapter) list(at, size int) []verbs.SGE { return []verbs.SGE{a.mr.SGE(at, size)} }

func checkCompletion(wc verbs.WC, qp *verbs.QP) {
	if err := wc.Err(); err != nil {
		check(fmt.Errorf("%w: %w", err, qp.Explain()))
	}
}
