package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/softhca/softhca/internal/child"
)

const (
	// maxLine is the most that is held back for want of a newline.
	maxLine = 1 << 20
	// promptAfter is how long rank 0's unfinished line is held back from someone at a terminal.
	promptAfter = 200 * time.Millisecond
)

// output merges what the ranks write.
type output struct {
	stdout, stderr *sink
	tag            bool
	// broken tells that failure has something to say.
	broken chan struct{}
	err    atomic.Pointer[error]

	pipes      []*os.File
	forwarders sync.WaitGroup
	draining   atomic.Bool
}

// sink is a file that streams take turns to write.
type sink struct {
	file *os.File
	fail func(error)
	*turn
}

// turn is shared by sinks that lead to one place.
type turn struct {
	sync.Mutex
	open *stream // whose line is unfinished
}

// stream is one writer's share of a sink.
type stream struct {
	to      *sink
	prefix  string
	prompts bool
	held    []byte
}

func newOutput(tag bool) *output {
	o := &output{tag: tag, broken: make(chan struct{}, 1)}
	fail := func(err error) {
		o.err.CompareAndSwap(nil, &err)
		offer(o.broken, struct{}{})
	}
	o.stdout, o.stderr = &sink{os.Stdout, fail, new(turn)}, &sink{os.Stderr, fail, new(turn)}
	out, _ := os.Stdout.Stat()
	if errs, _ := os.Stderr.Stat(); os.SameFile(out, errs) {
		o.stderr.turn = o.stdout.turn
	}
	return o
}

// failure returns nil unless output has been lost.
func (o *output) failure() *verdict {
	switch err := o.err.Load(); {
	case err == nil:
		return nil
	case errors.Is(*err, unix.EPIPE):
		return &verdict{status: child.SignalStatus(unix.SIGPIPE)}
	default:
		return &verdict{1, fmt.Sprint("cannot forward the ranks' output: ", *err)}
	}
}

func (o *output) addRank(rank int, stdout, stderr *os.File) {
	prefix := ""
	if o.tag {
		prefix = fmt.Sprintf("[%d] ", rank)
	}
	attended := rank == 0 && term.IsTerminal(unix.Stdin)
	o.forward(stdout, &stream{to: o.stdout, prefix: prefix, prompts: attended && term.IsTerminal(unix.Stdout)})
	o.forward(stderr, &stream{to: o.stderr, prefix: prefix, prompts: attended && term.IsTerminal(unix.Stderr)})
}

func (o *output) forward(pipe *os.File, s *stream) {
	o.pipes = append(o.pipes, pipe)
	o.forwarders.Go(func() {
		defer s.flush()
		for buf := make([]byte, 32<<10); ; {
			var deadline time.Time
			if s.prompts && len(s.held) > 0 {
				deadline = time.Now().Add(promptAfter)
			}
			if _ = pipe.SetReadDeadline(deadline); o.draining.Load() {
				takeRest(pipe, s)
				return
			}
			n, err := pipe.Read(buf)
			s.take(buf[:n])
			if timedOut := errors.Is(err, os.ErrDeadlineExceeded); timedOut && !o.draining.Load() {
				s.flush()
			} else if err != nil && !timedOut {
				return
			}
		}
	})
}

// takeRest reads what the pipe holds now, whatever its deadline.
func takeRest(pipe *os.File, s *stream) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		unread, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
		rest := make([]byte, unread)
		n, _ := unix.Read(int(fd), rest)
		s.take(rest[:max(n, 0)])
	})
}

// drain forwards what has been written. It awaits no end of file, since a rank may have handed its pipe to a stranger.
func (o *output) drain() {
	o.draining.Store(true)
	for _, pipe := range o.pipes {
		_ = pipe.SetReadDeadline(time.Now())
	}
	o.forwarders.Wait()
}

// say prints hcarun's own words. They may quote a rank, so they are made harmless to a terminal.
func (o *output) say(words string) {
	if words == "" {
		return
	}
	var text strings.Builder
	for _, r := range "hcarun: " + words + "\n" {
		if r == '\n' || strconv.IsPrint(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	(&stream{to: o.stderr}).emit([]byte(text.String()))
}

// take passes on the lines that b completes.
func (s *stream) take(b []byte) {
	whole := bytes.LastIndexByte(b, '\n') + 1
	if whole > 0 {
		s.held = append(s.held, b[:whole]...)
		s.flush()
	}
	if s.held = append(s.held, b[whole:]...); len(s.held) > maxLine {
		s.flush()
	}
}

func (s *stream) flush() {
	if len(s.held) > 0 {
		s.emit(s.held)
		s.held = s.held[:0]
	}
}

// emit ends another stream's unfinished line first, so that no line mixes two.
func (s *stream) emit(text []byte) {
	s.to.Lock()
	defer s.to.Unlock()
	if s.to.open != nil && s.to.open != s {
		s.to.open.to.write([]byte("\n"))
	}
	if s.prefix != "" {
		var tagged []byte
		for line := range bytes.Lines(text) {
			if len(tagged) > 0 || s.to.open != s {
				tagged = append(tagged, s.prefix...)
			}
			tagged = append(tagged, line...)
		}
		text = tagged
	}
	if s.to.open = s; text[len(text)-1] == '\n' {
		s.to.open = nil
	}
	s.to.write(text)
}

func (s *sink) write(b []byte) {
	if _, err := s.file.Write(b); err != nil {
		s.fail(err)
	}
}
