//go:build linux

package cases

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestARefusalNamesItsLimit(t *testing.T) {
	begin(t)
	program := compile(t, "limits/use")
	for _, tt := range []struct {
		flag, values string // the last is enough
		errno        syscall.Errno
	}{
		{"-n", "$(seq 3 30) 64", syscall.EMFILE},
		{"-v", "500000000 1500000000 8000000000", syscall.ENOMEM},
		{"-f", "0", syscall.EFBIG},
	} {
		script := fmt.Sprintf(`for value in %s; do echo "limit $value"; "$0" %s $value 2>&1; done`, tt.values, tt.flag)
		runs := strings.Split(rig.Run(t, hcadExec(t, "sh", "-c", script, program)), "\nlimit ")
		for i, output := range runs {
			named := strings.Contains(output, "ulimit "+tt.flag) && strings.Contains(output, fmt.Sprintf("errno %d ", tt.errno))
			if !strings.Contains(output, "PASS ") && (!named || i == len(runs)-1) {
				t.Errorf("with ulimit %s: %s", tt.flag, output)
			}
		}
	}
}
