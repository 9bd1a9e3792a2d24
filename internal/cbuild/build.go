// Package cbuild builds the replacements for libibverbs and librdmacm, and says how a program finds them.
package cbuild

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/softhca/softhca/internal/clib"
	"github.com/softhca/softhca/internal/scratch"
	"github.com/softhca/softhca/internal/sys"
)

// CompilerVariable names the C compiler, with any flags.
const CompilerVariable = "HCAD_CC"

const (
	preload = "libsofthca-preload.so"
	// largestFile is more than the compiler writes to any one.
	largestFile = 16 << 20
	// stamp holds the digest of the sources that a directory was built from.
	stamp   = "sources"
	install = `install them, as with "apt-get install gcc libc6-dev libibverbs-dev librdmacm-dev" or "dnf install gcc rdma-core-devel"`
)

// library replaces one of the system's.
type library struct {
	name, sources string
	needs         []string
	refusal       string // what an unsupported call returns, unless that is a pointer
}

var libraries = []library{
	{name: "libibverbs.so", sources: "verbs", needs: []string{preload}, refusal: "EOPNOTSUPP"},
	{name: "librdmacm.so", sources: "cm", needs: []string{"libibverbs.so.1"}, refusal: "-1"},
}

func compiler() []string {
	return strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv(CompilerVariable)), "cc"))
}

func compile(dir string, args ...string) (string, error) {
	words := slices.Concat(compiler(), args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func digest() string {
	sum := sha256.New()
	_ = fs.WalkDir(clib.Sources, ".", func(path string, _ fs.DirEntry, _ error) error { // embedded files can always be read
		text, _ := clib.Sources.ReadFile(path)
		_, _ = fmt.Fprintf(sum, "%s %d %s", path, len(text), text)
		return nil
	})
	return fmt.Sprintf("%x", sum.Sum(nil)[:12])
}

// originals returns the system's libraries, whose symbols the replacements must have.
func originals() (paths []string, err error) {
	for _, l := range libraries {
		path, err := compile("", "-print-file-name="+l.name)
		if errors.Is(err, syscall.EMFILE) {
			return nil, fmt.Errorf("cannot run the C compiler: %w", sys.NameLimit(err))
		} else if err != nil {
			return nil, fmt.Errorf("programs in C need a C compiler and the headers of libibverbs and librdmacm, and %q does not run; %s", compiler()[0], install)
		}
		if filepath.IsAbs(path) {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil || !filepath.IsAbs(path) {
			return nil, fmt.Errorf("programs in C need the development files of libibverbs and librdmacm, and there is no %s; %s", l.name, install)
		}
		paths = append(paths, path)
	}
	return paths, nil
}

func isCurrent(dir, sources string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, stamp))
	return string(text) == sources
}

// Find returns the directory of the libraries: those installed beside this program, or else the user's, which it builds once.
func Find() (string, error) {
	sources := digest()
	if self, err := os.Executable(); err == nil && os.Getenv(CompilerVariable) == "" {
		if dir := filepath.Join(self, "../../lib/softhca"); isCurrent(dir, sources) && checkLoadable(dir) == nil {
			return dir, nil
		}
	}
	from, err := originals()
	if err != nil {
		return "", err
	}
	cache, err := cacheDirectory()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s %q %q %s", sources, from, compiler(), runtime.GOARCH))
	dir := filepath.Join(cache, fmt.Sprintf("lib-%x", key[:8]))
	if !isCurrent(dir, sources) {
		// The ranks of a job start together, and only one needs to compile. Without a lock they all do, which is only slower.
		if release, err := sys.AwaitLock(cache); err == nil {
			defer release()
		}
	}
	if isCurrent(dir, sources) {
		return dir, checkLoadable(dir)
	}
	return dir, Build(dir)
}

// cacheDirectory is under TMPDIR for a user who has no home, as in many containers.
func cacheDirectory() (string, error) {
	cache, err := os.UserCacheDir()
	if dir := filepath.Join(cache, "softhca"); err == nil && os.MkdirAll(dir, 0o755) == nil && isOwn(dir) {
		return dir, nil
	}
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("softhca-%d-cache", os.Geteuid()))
	if err := os.MkdirAll(dir, 0o755); err != nil || !isOwn(dir) {
		return "", fmt.Errorf("there is no directory of your own for the C libraries; set XDG_CACHE_HOME to one")
	}
	return filepath.Abs(dir)
}

func isOwn(dir string) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() && sys.Owner(info) == os.Geteuid() && info.Mode()&0o022 == 0
}

// Build puts the libraries in dir. Each file appears whole, so several processes may build at once.
func Build(dir string) error {
	if err := checkLoadable(dir); err != nil {
		return err
	}
	if err := sys.CheckFileSize(largestFile); err != nil {
		return fmt.Errorf("cannot build the C libraries: %w", err)
	}
	from, err := originals()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	temporary, err := scratch.Make(dir)
	if err != nil {
		return err
	}
	defer func() { _ = temporary.Remove() }()
	work := temporary.Path()
	if err := os.CopyFS(work, clib.Sources); err != nil {
		return err
	}
	made := []string{preload}
	// The C library jumps into it, so it is never unloaded. It runs inside malloc, so nothing is left to bind lazily.
	err = link(work, preload, slices.Concat(sourcesIn("preload"), sourcesIn("pin"), []string{"-Wl,-z,nodelete,-z,now", "-pthread", "-ldl"})...)
	for i, l := range libraries {
		if err == nil {
			err = l.build(work, from[i])
		}
		made = append(made, l.name+".1", l.name)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(work, stamp), []byte(digest()), 0o644)
	}
	for _, name := range append(made, stamp) {
		if err == nil {
			err = os.Rename(filepath.Join(work, name), filepath.Join(dir, name))
		}
	}
	return err
}

func (l library) build(work, original string) error {
	script, stubs, err := l.exports(original)
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(filepath.Join(work, "versions"), script, 0o644), os.WriteFile(filepath.Join(work, "stubs.c"), stubs, 0o644),
		os.Symlink(l.name+".1", filepath.Join(work, l.name))); err != nil {
		return err
	}
	// It is never unloaded, since freeing the memory of an MR that was left open calls into it.
	flags := []string{"stubs.c", "-Wl,--version-script=versions", "-Wl,-Bsymbolic", "-Wl,-z,nodelete", "-pthread"}
	return link(work, l.name+".1", slices.Concat(sourcesIn(l.sources), sourcesIn("common"), flags, l.needs)...)
}

func sourcesIn(dir string) []string {
	paths, _ := fs.Glob(clib.Sources, "src/"+dir+"/*.c") // the pattern is well formed
	return paths
}

func link(work, name string, inputs ...string) error {
	out, err := compile(work, append([]string{"-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-fPIC", "-shared", "-Wl,-soname," + name, "-o", name}, inputs...)...)
	if err != nil {
		return fmt.Errorf("cannot build %s: %w\n%s\nIf headers are missing, %s", name, err, out, install)
	}
	return nil
}
