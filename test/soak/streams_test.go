//go:build linux

package soak

import (
	"context"
	"io"
	"net"

	"github.com/softhca/softhca/rdmacm"
)

// streamMost is more than a stream holds, so writers block.
const streamMost = 600 << 10

// runStreams keeps one stream for good, and in each round opens, uses and closes another.
func runStreams(c *client) {
	connect := streamSource(c)
	kept, room := connect(), make([]byte, streamMost)
	// Until the first has been accepted, a second could overtake it.
	must(kept.Write(room[:1]))
	must(kept.Read(room[:1]))
	for round := uint64(0); ; round++ {
		brief := connect()
		for turn := range 2 {
			long, short := message{"kept", turn, round}, message{"brief", turn, round}
			if turn == c.end {
				must(kept.Write(c.fill(long, room)))
				must(brief.Write(c.fill(short, room)))
				check(brief.CloseWrite())
				continue
			}
			got := room[:c.size(long, streamMost)]
			must(io.ReadFull(kept, got))
			c.verify(long, got, streamMost)
			c.verify(short, must(io.ReadAll(brief)), streamMost)
		}
		check(brief.Close())
		c.endRound()
	}
}

// streamSource returns a function that accepts or dials. Only it is told of the peer's death: a stream must notice by itself.
func streamSource(c *client) func() *rdmacm.Conn {
	if c.end == 1 {
		address := swap(c, "")
		alive := c.peerAlive()
		return func() *rdmacm.Conn { return must(rdmacm.Dial(alive, address, nil)) }
	}
	listener := must(rdmacm.ListenStream(context.Background(), net.JoinHostPort(c.address, "0"), nil))
	swap(c, listener.Addr().String())
	context.AfterFunc(c.peerAlive(), func() { _ = listener.Close() })
	return func() *rdmacm.Conn { return must(listener.Accept()).(*rdmacm.Conn) }
}
