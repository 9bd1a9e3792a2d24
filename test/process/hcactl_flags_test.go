//go:build linux

package process

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/verbs"
)

func TestHcadFlagsShapeThePorts(t *testing.T) {
	t.Parallel()
	flags := strings.Fields("--devices 2 --ports 3 --mtu 1500 --pkeys 0x8001,2 --pkeys 0x7fff")
	d := startDaemon(t, flags...)
	private, _ := run(t, program("hcad", slices.Concat([]string{"exec"}, flags, []string{filepath.Join(binDir, "hcactl"), "devices", "--json"})...), 0)
	for _, ports := range [][]ctl.PortReport{objectsIn[ctl.PortReport](t, private), objectsIn[ctl.PortReport](t, d.hcactl("devices --json"))} {
		if len(ports) != 6 {
			t.Fatalf("there are %d ports; want 6", len(ports))
		}
		for i, p := range ports {
			if p.Device != "hca"+strconv.Itoa(i/3) || p.Port != i%3+1 || int(p.LID) != i+1 || p.MTU != 1024 || p.State != "ACTIVE" ||
				!slices.Equal(p.PKeys, []string{"0xffff", "0x8001", "0x0002", "0x7fff"}) {
				t.Errorf("port %d is %+v", i, p)
			}
		}
	}
	wantCells(t, d.hcactl("devices"), "LID", "5", "DEVICE=hca1 PORT=2 STATE=ACTIVE MTU=1024 PKEYS=0xffff,0x8001,0x0002,0x7fff")
}

func TestHcadMemlockFlag(t *testing.T) {
	t.Parallel()
	for _, size := range []string{"1MiB", "1024 kib", "1048576"} {
		e := openEnd(t, startDaemon(t, "--memlock", size).socket) // which uses it all
		if got := e.dev.Info().MaxRegistered; got != regionSize {
			t.Errorf("--memlock %s gave a limit of %d B", size, got)
		}
		wantError(t, errorOf(e.pd.AllocMR(1, 0)), syscall.ENOMEM, "--memlock")
	}
}

func TestHcadRefusesBadValues(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	refuses := func(args, words string) {
		cmd := program("hcad", strings.Fields(args)...)
		stdout, stderr := run(t, withEnv(cmd, "HCAD_SOCKET="+filepath.Join(dir, "hcad.sock"), "TMPDIR="+dir), 2)
		wantWords(t, stderr, words, "--help")
		if stdout != "" || strings.Count(stderr, "\n") != 2 {
			t.Errorf("hcad %s printed %q and %q; want one error and one hint", args, stdout, stderr)
		}
	}
	for flag, words := range map[string]string{
		"--devices=0":     "above 0",
		"--devices=65":    "hcad: the number of devices is 65; it must be 1 to 64",
		"--ports=two":     "whole number",
		"--ports=9":       "1 to 8",
		"--mtu=-1":        "above 0",
		"--mtu=300":       "Ethernet MTU of at least 336",
		"--pkeys=0x8000":  "names no partition",
		"--pkeys=0x10000": `"0x10000" is no P_Key`,
		"--pkeys=1,,2":    `"" is no P_Key`,
		"--memlock=0":     "above 0",
		"--memlock=-1":    "64KiB",
		"--memlock=lots":  "64KiB",
		"--memlock=99EiB": "64KiB",
	} {
		refuses(flag, words)
		refuses("exec "+flag+" echo ran", words)
	}
	refuses("--system --direct", "no direct lane")
	refuses("exec --system echo ran", "unknown flag: --system")
	wantEmpty(t, dir)
}

func TestSystemDaemonIsReachableWhateverTheUmask(t *testing.T) {
	t.Parallel()
	top := filepath.Join(t.TempDir(), "run")
	socket := filepath.Join(top, "softhca", "hcad.sock")
	cmd := program("hcad", "--system", "--socket", socket)
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `umask 077; exec "$@"`, "sh"}, cmd.Args...)
	awaitReady(t, cmd, socket).wantServing()
	for path, want := range map[string]os.FileMode{top: 0o755, filepath.Dir(socket): 0o755, socket: 0o666} {
		info, err := os.Stat(path)
		check(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v; want %v", path, info.Mode(), want)
		}
	}
}

func TestHcactlUsage(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	for _, tt := range []struct {
		args   string
		status int
		words  string
	}{
		{"--help", 0, "--socket"},
		{"qps --help", 0, "--json"},
		{"--version", 0, "hcactl version "},
		{"nonsense", 2, "unknown command"},
		{"qps 0x10", 2, "unknown command"},
		{"port", 2, "up or down"},
		{"port sideways", 2, "up or down"},
		{"port down hca0 one", 2, "must be a number"},
		{"port down hca0 1 2", 2, "at most 3"},
		{"port down hca9", 1, `no device "hca9"; the daemon has hca0`},
		{"port down hca0 2", 1, "the port is 2; it must be 1\n"},
		{"qps --socket " + d.socket + ".missing", 1, "no daemon listens at " + d.socket + ".missing; start hcad there, or correct the path"},
	} {
		stdout, stderr := run(t, withEnv(program("hcactl", strings.Fields(tt.args)...), d.env()), tt.status)
		wantWords(t, map[bool]string{true: stdout, false: stderr}[tt.status == 0], tt.words)
	}
	wantCells(t, d.hcactl("devices"), "PORT", "1", "STATE=ACTIVE")
}

func TestTheRemedyForNoDaemonFitsThePath(t *testing.T) {
	t.Parallel()
	missing := t.TempDir() + "/missing"
	_, stderr := run(t, withEnv(program("hcactl", "qps"), "HCAD_SOCKET="+missing), 1)
	wantWords(t, stderr, missing+", which comes from HCAD_SOCKET", "correct or unset")
}

func TestHcactlTakesAPortDownAndUp(t *testing.T) {
	t.Parallel()
	d := startDaemon(t, "--devices=2", "--ports=2")
	e := openEnd(t, d.socket)
	wantEvent := func(want verbs.EventType) {
		t.Helper()
		event, err := e.dev.GetAsyncEvent(patientContext(t))
		check(t, err)
		if event.Type != want || event.Port != 1 {
			t.Fatalf("got %v on port %d; want %v on port 1", event.Type, event.Port, want)
		}
	}
	qp, write := e.pair(e), writeOf("x", e.mr.Remote().At(0))

	d.hcactl("port down hca1 2")
	wantCells(t, d.hcactl("devices"), "LID", "4", "STATE=DOWN")
	e.do(qp, write)

	d.hcactl("port down")
	wantEvent(verbs.EventPortErr)
	wantCells(t, d.hcactl("devices"), "LID", "1", "STATE=DOWN")
	e.post(qp, write)
	if wc := e.wait(); wc.Status != verbs.StatusRetryExcErr {
		t.Errorf("a write through a port that is down gave %v", wc.Status)
	}
	wantError(t, qp.Explain(), verbs.StatusRetryExcErr, "hca0 port 1, is down")
	d.awaitLogged(`msg="port changed" port="hca0 port 1" state=DOWN`)

	d.hcactl("port up hca0")
	wantEvent(verbs.EventPortActive)
	e.do(e.pair(e), write)
}
