//go:build linux

package faults

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/verbstest"
)

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "faults.toml")
	rig.Check(t, os.WriteFile(path, []byte("version = 1\n"+text), 0o600))
	return path
}

func TestRulesThatDoNotFitTheDaemon(t *testing.T) {
	for rule, want := range map[string]string{
		"down:link=leaf0:spin1":                             `the nearest is "spine1"`,
		"down:link=host0:host1":                             `the nearest is "host0:leaf0"`,
		"drop:host=hots2":                                   `the nearest is "host2"`,
		"partition:hosts=leaf0":                             "is a switch",
		"partition:hosts=host0,host1,host2,host3":           "nothing on the other side",
		"flap:link=host0,down=1ms":                          "at least 10ms",
		"error:qp=0x99":                                     "there is no qp 0x99",
		file(t, "faults = [\n'drop',\n'dely:by=1ms',\n]"):   `faults.toml:4: fault "dely:by=1ms": there is no kind of fault "dely"; the nearest is "delay"`,
		file(t, "faults = [\n'drop',\n'down:link=lef0'\n]"): `faults.toml:4: fault "down:link=lef0"`,
	} {
		host, err := hca.Start(&hca.Config{Fabric: tree, Faults: []string{rule}})
		if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v; want EINVAL and %s", rule, err, want)
		}
		if err == nil {
			rig.Check(t, host.Close())
		}
	}
}

func TestNumberOfRulesIsBounded(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Faults: slices.Repeat([]string{"drop:rate=0"}, 256)})
	if _, err := ctl.AddFault(t.Context(), f.Config().Socket, "drop"); !errors.Is(err, syscall.ENOMEM) {
		t.Errorf("one more gave %v; want ENOMEM", err)
	}
}

// logged is a test whose log can be read.
type logged struct {
	*testing.T
	log rig.Output
}

func (l *logged) Logf(format string, args ...any) { fmt.Fprintf(&l.log, format, args...) }

func TestSeedIsChosenAndLogged(t *testing.T) {
	faults, fabric := file(t, "seed = 5\nfaults = ['drop']"), file(t, "seed = 6\ntopology = 'bus'\nhosts = 2\nfaults = ['corrupt']")
	for _, c := range []struct {
		cfg   hca.Config
		seed  uint64
		rules int
	}{
		{hca.Config{Faults: []string{faults}}, 5, 1},
		{hca.Config{Faults: []string{faults}, Fabric: fabric}, 6, 2},
		{hca.Config{Faults: []string{faults, "drop"}, Seed: 4}, 4, 2},
		{hca.Config{Faults: []string{"drop"}}, 0, 1},
		{hca.Config{Strict: true}, 0, 0},
	} {
		var log rig.Output
		test := &logged{T: t}
		c.cfg.Logger = log.Logger(slog.LevelWarn)
		list := rules(t, verbstest.New(test, &c.cfg))
		if list.Seed == 0 || c.seed != 0 && list.Seed != c.seed || len(list.Rules) != c.rules {
			t.Errorf("%+v gave %+v", c, list)
		}
		wantWords(t, log.String(), fmt.Sprint("seed=", list.Seed))
		wantWords(t, test.log.String(), fmt.Sprint("the seed is ", list.Seed))
	}
	var log rig.Output
	if verbstest.New(t, &hca.Config{Logger: log.Logger(slog.LevelWarn)}); log.String() != "" {
		t.Errorf("with no fault it logged %s", log.String())
	}
}

func TestHcactl(t *testing.T) {
	f := verbstest.New(t, &hca.Config{Seed: 3})
	run := func(status int, args ...string) string {
		t.Helper()
		cmd := exec.Command(rig.Program(t, "cmd/hcactl"), append([]string{"fault"}, args...)...)
		cmd.Env = f.Environ()
		output, _ := cmd.CombinedOutput()
		if got := cmd.ProcessState.ExitCode(); got != status {
			t.Fatalf("%v ended with %d; want %d: %s", args, got, status, output)
		}
		return strings.Join(strings.Fields(string(output)), " ")
	}
	wantWords(t, run(0, "add", "Drop nth=1", file(t, "seed = 9\nfaults = ['corrupt:after=1h']")), "keeps its seed, 3", "1 2")
	a, b := f.Pair(patient())
	exchange(t, a, b, 1)
	wantWords(t, run(1, "add", "duplicate", "down:link=hca7"), `nearest is "host0"`)
	if got, want := run(0, "list"), "seed 3 ID STATE STRUCK RULE 1 over 1 drop:nth=1 2 waiting 0 corrupt:after=1h"; got != want {
		t.Errorf("the list is %q; want %q", got, want)
	}
	run(0, "remove", "1")
	wantWords(t, run(1, "remove", "1"), "there is no fault 1")
	wantWords(t, run(2, "remove", "0"), "must be a number")
	if got := run(1, "add", "no.toml"); got != `hcactl: there is no file "no.toml"` {
		t.Errorf("a missing file gives %q", got)
	}
	wantWords(t, run(2, "lst"), `nearest is "list"`)
	wantWords(t, run(0, "list", "--json"), `{"id":2,"rule":"corrupt:after=1h","state":"waiting","struck":0,"seed":"3"}`)
	if run(0, "clear"); len(rules(t, f).Rules) > 0 {
		t.Error("a rule is left")
	}
}

func TestOtherUsersCannotChangeFaults(t *testing.T) {
	rig.NeedRoot(t, "to run as another user")
	const nobody = 65534
	dir := must[string](t)(os.MkdirTemp("", "faults"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	rig.Check(t, os.Chmod(dir, 0o755))
	f := verbstest.New(t, &hca.Config{System: true, Socket: filepath.Join(dir, "hcad.sock"), Faults: []string{"drop"}})
	for _, args := range [][]string{{"add", "corrupt"}, {"clear"}, {"list"}} {
		cmd := exec.Command(rig.Program(t, "cmd/hcactl"), append([]string{"fault"}, args...)...)
		cmd.Env, cmd.Dir, cmd.SysProcAttr = f.Environ(), dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		output, err := cmd.CombinedOutput()
		wantWords(t, fmt.Sprint(string(output), err), "only root and the daemon's own user")
	}
	if list := rules(t, f).Rules; len(list) != 1 {
		t.Errorf("the rules are %+v", list)
	}
}
