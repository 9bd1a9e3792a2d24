package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// controlVersion changes with the meaning of orders, outcomes or what workers swap.
	controlVersion = 1
	// longestFrame has room for the endpoints of the most idle queue pairs.
	longestFrame = 64 << 20
	// mostAhead is more than one worker can say before the other has listened.
	mostAhead = 4
	// patience is how long a client can keep others waiting by ordering nothing, or by not reading.
	patience = 30 * time.Second
)

// frame is a line of JSON between --connect and --serve. It has one of Job, Outcome and Said.
type frame struct {
	Version int
	Job     *job            `json:",omitempty"`
	Outcome *outcome        `json:",omitempty"`
	Said    json.RawMessage `json:",omitempty"` // by one worker to the other
}

func parseFrame(text []byte) (f frame, err error) {
	switch err = json.Unmarshal(text, &f); {
	case err != nil:
		err = fmt.Errorf("one end is not hcaperf (%w)", err)
	case f.Version != controlVersion:
		err = fmt.Errorf("the ends have versions %d and %d of hcaperf's protocol; use one release on both machines", controlVersion, f.Version)
	case f.Job != nil:
		err = f.Job.checkServed()
	}
	return f, err
}

// control joins this machine's worker to the other's, over a stream.
type control struct {
	conn    net.Conn
	frames  chan frame // with a job or an outcome; closed when the stream has ended
	why     error      // it has
	running sync.WaitGroup
}

func newControl(conn net.Conn, fromWorker io.Reader, toWorker io.Writer) *control {
	c := &control{conn: conn, frames: make(chan frame, mostAhead)}
	heard := make(chan json.RawMessage, mostAhead)
	c.running.Go(func() {
		defer close(c.frames)
		defer close(heard)
		c.why = c.receive(heard)
	})
	c.running.Go(func() {
		for said := range heard {
			_, _ = toWorker.Write(append(said, '\n')) // a worker's death shows in its outcome
		}
	})
	c.running.Go(func() {
		for in := json.NewDecoder(fromWorker); ; {
			var f frame
			if in.Decode(&f.Said) != nil {
				return
			}
			c.send(f)
		}
	})
	return c
}

var errOutOfTurn = errors.New("it speaks out of turn")

// receive waits for nothing but the stream, so that it notices the end of that whatever the worker does.
func (c *control) receive(heard chan<- json.RawMessage) error {
	lines := bufio.NewScanner(c.conn)
	lines.Buffer(nil, longestFrame)
	for lines.Scan() {
		switch f, err := parseFrame(lines.Bytes()); {
		case err != nil:
			return err
		case len(heard) == mostAhead || len(c.frames) == mostAhead:
			return errOutOfTurn
		case f.Said != nil:
			heard <- f.Said
		default:
			c.frames <- f
		}
	}
	if lines.Err() == nil {
		return io.EOF
	}
	return lines.Err()
}

// send leaves it to receive to report a broken stream.
func (c *control) send(f frame) {
	f.Version = controlVersion
	_ = c.conn.SetWriteDeadline(time.Now().Add(patience))
	if err := json.NewEncoder(c.conn).Encode(f); errors.Is(err, os.ErrDeadlineExceeded) {
		_ = c.conn.Close()
	}
}

// close must follow the worker's end.
func (c *control) close() {
	_ = c.conn.Close() // all that matters has been answered
	c.running.Wait()
}

// ask has the server carry out an order, as the target.
func (c *control) ask(o order) outcome {
	c.send(frame{Job: &o.Job})
	f, open := <-c.frames
	switch {
	case !open && errors.Is(c.why, io.EOF):
		return outcome{Failure: fmt.Sprintf("the server at %v has stopped", c.conn.RemoteAddr())}
	case !open:
		return outcome{Failure: fmt.Sprintf("lost the server at %v: %v", c.conn.RemoteAddr(), c.why)}
	case f.Outcome == nil:
		return outcome{Failure: "the server gave no outcome"}
	case f.Outcome.Failure != "":
		return outcome{Failure: fmt.Sprintf("the server says %q", f.Outcome.Failure)}
	}
	return outcome{}
}
