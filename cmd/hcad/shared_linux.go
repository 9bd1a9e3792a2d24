package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/child/keeper"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/sys"
)

// firstRankWait is how long a shared daemon waits for the rank that started it, which may have been killed.
const firstRankWait = time.Second

// sharedDaemon serves the ranks of a machine, for as long as it has any.
type sharedDaemon struct {
	opts    *options
	dir     *os.File // where the ranks meet
	mark    string   // the value of markVariable
	members members
	log     *cli.Log
	// idle tells that it may have no rank left.
	idle chan struct{}

	mu     sync.Mutex
	daemon *daemon     // started for the first rank, who thus hears its warnings
	first  joinRequest // that rank's
}

// serveRanks is the shared daemon's main.
func serveRanks(opts *options, path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	s := &sharedDaemon{opts: opts, dir: dir, mark: rand.Text(), idle: make(chan struct{}, 1)}
	s.log = cli.NewLog(&s.members, opts.level)
	syscall.CloseOnExec(doorFD)
	if err := keeper.StartWatcher(path, opts.socket, s.mark); err != nil {
		return err
	}
	time.AfterFunc(firstRankWait, s.noteIdle)
	go s.acceptRanks(doorFD)
	for {
		stopped := false
		select {
		case <-s.idle:
		case <-stop:
			stopped = true
		}
		if (stopped || s.members.allEnded()) && s.leave(stopped) {
			return nil
		}
	}
}

// cleanUpAfterShared is the main of the daemon's watcher, and runs when the daemon has ended, in whatever way.
func cleanUpAfterShared(dir, socket, mark string) {
	if lock, err := lockDirectory(dir, false); err == nil {
		removeIfUnused(dir)
		_ = lock.Close()
	}
	ctl.RemoveAbandoned(socket)
	keeper.EndMarked(markVariable + "=" + mark)
}

func (s *sharedDaemon) noteIdle() {
	select {
	case s.idle <- struct{}{}:
	default:
	}
}

// leave stops the daemon, unless a rank has joined meanwhile. One that comes later finds the UDP port free.
func (s *sharedDaemon) leave(regardless bool) bool {
	lock, err := lockDirectory(s.dir.Name(), false)
	if err == nil { // else someone has removed it
		defer lock.Close()
	}
	if !regardless && !s.members.allEnded() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.daemon != nil {
		s.log.Summarize() // only the launcher knows whether the ranks succeeded
		if err := s.daemon.Close(); err != nil {
			fmt.Fprintln(&s.members, "hcad:", err)
		}
	}
	ours, _ := s.dir.Stat()
	if current, _ := lock.Stat(); os.SameFile(ours, current) {
		_ = os.RemoveAll(s.dir.Name()) // the next daemon can use what is left
	}
	return true
}

func (s *sharedDaemon) acceptRanks(door sys.FD) {
	for {
		awaitReadable(door)
		if conn, err := door.Accept(); err == nil {
			go s.serveRank(conn)
		} else {
			time.Sleep(10 * time.Millisecond) // out of descriptors
		}
	}
}

func (s *sharedDaemon) serveRank(conn sys.FD) {
	defer s.noteIdle()
	var request joinRequest
	passed, err := receiveJSON(conn, &request)
	if err != nil || len(passed) != 2 {
		_ = sendJSON(conn, joinReply{Refusal: "the ranks' daemon cannot read the request; it may be out of descriptors, or of another version"})
		sys.CloseAll(append(passed, conn)...)
		return
	}
	life := passed[0]
	m := s.members.add(request.Job, os.NewFile(uintptr(passed[1]), "stderr"))
	_ = sendJSON(conn, s.admit(request)) // if it has died, life says so
	conn.Close()
	awaitReadable(life)
	life.Close()
	s.members.end(m)
}

func (s *sharedDaemon) admit(request joinRequest) joinReply {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.daemon == nil {
		s.first = request
	}
	if s.first.Settings != request.Settings {
		return joinReply{Refusal: fmt.Sprintf("ranks that listen at one address share a daemon, and pid %d is running there as \"hcad %s\"; "+
			"give the same flags, listen at another address, or wait until its ranks have ended", os.Getpid(), s.first.Flags)}
	}
	if s.daemon == nil {
		var err error
		if s.daemon, err = s.start(); err != nil {
			return joinReply{Refusal: sys.NameLimit(err).Error(), Usage: cli.IsUsage(err)}
		}
	}
	return joinReply{Socket: s.daemon.Socket(), Mark: s.mark}
}

func (s *sharedDaemon) start() (*daemon, error) {
	return s.opts.startForCommand(cmp.Or(s.opts.socket, filepath.Join(s.dir.Name(), "hcad.sock")), s.log.Logger)
}

// members are the ranks that have joined. As a writer it is the daemon's log.
type members struct {
	mu   sync.Mutex
	list []*member
}

type member struct {
	job    int
	stderr *os.File
	ended  bool
}

func (ms *members) add(job int, stderr *os.File) *member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := &member{job: job, stderr: stderr}
	ms.list = append(ms.list, m)
	ms.dropEnded()
	return m
}

// end lets go of a rank's standard error, for which its launcher waits. The very last is kept
// until the daemon exits, so that the launcher returns with the port free and any capture complete.
func (ms *members) end(m *member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m.ended = true; len(ms.list) > 1 {
		ms.dropEnded()
	}
}

func (ms *members) dropEnded() {
	ms.list = slices.DeleteFunc(ms.list, func(m *member) bool {
		if m.ended {
			_ = m.stderr.Close()
		}
		return m.ended
	})
}

func (ms *members) allEnded() bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return !slices.ContainsFunc(ms.list, func(m *member) bool { return !m.ended })
}

// Write gives a line to one rank of each job.
func (ms *members) Write(line []byte) (int, error) {
	ms.mu.Lock()
	list := slices.Clone(ms.list)
	ms.mu.Unlock()
	told := map[int]bool{}
	for _, m := range list {
		if !told[m.job] {
			_, err := m.stderr.Write(line)
			told[m.job] = err == nil
		}
	}
	return len(line), nil
}
