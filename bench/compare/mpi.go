package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/softhca/softhca/internal/udp"
)

//go:embed mpipeer/peer.c
var mpiPeerSource string

// mpiJob is one of hcaperf's tests of MPI, which mpipeer/peer.c has too.
type mpiJob struct {
	test                 string
	ranks, bytes, rounds int
}

// mpiWindow is how many messages a round of mpi_bw has.
const mpiWindow = 64

var unitKeys = map[string]string{microseconds: "latency_us", megamessages: "mmsgs_per_s", gigabytes: "gbytes_per_s"}

// ours runs the job under hcarun. wrapper starts each rank.
func (j mpiJob) ours(unit string, wrapper ...string) measure {
	return func(t *tools) (float64, error) {
		return t.hcaperfFigure(unitKeys[unit], slices.Concat([]string{t.path("hcarun"), "-np", strconv.Itoa(j.ranks)}, wrapper,
			[]string{t.path("hcaperf"), j.test, "--size", strconv.Itoa(j.bytes), "--iters", strconv.Itoa(j.rounds)}))
	}
}

// oursOverUDP gives each of two ranks a daemon at a loopback address of its own.
func (j mpiJob) oursOverUDP(unit string) measure {
	const script = `hcad=$0 address=$1; [ "$PMI_RANK" = 0 ] || address=$2; shift 2; exec "$hcad" exec --listen "$address" -- "$@"`
	return func(t *tools) (float64, error) {
		return j.ours(unit, "sh", "-c", script, t.path("hcad"), udp.RandomLoopback().String(), udp.RandomLoopback().String())(t)
	}
}

// mpiLibrary is an MPI in C, and how it is best started on loopback.
type mpiLibrary struct {
	name, compiler, launcher string
	env                      []string
}

func openMPI(name, transport string) mpiLibrary {
	return mpiLibrary{
		name, "mpicc.openmpi",
		"mpirun.openmpi --oversubscribe --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo --mca pml ob1 --mca btl self," + transport,
		[]string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"},
	}
}

var (
	openMPIShared = openMPI("openmpi-shm", "vader")
	openMPITCP    = openMPI("openmpi-tcp", "tcp")
	mpich         = mpiLibrary{"mpich-shm", "mpicc.mpich", "mpiexec.mpich -iface lo -bind-to core", []string{"UCX_TLS=sm,self", "UCX_LOG_LEVEL=error"}}
)

// seconds returns the time for one round.
func (l mpiLibrary) seconds(t *tools, j mpiJob) (float64, error) {
	ctx, cancel := context.WithTimeout(t.ctx, runLimit)
	defer cancel()
	program := t.path("peer-" + l.name)
	if _, err := os.Stat(program); errors.Is(err, os.ErrNotExist) {
		cc := exec.CommandContext(ctx, l.compiler, "-O2", "-o", program, "-x", "c", "-")
		cc.Stdin = strings.NewReader(mpiPeerSource)
		if _, err := output(cc); err != nil {
			return 0, fmt.Errorf("%w; on Debian, install openmpi-bin, libopenmpi-dev, mpich and libmpich-dev", err)
		}
	}
	words := append(strings.Fields(l.launcher), "-np", strconv.Itoa(j.ranks), program, j.test, strconv.Itoa(j.bytes), strconv.Itoa(j.rounds))
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = append(os.Environ(), l.env...)
	out, err := output(cmd)
	if err != nil {
		return 0, err
	}
	return lastLineFigure(l.name, out, 0)
}

// theirs runs the job with each library, and takes the fastest.
func (j mpiJob) theirs(unit string, libraries ...mpiLibrary) peer {
	var names []string
	for _, l := range libraries {
		names = append(names, l.name)
	}
	return peer{strings.Join(names, " or "), func(t *tools) (float64, error) {
		var times []float64
		for _, l := range libraries {
			seconds, err := l.seconds(t, j)
			if err != nil {
				return 0, err
			}
			times = append(times, seconds)
		}
		return j.inUnit(unit, slices.Min(times)), nil
	}}
}

func (j mpiJob) inUnit(unit string, seconds float64) float64 {
	switch {
	case unit == megamessages:
		return mpiWindow / seconds / 1e6
	case unit == gigabytes:
		return mpiWindow * float64(j.bytes) / seconds / 1e9
	case j.test == "mpi_lat":
		return seconds / 2 * 1e6
	}
	return seconds * 1e6
}

func mpiOnOneHost(name, unit string, j mpiJob, target float64) figure {
	libraries := []mpiLibrary{openMPIShared, mpich}
	if j.ranks > 2 { // MPICH only spins, so with more ranks than cores it takes minutes
		libraries = libraries[:1]
	}
	return figure{name, unit, j.ours(unit), j.theirs(unit, libraries...), target}
}

func mpiOverUDP(name, unit string, j mpiJob, target float64) figure {
	return figure{name, unit, j.oursOverUDP(unit), j.theirs(unit, openMPITCP), target}
}
