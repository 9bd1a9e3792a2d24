//go:build amd64 || arm64

package sys_test

import (
	"os"
	"os/signal"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/sys"
)

func TestSignalsOfTheKernelAreToldFromThoseOfProcesses(t *testing.T) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGALRM)
	defer signal.Stop(signals)
	sys.WatchSender(unix.SIGALRM)
	for _, byKernel := range []bool{true, false, true} {
		var err error
		if byKernel {
			_, err = unix.Setitimer(unix.ItimerReal, unix.MakeItimerval(0, time.Millisecond))
		} else {
			err = unix.Kill(os.Getpid(), unix.SIGALRM)
		}
		if err != nil {
			t.Fatal(err)
		}
		if <-signals; sys.SentByKernel(unix.SIGALRM) != byKernel {
			t.Errorf("SentByKernel is not %v", byKernel)
		}
	}
}
