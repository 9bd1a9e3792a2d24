//go:build linux

package soak

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/softhca/softhca/internal/rig"
)

var (
	duration = flag.Duration("soak", 2*time.Second, "how long the soak lasts")
	seed     = flag.Uint64("soak-seed", 1, "the seed of its kills, faults and data")
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == clientArgument {
		runClient(os.Args[2:])
	}
	rig.Main(m)
}

// soak is one run.
type soak struct {
	t       *testing.T
	daemons []*daemon
	paths   []*path
	crews   []*crew

	self, hcarun, hcactl string
	cClient              string // empty without a compiler
	cSettings            []string

	over context.Context // ends when the time is up, or at a failure
	stop context.CancelFunc
	dump sync.Once
}

func TestSoak(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes some seconds")
	}
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < *duration {
		t.Fatalf("a soak of %v needs a longer -timeout", *duration)
	}
	t.Logf("-soak %v -soak-seed %d", *duration, *seed)
	s := &soak{t: t, hcarun: rig.Program(t, "cmd/hcarun"), hcactl: rig.Program(t, "cmd/hcactl")}
	var err error
	s.self, err = os.Executable()
	rig.Check(t, err)
	s.buildC()
	s.startPaths()
	s.hireCrews()

	s.over, s.stop = context.WithTimeout(t.Context(), *duration)
	defer s.stop()
	var all sync.WaitGroup
	var stream uint64
	start := func(job func(*soak, *rand.Rand) error) {
		stream++
		random := rand.New(rand.NewPCG(*seed, stream))
		all.Go(func() {
			if err := job(s, random); err != nil {
				s.fail(err, nil)
			}
		})
	}
	for _, d := range s.daemons {
		start(d.injectFaults)
		start(d.sample)
	}
	for _, c := range s.crews {
		start(c.run)
	}
	all.Wait()

	if !t.Failed() {
		for _, p := range s.paths {
			p.checkLanes(t)
		}
		for _, d := range s.daemons {
			d.checkHoldings(t)
			d.checkExit(t)
		}
	}
	t.Log("\n" + s.summary())
}

// buildC is a subtest, so that without a compiler only it is skipped.
func (s *soak) buildC() {
	program := s.t.TempDir() + "/client"
	s.t.Run("C", func(t *testing.T) {
		s.cSettings = rig.Libraries(t, "cc")
		_, _ = os.ReadDir("testdata") // so that the test cache notices changes to it
		rig.Run(t, exec.Command("cc", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "testdata/client.c", "-o", program, "-libverbs", "-lrdmacm"))
		s.cClient = program
	})
}

// fail ends the soak. The first failure comes with all queue pairs and goroutines. Later ones follow from it, and are left out.
func (s *soak) fail(err error, suspects shift) {
	s.dump.Do(func() {
		s.t.Error(err)
		for _, d := range s.daemons {
			ctx, cancel := context.WithTimeout(s.t.Context(), rig.Patience/4)
			out, err := exec.CommandContext(ctx, s.hcactl, "qps", "--socket", d.Socket).CombinedOutput()
			cancel()
			s.t.Logf("hcactl qps of the %s daemon (error: %v):\n%s", d.name, err, out)
		}
		suspects.quit()
		s.t.Log(suspects.output())
		s.stop()
		for _, d := range s.daemons {
			_ = d.Cmd.Process.Signal(syscall.SIGQUIT) // the dump joins its log, which rig prints
		}
		for _, d := range s.daemons {
			for end := time.Now().Add(rig.Patience); !d.Exited() && time.Now().Before(end); {
				time.Sleep(10 * time.Millisecond)
			}
		}
	})
}

// pause reports whether the soak goes on after it.
func (s *soak) pause(length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-s.over.Done():
		return false
	}
}

func (s *soak) summary() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "PATH\tTRAFFIC\tMESSAGES\tMIB\tKILLS")
	for _, c := range s.crews {
		fmt.Fprintf(w, "%s\t%s\t%d\t%.1f\t%d\n", c.path.name, c.name, c.messages.Load(), float64(c.bytes.Load())/(1<<20), c.kills)
	}
	fmt.Fprintln(w, "\nDAEMON\tRULES\tDROPPED\tDUPLICATED\tREORDERED\tFLAPS\tDIRECT_REQUESTS\tDAEMON_REQUESTS")
	for _, d := range s.daemons {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\n", d.name, d.rules,
			d.struck["drop"], d.struck["duplicate"], d.struck["reorder"], d.struck["flap"], d.totals.Direct, d.totals.Daemon)
	}
	fmt.Fprintln(w, "\nDAEMON\tHOLDS\tAT_START\tWARM\tLATE\tAT_END")
	for _, d := range s.daemons {
		warm, late := d.windows()
		for i, g := range gauges {
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%d\n", d.name, g.name, d.atStart[i], warm[i], late[i], d.atEnd[i])
		}
	}
	_ = w.Flush()
	return text.String()
}
