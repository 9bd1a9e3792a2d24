package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/softhca/softhca/verbs"
)

// targetCommand makes this program the process that bareWrite writes to.
const targetCommand = "write-target"

// card is what one end tells the other.
type card struct {
	Endpoint verbs.Endpoint
	Memory   verbs.RemoteAddr
}

// meet connects an end to that of another process, and returns once both are ready.
func (e streamEnd) meet(in io.Reader, out io.Writer) (theirs card, err error) {
	hear, tell := json.NewDecoder(in), json.NewEncoder(out)
	if err = errors.Join(tell.Encode(card{e.qp.Endpoint(), e.mr.Remote().At(0)}), hear.Decode(&theirs)); err != nil {
		return theirs, err
	}
	if err = e.qp.Connect(theirs.Endpoint, nil); err != nil {
		return theirs, err
	}
	return theirs, errors.Join(tell.Encode("ready"), hear.Decode(new(string)))
}

// beTarget offers memory until its input ends.
func beTarget(ctx context.Context, socket string) error {
	device, err := verbs.Open(ctx, "", &verbs.Config{Socket: socket})
	if err != nil {
		return err
	}
	defer device.Close()
	end, err := newStreamEnd(device)
	if err == nil {
		_, err = end.meet(os.Stdin, os.Stdout)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return err
}

// bareWrite measures the microseconds for an 8 B write to another process and its completion.
func bareWrite(rounds int) peer {
	return peer{"verbs write", func(t *tools) (float64, error) {
		return withDaemon(func(d *daemon) (float64, error) {
			self, errSelf := os.Executable()
			end, errEnd := newStreamEnd(d.device)
			target := exec.CommandContext(t.ctx, self, targetCommand, d.socket)
			target.Stderr = os.Stderr
			in, errIn := target.StdoutPipe()
			out, errOut := target.StdinPipe()
			if err := errors.Join(errSelf, errEnd, errIn, errOut); err != nil {
				return 0, err
			}
			if err := target.Start(); err != nil {
				return 0, err
			}
			theirs, err := end.meet(in, out)
			if err == nil {
				err = end.writeEach(theirs.Memory, rounds/10)
			}
			began := time.Now()
			if err == nil {
				err = end.writeEach(theirs.Memory, rounds)
			}
			took := time.Since(began)
			return took.Seconds() * 1e6 / float64(rounds), errors.Join(err, out.Close(), target.Wait())
		})(t)
	}}
}

func (e streamEnd) writeEach(to verbs.RemoteAddr, rounds int) error {
	wr := []verbs.SendWR{{Opcode: verbs.OpRDMAWrite, SGList: []verbs.SGE{e.mr.SGE(0, 8)}, Remote: to}}
	wc := make([]verbs.WC, 1)
	for range rounds {
		_, err := e.qp.PostSend(wr...)
		for n := 0; n == 0 && err == nil; {
			n, err = e.cq.Poll(wc)
		}
		if err != nil {
			return err
		}
		if wc[0].Status != verbs.StatusSuccess {
			return fmt.Errorf("a write has failed: %w", e.qp.Explain())
		}
	}
	return nil
}
