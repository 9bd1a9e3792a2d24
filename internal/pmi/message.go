// Package pmi speaks PMI-1, by which the processes of an MPI job find each other through
// their launcher: hcarun, Hydra or Slurm.
package pmi

import (
	"bufio"
	"fmt"
	"io"
	"strings"
)

// The variables by which a launcher tells a process its socket and its place.
const (
	FDVariable   = "PMI_FD"
	RankVariable = "PMI_RANK"
	SizeVariable = "PMI_SIZE"
	// LocalSizeVariable is Hydra's, for the number of ranks on this machine.
	LocalSizeVariable = "MPI_LOCALNRANKS"
)

// maxLine is several times what any launcher allows for a key and its value.
const maxLine = 8 << 10

// message is one line of words of the form key=value. The key "cmd" says what it is.
type message map[string]string

func parse(line string) message {
	m := message{}
	for word := range strings.FieldsSeq(line) {
		if key, value, found := strings.Cut(word, "="); found {
			m[key] = value
		}
	}
	return m
}

type conn struct {
	io.Writer
	lines *bufio.Scanner
}

func newConn(rw io.ReadWriter) conn {
	c := conn{rw, bufio.NewScanner(rw)}
	c.lines.Buffer(nil, maxLine)
	return c
}

func (c conn) read() (message, error) {
	if c.lines.Scan() {
		return parse(c.lines.Text()), nil
	}
	if err := c.lines.Err(); err != nil {
		return nil, err
	}
	return nil, io.EOF
}

func (c conn) write(format string, args ...any) error {
	_, err := fmt.Fprintf(c, format+"\n", args...)
	return err
}
