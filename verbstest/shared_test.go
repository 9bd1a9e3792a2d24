//go:build linux

package verbstest_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbstest"
)

func TestDevicesThatRdmacmOpenedAreNoLeak(t *testing.T) {
	resolve := func(t *testing.T, socket string) {
		id, err := rdmacm.Resolve(t.Context(), ":7471", &rdmacm.Config{Socket: socket})
		rig.Check(t, err)
		rig.Check(t, id.Close())
	}
	t.Run("one that has failed and been replaced", func(t *testing.T) {
		f := verbstest.New(t, nil)
		resolve(t, f.Config().Socket)
		f.Inject("error:device=hca0").Remove()
		resolve(t, f.Config().Socket)
	})
	t.Run("by another path to the socket", func(t *testing.T) {
		link := filepath.Join(t.TempDir(), "link")
		f := verbstest.New(t, nil)
		rig.Check(t, os.Symlink(f.Config().Socket, link))
		resolve(t, link)
	})
}
