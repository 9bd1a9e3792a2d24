//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
)

// quietly has a log, which takes the warning that the daemon is behind.
func quietly(fabric string, slowdown int) *mpi.Config {
	return &mpi.Config{Daemon: &hca.Config{Fabric: fabric, Slowdown: slowdown, Logger: slog.New(slog.DiscardHandler)}}
}

func TestRunPlacesRanks(t *testing.T) {
	t.Setenv("HCAD_HOST", "elsewhere") // of some other daemon
	for machines, want := range map[string]string{"": "host0 host1 host2 host3 host0", fileWith(t, "host3:2\nhost1\n"): "host3 host3 host1 host3 host3"} {
		cfg, hosts := quietly(fourHosts, 1), make([]string, 5)
		cfg.MachineFile = machines
		rig.Check(t, mpi.Run(patiently(t), len(hosts), cfg, func(world *mpi.Comm) error {
			hosts[world.Rank()] = world.ProcessorName()
			return mpi.Barrier(world)
		}))
		if got := strings.Join(hosts, " "); got != want {
			t.Errorf("the ranks are on %s, want %s", got, want)
		}
	}
	rig.Check(t, mpi.Run(patiently(t), 2, nil, mpi.Barrier))
	if err := mpi.Run(patiently(t), 2, &mpi.Config{MachineFile: fileWith(t, "host0")}, mpi.Barrier); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a machine file without a fabric gave %v", err)
	}
}

func TestRunSaysThatItsDaemonWasBehind(t *testing.T) {
	path, stderr := fileWith(t, ""), os.Stderr
	os.Stderr = must(os.Create(path))
	defer func() { _, os.Stderr = os.Stderr.Close(), stderr }()
	rig.Check(t, mpi.Run(patiently(t), 2, &mpi.Config{Daemon: &hca.Config{Fabric: tooFast}}, func(world *mpi.Comm) error {
		return mpi.Bcast(world, make([]byte, 1<<20), 0)
	}))
	wantWords(t, string(must(os.ReadFile(path))), "mpi: the daemon did not keep up")
}

// Each transfer takes over a second of real time, in which all ranks are blocked.
func TestSlowTransfersAreNoDeadlock(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for slow messages")
	}
	t.Parallel()
	const slowdown, size, modelled = 10_000, 120_000, 120e-6
	for name, transfer := range map[string]func(*mpi.Comm, []byte) error{
		"rendezvous": func(world *mpi.Comm, data []byte) error { return mpi.Bcast(world, data, 0) },
		"eager": func(world *mpi.Comm, data []byte) error {
			return errors.Join(mpi.Bcast(world, data[:size/2], 0), mpi.Bcast(world, data[size/2:], 0))
		},
		"partitioned": func(world *mpi.Comm, data []byte) error {
			r := must([]func(*mpi.Comm, []byte, int, int, int) (mpi.Request, error){mpi.PsendInit[byte], mpi.PrecvInit[byte]}[world.Rank()](world, data, 1, 1-world.Rank(), 0))
			defer r.Free()
			if rig.Check(t, r.Start()); world.Rank() == 0 {
				rig.Check(t, r.Pready(0))
			}
			return mpi.WaitAll(r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig.Check(t, mpi.Run(patiently(t), 2, quietly("crossbar:hosts=2,link=sdr4x", slowdown), func(world *mpi.Comm) error {
				data := slices.Repeat([]byte{byte(1 - world.Rank())}, size)
				wall, began := time.Now(), world.Wtime()
				if err := errors.Join(mpi.Barrier(world), transfer(world, data), mpi.Barrier(world)); err != nil {
					return err
				}
				// Neither bound depends on how busy the machine is.
				if took := world.Wtime() - began; took < modelled || took > time.Since(wall).Seconds()/slowdown*1.01 || data[size-1] != 1 {
					return fmt.Errorf("it took %g s on the fabric's clock, and the data ends with %d", took, data[size-1])
				}
				return nil
			}))
		})
	}
}

func TestADeadlockIsFoundUnderASlowdown(t *testing.T) {
	t.Parallel()
	err := mpi.Run(patiently(t), 2, quietly(fourHosts, 10_000), func(world *mpi.Comm) error {
		return mpi.Ssend(world, []int{1}, 1-world.Rank(), 0)
	})
	if !errors.Is(err, mpi.ErrDeadlock) {
		t.Errorf("the job ended with %v", err)
	}
}

func TestShortAlltoallAmongManyRanks(t *testing.T) {
	t.Parallel()
	const ranks = 67 // no power of two
	rig.Check(t, mpi.Run(patiently(t), ranks, quietly("fattree:hosts=16", 1), func(world *mpi.Comm) error {
		out, in, want := make([][2]int16, ranks), make([][2]int16, ranks), make([][2]int16, ranks)
		for i := range out {
			out[i], want[i] = [2]int16{int16(world.Rank()), int16(i)}, [2]int16{int16(i), int16(world.Rank())}
		}
		err := errors.Join(mpi.Alltoall(world, out, in), mpi.Alltoall(world, nil, out), mpi.Alltoall(world, out[:0], in[:0]))
		if err == nil && (!slices.Equal(in, want) || !slices.Equal(out, want)) {
			err = fmt.Errorf("it got %v, and in place %v", in, out)
		}
		return err
	}))
}
