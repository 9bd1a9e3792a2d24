//go:build linux

package soak

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
)

// crew keeps one kind of traffic going on one path, in shifts: two processes, or an MPI job, that work until one is killed.
type crew struct {
	name, role string
	path       *path
	spared     bool // its one shift lasts for the whole soak

	messages, bytes atomic.Uint64 // that their receivers have verified
	kills           int
}

const mpiRanks = 3

func (s *soak) hireCrews() {
	for _, p := range s.paths {
		s.crews = append(s.crews,
			&crew{name: "RC, never killed", role: "reliable", path: p, spared: true},
			&crew{name: "RC", role: "reliable", path: p},
			&crew{name: "UC and UD", role: "unreliable", path: p},
			&crew{name: "streams", role: "streams", path: p},
			&crew{name: "MPI", role: "mpi", path: p})
		if s.cClient != "" {
			s.crews = append(s.crews, &crew{name: "C", role: "c", path: p})
		}
	}
}

// between returns a time whose every order of magnitude is as likely.
func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), random.Float64()))
}

func (c *crew) run(s *soak, random *rand.Rand) error {
	for first := true; first || s.over.Err() == nil; first = false {
		workers, err := c.start(s, random.Uint64())
		if err == nil {
			err = c.supervise(s, workers, first, random)
		}
		if err != nil {
			s.fail(fmt.Errorf("%s on the %s path, after %d kills: %w", c.name, c.path.name, c.kills, err), workers)
		}
		workers.dismiss()
		if workers.any((*worker).sawWrongData) {
			return fmt.Errorf("%s on the %s path got wrong data:%s", c.name, c.path.name, workers.output())
		}
	}
	return nil
}

func (c *crew) start(s *soak, seed uint64) (workers shift, err error) {
	p := c.path
	arguments := func(end int) []string {
		return []string{fmt.Sprint(end), fmt.Sprint(seed), p.address, fmt.Sprint(uint8(p.timeout)), p.daemons[0].Socket, p.daemons[1].Socket}
	}
	goClient := []string{clientArgument, c.role}
	if c.role == "mpi" {
		cmd := exec.Command(s.hcarun, slices.Concat([]string{"-np", fmt.Sprint(mpiRanks), s.self}, goClient, arguments(0))...)
		cmd.Env = []string{ctl.SocketVariable + "=" + p.daemons[0].Socket}
		return workers.with(c, cmd)
	}
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	for end, fd := range fds {
		line := os.NewFile(uintptr(fd), "line")
		defer line.Close()
		cmd := exec.Command(s.self, append(goClient, arguments(end)...)...)
		if c.role == "c" {
			cmd = exec.Command(s.cClient, arguments(end)[:3]...)
			cmd.Env = slices.Clone(s.cSettings)
		}
		cmd.Env = append(cmd.Env, ctl.SocketVariable+"="+p.daemons[end].Socket, "HCAD_HOST="+p.hosts[end])
		cmd.ExtraFiles = []*os.File{line}
		if workers, err = workers.with(c, cmd); err != nil {
			break
		}
	}
	return workers, err
}

// supervise sees a shift through to its kill and the survivor's exit, or to the end of the soak.
func (c *crew) supervise(s *soak, workers shift, first bool, random *rand.Rand) error {
	longest := min(*duration/2, 20*time.Second)
	life, victim, early := between(random, longest/100, longest), random.IntN(2*mpiRanks), random.IntN(5) == 0
	passing := func(length time.Duration) func() bool {
		due := time.Now().Add(length)
		return func() bool {
			return s.over.Err() != nil || !c.spared && time.Now().After(due) && len(workers.clients()) > 0
		}
	}
	if early && !first { // it may die while it connects
		life /= 20
	} else {
		if err := workers.watch(passing(life)); err != nil {
			return err
		}
		// Neither a kill nor the end of the soak may hide a hang.
		if err := workers.awaitProgress(); err != nil {
			return err
		}
		life %= 30 * time.Millisecond
	}
	if err := workers.watch(passing(life)); err != nil || s.over.Err() != nil {
		return err
	}

	clients := workers.clients()
	if err := clients[victim%len(clients)].Kill(); err != nil {
		return err
	}
	c.kills++
	return c.awaitSurvivors(s, workers)
}

func (c *crew) awaitSurvivors(s *soak, workers shift) error {
	var statuses []int
	for _, w := range workers {
		select {
		case <-w.exited:
			statuses = append(statuses, w.cmd.ProcessState.ExitCode())
		case <-s.over.Done():
			return nil
		case <-time.After(rig.Patience):
			return errors.New("a survivor has not noticed that its peer was killed")
		}
	}
	slices.Sort(statuses)
	const signalled, aborted = -1, 1
	expected := slices.Equal(statuses, []int{signalled, statusCutOff})
	if c.role == "mpi" { // on a busy machine, a rank that is cut off can end before the one that was killed
		expected = slices.Contains([]int{128 + int(syscall.SIGKILL), statusCutOff, aborted}, statuses[0])
	}
	if !expected {
		return fmt.Errorf("after a kill, the exit statuses are %v", statuses)
	}
	return nil
}
