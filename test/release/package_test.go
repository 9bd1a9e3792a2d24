//go:build linux

package release

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func needBuildTools(t *testing.T) {
	rig.NeedTools(t, "bash", "gcc", "dpkg-deb", "dpkg-shlibdeps")
	for _, header := range []string{"/usr/include/infiniband/verbs.h", "/usr/include/rdma/rdma_cma.h"} {
		if _, err := os.Stat(header); err != nil {
			rig.Lacking(t, "%s is not installed", header)
		}
	}
}

func build(dir string, args ...string) *exec.Cmd {
	return in(dir, filepath.Join(rig.Root(), "packaging/build"), args...)
}

func TestPackages(t *testing.T) {
	begin(t)
	needBuildTools(t)
	rig.NeedTools(t, "ibv_devinfo", "zcat")
	needOwnRepository(t)
	cmd := build(t.TempDir(), "-o", "with space", runtime.GOARCH)
	// A release's own settings would compile everything again, down to the standard library.
	cgo := strings.TrimSpace(rig.Run(t, exec.Command("go", "env", "CGO_ENABLED")))
	cmd.Env = append(cmd.Environ(), "GOFLAGS=-trimpath=false", "CGO_ENABLED="+cgo)
	rig.Run(t, cmd)
	made := func(pattern string) string {
		paths, _ := filepath.Glob(filepath.Join(cmd.Dir, "with space", pattern))
		if len(paths) != 1 {
			t.Fatalf("%s matches %q", pattern, paths)
		}
		return paths[0]
	}

	t.Run("tarball", func(t *testing.T) {
		prefix := t.TempDir()
		rig.Run(t, exec.Command("tar", "-C", prefix, "--strip-components=1", "-xf", made("softhca-*-linux-"+runtime.GOARCH+".tar.gz")))
		wantInstallation(t, prefix, "/usr/local", "site-functions")
	})
	t.Run("deb", func(t *testing.T) {
		root, deb := t.TempDir(), made("softhca_*_"+runtime.GOARCH+".deb")
		rig.Run(t, exec.Command("dpkg-deb", "--raw-extract", deb, root))
		wantInstallation(t, filepath.Join(root, "usr"), "/usr", "vendor-completions")
		rig.Run(t, in(root, "md5sum", "--check", "--quiet", "DEBIAN/md5sums"))
		wantMatch(t, rig.Run(t, exec.Command("dpkg-deb", "--field", deb)), `^Depends: libc6 \(>= [\d.]+\)$`)
		// Nothing may make the loader prefer our libraries, or start the service.
		if stray := rig.Run(t, in(root, "find", ".", "(", "-name", "*.so*", "!", "-path", "./usr/lib/softhca/*", ")",
			"-o", "-name", "etc", "-o", "-name", "*.wants", "-o", "-name", "shlibs", "-o", "-name", "triggers")); stray != "" {
			t.Errorf("the package has:\n%s", stray)
		}
	})
}

// wantInstallation checks the files in prefix, which are meant for home.
func wantInstallation(t *testing.T, prefix, home, zshDirectory string) {
	bin := filepath.Join(prefix, "bin")
	text := func(name string) string { return rig.Run(t, in(prefix, "zcat", "--force", name)) }
	wantMainJob(t, bin)

	stock, err := exec.LookPath("ibv_devinfo")
	rig.Check(t, err)
	wantMatch(t, rig.Run(t, installed(t, bin, "hcad", "exec", "--", stock)), `hca_id:\s+hca0`, `PORT_ACTIVE`)
	wantMatch(t, rig.Run(t, installed(t, bin, "hcad", "env")), `LD_LIBRARY_PATH='.*/lib/softhca'`)

	wantMatch(t, text("lib/systemd/system/hcad.service"), "^ExecStart="+home+"/bin/hcad ")
	wantMatch(t, text("share/doc/softhca/packaging/hcad-network.conf"), "^ExecStart="+home+"/bin/hcad ")
	wantMatch(t, text("lib/sysusers.d/softhca.conf"), "^u softhca ")
	wantMatch(t, text("share/doc/softhca/copyright"), "MIT License")
	wantMatch(t, text("share/doc/softhca/licenses/github.com/spf13/cobra/LICENSE.txt"), "Apache License")
	wantMatch(t, text("share/doc/softhca/docs/install.md"), "^# Installing")
	wantMatch(t, text("share/man/man1/hcad.1.gz"), `--socket\\fP="PATH"`, `\$XDG_RUNTIME_DIR/softhca/hcad.sock`)
	for _, name := range commands {
		wantMatch(t, text("share/man/man1/"+name+".1.gz"), "^"+name+` \\?- `, "^.SH OPTIONS")
		wantMatch(t, text("share/zsh/"+zshDirectory+"/_"+name), "^#compdef "+name)
		wantMatch(t, text("share/fish/vendor_completions.d/"+name+".fish"), "^complete -c "+name)
		wantMatch(t, text("share/bash-completion/completions/"+name), "complete .* "+name+"$")
		// What all three ask the command.
		wantMatch(t, rig.Run(t, installed(t, bin, name, "__complete", "--ver")), "^--version")
	}
	wantMatch(t, rig.Run(t, installed(t, bin, "hcarun", "__complete", "-np", "4", "--fab")), "^--fabric")
}

func TestBuildRefusesMistakes(t *testing.T) {
	rig.NeedTools(t, "bash")
	for arg, words := range map[string]string{"riscv64": "no architecture", "-o": "needs a directory"} {
		out, err := build(t.TempDir(), arg).CombinedOutput()
		if _, failed := errors.AsType[*exec.ExitError](err); !failed {
			t.Errorf("with %s it ended with %v", arg, err)
		}
		wantMatch(t, string(out), words)
	}
}
