package main

import (
	"testing"

	"github.com/softhca/softhca/internal/ctl"
)

// No test may start a daemon at the system's own socket, so the choice is checked here.
func TestSystemSocket(t *testing.T) {
	for _, tt := range []struct{ flag, variable, want string }{
		{"", "", ctl.SystemSocket},
		{"", "variable", "variable"},
		{"flag", "variable", "flag"},
	} {
		t.Setenv(ctl.SocketVariable, tt.variable)
		if got := (&options{system: true, socket: tt.flag}).publicSocket(); got != tt.want {
			t.Errorf("with %+v the socket is %q", tt, got)
		}
	}
}
