package main

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/softhca/softhca/internal/ctl"
)

//go:embed floors/floors.c
var floorsSource string

const runLimit = time.Minute

// tools runs the programs that measure.
type tools struct {
	ctx      context.Context
	dir      string
	newerUCX string // its ucx_perftest
}

func (t *tools) path(name string) string { return filepath.Join(t.dir, name) }

func (t *tools) build() error {
	cc := exec.CommandContext(t.ctx, "cc", "-O2", "-Wall", "-Werror", "-o", t.path("floors"), "-x", "c", "-")
	cc.Stdin = strings.NewReader(floorsSource)
	if _, err := output(cc); err != nil {
		return err
	}
	_, err := output(exec.CommandContext(t.ctx, "go", "build", "-o", t.dir, "github.com/softhca/softhca/cmd/..."))
	return err
}

// output runs cmd. Anything on its standard error is a failure: hcaperf says there if it took the wrong lane.
func output(cmd *exec.Cmd) ([]byte, error) {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if complaints.Len() > 0 && (err != nil || filepath.Base(cmd.Path) == "hcaperf") {
		err = errors.New(strings.TrimSpace(complaints.String()))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Base(cmd.Path), err)
	}
	return out, nil
}

// clientOutput runs a client against a server that says nothing when it listens. So it tries again while the client's error holds early.
func clientOutput(server *exec.Cmd, client func() *exec.Cmd, early, debianPackage string) ([]byte, error) {
	if err := server.Start(); err != nil {
		return nil, fmt.Errorf("%w; install it (on Debian, %s)", err, debianPackage)
	}
	defer func() {
		_ = server.Process.Kill()
		_ = server.Wait() // its client's failure says more
	}()
	out, err := output(client())
	for tries := 0; err != nil && strings.Contains(err.Error(), early) && tries < 100; tries++ {
		time.Sleep(50 * time.Millisecond)
		out, err = output(client())
	}
	return out, err
}

func hcaperf(key string, args ...string) measure {
	return func(t *tools) (float64, error) {
		return t.hcaperfFigure(key, append([]string{t.path("hcaperf")}, args...))
	}
}

// hcaperfFigure runs a command that ends with hcaperf and its arguments.
func (t *tools) hcaperfFigure(key string, command []string) (float64, error) {
	ctx, cancel := context.WithTimeout(t.ctx, runLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], append(command[1:], "--json")...)
	cmd.Env = append(os.Environ(), ctl.SocketVariable+"=", ctl.DirectVariable+"=")
	out, err := output(cmd)
	if err != nil {
		return 0, err
	}
	var line map[string]json.RawMessage
	if err := json.Unmarshal(out, &line); err != nil {
		return 0, err
	}
	return strconv.ParseFloat(string(line[key]), 64)
}

func floor(name string) peer {
	return peer{name, func(t *tools) (float64, error) {
		out, err := output(exec.CommandContext(t.ctx, t.path("floors"), name))
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	}}
}

// ucxColumn is a place in the last line of ucx_perftest, and what turns it into our unit.
type ucxColumn struct {
	index int
	scale float64
}

var (
	ucxLatency   = ucxColumn{3, 1}
	ucxBandwidth = ucxColumn{5, 1 << 20 / 1e9}
	ucxRate      = ucxColumn{7, 1e-6}
)

const newerUCXName = "newer ucx-sm"

// ucx runs one of ucx_perftest's tests over shared memory, at 8 bytes unless args give a size.
func ucx(column ucxColumn, test string, args ...string) peer {
	return peer{"ucx-sm", ucxPerftest("ucx_perftest", column, test, args)}
}

func newerUCX(column ucxColumn, test string, args ...string) peer {
	return peer{newerUCXName, func(t *tools) (float64, error) { return ucxPerftest(t.newerUCX, column, test, args)(t) }}
}

func ucxPerftest(program string, column ucxColumn, test string, args []string) measure {
	return func(t *tools) (float64, error) {
		ctx, cancel := context.WithTimeout(t.ctx, runLimit)
		defer cancel()
		port, err := freePort()
		if err != nil {
			return 0, err
		}
		// stdbuf makes the server say at once that it is listening.
		server := ucxCommand(ctx, "stdbuf", "-oL", program, "-p", port)
		said, err := server.StdoutPipe()
		if err == nil {
			err = server.Start()
		}
		if err != nil {
			return 0, err
		}
		defer func() {
			cancel()
			_ = server.Wait() // its client's failure says more
		}()
		if _, err := bufio.NewReader(said).ReadString('\n'); errors.Is(err, io.EOF) {
			return 0, errors.New("ucx_perftest did not start; install it (on Debian, ucx-utils)")
		}
		args := append([]string{"127.0.0.1", "-p", port, "-t", test, "-f"}, args...)
		if !slices.Contains(args, "-s") {
			args = append(args, "-s", "8", "-w", "10000")
		}
		out, err := output(ucxCommand(ctx, program, args...))
		if err != nil {
			return 0, err
		}
		figure, err := lastLineFigure("ucx_perftest", out, column.index)
		return figure * column.scale, err
	}
}

func lastLineFigure(program string, out []byte, index int) (float64, error) {
	out = bytes.TrimSpace(out)
	fields := strings.Fields(string(out[bytes.LastIndexByte(out, '\n')+1:]))
	if len(fields) <= index {
		return 0, fmt.Errorf("%s ended with %q, not with its figures", program, fields)
	}
	return strconv.ParseFloat(fields[index], 64)
}

func ucxCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "UCX_TLS=sm", "UCX_NET_DEVICES=lo", "UCX_WARN_UNUSED_ENV_VARS=n", "UCX_LOG_LEVEL=error")
	return cmd
}

func freePort() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port), l.Close()
}
