//go:build linux

package process

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/softhca/softhca/internal/ctl"
)

const (
	// roleVariable makes the test binary play a role in place of running the tests.
	roleVariable = "SOFTHCA_TEST_ROLE"
	// patience only tells a hang from slowness.
	patience = 30 * time.Second
	root     = "../.."
)

var (
	programs = []string{"cmd/hcad", "cmd/hcactl", "examples/devices", "examples/pingpong", "examples/kvstore"}
	binDir   string
	self     string // the test binary
)

func TestMain(m *testing.M) {
	var err error
	self, err = os.Executable()
	check(inChild{}, err)
	if role := os.Getenv(roleVariable); role != "" {
		roles[role](inChild{})
		return
	}
	binDir, err = os.MkdirTemp("", "softhca-bin-")
	check(inChild{}, err)
	status := 1
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		status = m.Run()
	}
	check(inChild{}, os.RemoveAll(binDir))
	os.Exit(status)
}

func setUp() error {
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binDir)
	for _, p := range programs {
		build.Args = append(build.Args, "./"+p)
	}
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	// Some tests run the programs as another user, whatever the umask.
	for _, p := range append(programs, ".") {
		if err := os.Chmod(filepath.Join(binDir, path.Base(p)), 0o755); err != nil {
			return err
		}
	}
	// What the test runner leaked must not be blamed on the library.
	for _, fd := range inheritedDescriptors(inChild{}) {
		syscall.CloseOnExec(fd)
	}
	// Under nohup or in the background these are ignored, and children would inherit that.
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTSTP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	// Nothing may reach a daemon of the user's own.
	for name, value := range map[string]string{
		ctl.SocketVariable: "", ctl.DirectVariable: "", "XDG_RUNTIME_DIR": binDir,
		"GORACE": os.Getenv("GORACE") + " atexit_sleep_ms=0 halt_on_error=1",
	} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

// program returns a command for one of the programs that setUp built.
func program(name string, args ...string) *exec.Cmd {
	// Reading their directories makes the test cache notice changes to the programs.
	for _, p := range append(programs, "internal/cli") {
		_, _ = os.ReadDir(filepath.Join(root, p))
	}
	return exec.Command(filepath.Join(binDir, name), args...)
}

// withEnv adds variables to cmd's environment.
func withEnv(cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Env = append(cmd.Environ(), env...)
	return cmd
}

func asRole(role string) *exec.Cmd { return withEnv(exec.Command(self), roleVariable+"="+role) }

// inheritedDescriptors lists those beyond stderr that an exec would keep. Go opens
// none of that kind itself.
func inheritedDescriptors(t failer) (fds []int) {
	entries, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		flags, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0)
		if fd > 2 && errno == 0 && flags&syscall.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}
