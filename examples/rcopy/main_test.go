//go:build linux

package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/internal/udp"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func TestMain(m *testing.M) { rig.Main(m) }

// site is two daemons, and a receiver that waits at one of them.
type site struct {
	t          *testing.T
	near, far  *rig.Daemon
	addr, copy string
	receiver   *rig.Process
}

func newSite(t *testing.T) *site {
	host := udp.RandomLoopback().String()
	s := &site{
		t: t, addr: host + ":7471", copy: filepath.Join(t.TempDir(), "copy"),
		near: rig.StartDaemon(t, rig.Machine{}, "--listen", udp.RandomLoopback().String()), far: rig.StartDaemon(t, rig.Machine{}, "--listen", host),
	}
	s.receiver = rig.Start(t, s.far.Client("examples/rcopy", "receive", ":7471", s.copy))
	s.receiver.AwaitOutput("listening on")
	return s
}

func (s *site) send(data []byte) *rig.Process {
	path := filepath.Join(s.t.TempDir(), "original")
	rig.Check(s.t, os.WriteFile(path, data, 0o600))
	return rig.Start(s.t, s.near.Client("examples/rcopy", "send", s.addr, path))
}

func (s *site) want(p *rig.Process, status int, words string) {
	s.t.Helper()
	if got := p.AwaitExit(); got != status || !strings.Contains(p.Written(), words) {
		s.t.Errorf("%v ended with status %d; want %d, and %q", p.Cmd, got, status, words)
	}
}

// wantFile checks that the receiver has left one file with these bytes, or with nil none.
func (s *site) wantFile(want []byte) {
	s.t.Helper()
	files, err := os.ReadDir(filepath.Dir(s.copy))
	rig.Check(s.t, err)
	if got, err := os.ReadFile(s.copy); want == nil && len(files) > 0 || want != nil && (len(files) != 1 || err != nil || !bytes.Equal(got, want)) {
		s.t.Errorf("the directory has %v, and the copy %d B; want %d B", files, len(got), len(want))
	}
}

// connect stands for a sender that announces a file of some size.
func (s *site) connect(greeting string, size uint64) (*end, error) {
	device, err := verbs.Open(s.t.Context(), "", s.near.Config())
	rig.Check(s.t, err)
	id, err := rdmacm.Resolve(s.t.Context(), s.addr, &rdmacm.Config{Device: device})
	rig.Check(s.t, err)
	s.t.Cleanup(func() { _, _ = id.Close(), device.Close() })
	e, err := newEnd(id, 0)
	rig.Check(s.t, err)
	offer := rdmacm.DefaultConnParam()
	offer.PrivateData = binary.BigEndian.AppendUint64([]byte(greeting), size)
	return e, id.Connect(s.t.Context(), offer)
}

func TestCopiesArriveWholeOverALossyLink(t *testing.T) {
	for _, size := range []int{0, 1, slotSize, 3*slots*slotSize + 5} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			s, data := newSite(t), make([]byte, size)
			rig.Check(t, ctl.SetLinkMishaps(t.Context(), s.far.Socket, "", 1, ctl.Mishaps{Seed: 1, Loss: 0.005}))
			_, _ = rand.NewChaCha8([32]byte{}).Read(data)
			for _, p := range []*rig.Process{s.send(data), s.receiver} {
				if s.want(p, 0, fmt.Sprintf("%x  ", sha256.Sum256(data))); size > 0 {
					s.want(p, 0, "100%")
				}
			}
			s.wantFile(data)
		})
	}
}

func TestAFileIsNeverReplaced(t *testing.T) {
	s, precious := newSite(t), []byte("made while the receiver waits")
	rig.Check(t, os.WriteFile(s.copy, precious, 0o600))
	s.want(s.send([]byte("new")), 1, "has hung up")
	s.want(s.receiver, 1, "exists")
	s.want(rig.Start(t, s.far.Client("examples/rcopy", "receive", ":7471", s.copy)), 1, "exists")
	s.wantFile(precious)
}

func TestAFailedCopyLeavesNothing(t *testing.T) {
	for words, spoil := range map[string]func(*site, *end) error{
		"has hung up": func(_ *site, e *end) error { return e.id.Close() },
		"terminated":  func(s *site, _ *end) error { return s.receiver.Process.Signal(syscall.SIGTERM) },
		"the checksum is": func(s *site, e *end) error {
			ctx := s.t.Context()
			wrong := verbs.SendWR{Opcode: verbs.OpSend, Inline: make([]byte, sha256.Size)}
			return errors.Join(e.post(ctx, wrong), e.expect(ctx, verbs.WCRecv, sha256.Size), e.id.Close())
		},
	} {
		t.Run(words, func(t *testing.T) {
			s := newSite(t)
			if _, err := s.connect("a stranger", 0); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("a stranger got %v", err)
			}
			e, err := s.connect(magic, slotSize)
			rig.Check(t, err)
			var theirs verbs.RemoteRegion
			rig.Check(t, theirs.UnmarshalBinary(e.id.PeerParam().PrivateData[len(magic):]))
			rig.Check(t, e.post(t.Context(), verbs.SendWR{Opcode: verbs.OpRDMAWriteWithImm, SGList: []verbs.SGE{e.data.SGE(0, slotSize)}, Remote: theirs.At(0)}))
			rig.Check(t, e.expect(t.Context(), verbs.WCRecv, 0))
			rig.Check(t, spoil(s, e))
			s.want(s.receiver, 1, words)
			s.wantFile(nil)
		})
	}
}

func TestALostDaemonIsNotBlamedOnThePeer(t *testing.T) {
	s := newSite(t)
	_, err := s.connect(magic, slotSize)
	rig.Check(t, errors.Join(err, s.far.Process.Process.Kill()))
	if s.want(s.receiver, 1, "is gone"); strings.Contains(s.receiver.Written(), "hung up") {
		t.Errorf("the receiver says %q", s.receiver.Written())
	}
}

// The sender's daemon sends no word as it dies, and the receiver has nothing to send but its probes.
func TestALostSenderIsNoticed(t *testing.T) {
	s := newSite(t)
	e, err := s.connect(magic, slotSize)
	rig.Check(t, err)
	var theirs verbs.RemoteRegion
	rig.Check(t, theirs.UnmarshalBinary(e.id.PeerParam().PrivateData[len(magic):]))
	rig.Check(t, e.post(t.Context(), verbs.SendWR{Opcode: verbs.OpRDMAWriteWithImm, SGList: []verbs.SGE{e.data.SGE(0, slotSize)}, Remote: theirs.At(0)}))
	rig.Check(t, e.expect(t.Context(), verbs.WCRecv, 0))
	rig.Check(t, s.near.Process.Process.Kill())
	s.want(s.receiver, 1, "the connection has failed")
	s.wantFile(nil)
}
