//go:build linux

package cases

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func needLibrary(t *testing.T, name string) {
	t.Helper()
	if strings.TrimSpace(rig.Run(t, exec.Command("cc", "-print-file-name="+name))) == name {
		rig.Lacking(t, "%s is not installed", name)
	}
}

func TestPinningBesideOtherAllocatorsAndHooks(t *testing.T) {
	begin(t)
	for name, c := range map[string]struct {
		library string
		flags   []string
		before  []string // the program, on the command line
		hooks   string
	}{
		"ASan":              {library: "libasan.so", flags: []string{"-fsanitize=address"}},
		"jemalloc":          {library: "libjemalloc.so.2", flags: []string{"-Wl,--no-as-needed", "-l:libjemalloc.so.2"}},
		"preloaded instead": {library: "libjemalloc.so.2", before: []string{"env", "LD_PRELOAD=libjemalloc.so.2"}},
		"UCX later":         {library: "libucm.so.0", hooks: "ucx"},
		"UCX first":         {library: "libucm.so.0", hooks: "ucx", flags: []string{"-Wl,--no-as-needed", "-l:libucs.so.0"}},
		"Open MPI": {library: "libmpi.so.40", hooks: "openmpi", before: strings.Fields(
			"env OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self OMPI_MCA_osc=^ucx")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needLibrary(t, c.library)
			words := append(append([]string{"--"}, c.before...), compile(t, "special/allocators", append(c.flags, "-ldl")...), c.hooks)
			cmd := hcadExec(t, words...)
			// jemalloc would keep a freed block's pages for ten seconds, and they would stay put.
			cmd.Env = append(cmd.Env, "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0")
			wantPass(t, sandboxed(t, cmd))
		})
	}
}

func TestStaleRegistrationIsExplainedOnce(t *testing.T) {
	begin(t)
	program := compile(t, "special/stale")
	for call, stale := range map[string]bool{
		"free": true, "realloc": true, "munmap": true, "madvise": true, "mmap": true, "mremap": false, "mprotect": false, "unused": false,
	} {
		t.Run(call, func(t *testing.T) {
			output := wantPass(t, hcadExec(t, "--", program, call))
			strictOutput, err := hcadExec(t, "--strict", "--", program, call).CombinedOutput()
			if !stale {
				if strings.Contains(output, "stale registration") || err != nil {
					t.Errorf("a correct program gives:\n%s\nand in strict mode %v:\n%s", output, err, strictOutput)
				}
				return
			}
			if strings.Count(output, "through a stale registration") != 1 || !strings.Contains(output, "stale registration: "+call) {
				t.Errorf("want one explanation that names %s, in:\n%s", call, output)
			}
			if err == nil || !strings.Contains(string(strictOutput), "stale-registration: ") {
				t.Errorf("strict mode gives %v:\n%s", err, strictOutput)
			}
		})
	}
	wantPass(t, hcadExec(t, "--strict", "--waive", "stale-registration", "--", program, "free"))
}

func TestPinningAfterDlclose(t *testing.T) {
	begin(t)
	plugin := compile(t, "special/plugin", "-shared", "-fPIC")
	for _, name := range []string{"special/unload_data", "special/unload_verbs"} {
		wantPass(t, sandboxed(t, hcadExec(t, "--", compile(t, name, "-ldl"), plugin)))
	}
}

// The debugger lifts its breakpoints at each stop, and puts back the bytes that it saved before the calls were diverted.
func TestBreakpointOnADivertedCall(t *testing.T) {
	begin(t)
	rig.NeedTools(t, "gdb")
	words := []string{"--", "gdb", "-nx", "-batch"}
	for _, command := range []string{"set breakpoint pending on", "break munmap", "ignore 1 1000000", "tbreak main", "run", "delete", "continue"} {
		words = append(words, "-ex", command)
	}
	wantPass(t, hcadExec(t, append(words, "--args", compile(t, "special/stale"), "unused")...))
}

// asRoot returns "hcad exec" of a program, behind another command.
func asRoot(t *testing.T, program string, before ...string) *exec.Cmd {
	t.Helper()
	rig.NeedTools(t, before[0])
	hcad := rig.Program(t, "cmd/hcad")
	build, cmd := exec.Command(hcad, "env"), exec.Command(before[0], append(before[1:], hcad, "exec", "--", program)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+openDirectory(t), "XDG_CACHE_HOME="+filepath.Dir(hcad))
	build.Env = cmd.Env
	rig.Run(t, build) // inside gVisor that would take far longer
	return cmd
}

func TestAccessSurvivesSetuid(t *testing.T) {
	begin(t)
	rig.NeedRoot(t, "call setuid")
	// As in Docker, root lacks CAP_SYS_PTRACE.
	wantPass(t, sandboxed(t, asRoot(t, compile(t, "special/setuid"), "setpriv", "--bounding-set=-sys_ptrace")))
}

func TestExecuteOnlyProgramIsToldWhy(t *testing.T) {
	begin(t)
	program := compile(t, "protect_after")
	rig.Check(t, os.Chmod(program, 0o111))
	output, err := hcadExec(t, "--", program).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "execute-only") {
		t.Errorf("it gives %v:\n%s", err, output)
	}
}

// Debian's gVisor has no MREMAP_DONTUNMAP and no PROCMAP_QUERY, and no way to write another process's memory.
func TestOnGVisor(t *testing.T) {
	begin(t)
	rig.NeedRoot(t, "start gVisor")
	for _, program := range []string{compile(t, "special/allocators", "-ldl"), rig.Program(t, "test/cases/testdata/secretive")} {
		wantPass(t, asRoot(t, program, "runsc", "--root", t.TempDir(), "--network=none", "--ignore-cgroups", "do"))
	}
}

// A shared mapping is kept even in the sandbox.
func TestGoProgramThatIsNotDumpable(t *testing.T) {
	begin(t)
	program := rig.Program(t, "test/cases/testdata/secretive")
	wantPass(t, hcadExec(t, "--", program))
	wantPass(t, sandboxed(t, hcadExec(t, "--", program)))
}
