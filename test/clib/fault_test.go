//go:build linux

package clib

import (
	"testing"

	"github.com/softhca/softhca/internal/rig"
)

func TestFaults(t *testing.T) {
	begin(t)
	daemon := rig.StartDaemon(t, rig.Machine{}, "--fault", "fail:verb=alloc_pd,nth=3,errno=ENOSPC", "--fault", "drop:nth=1")
	program := rig.Start(t, scenario(t, daemon.Socket, "faults"))
	program.AwaitOutput("waiting")
	rig.Run(t, daemon.Client("cmd/hcactl", "fault", "add", "error:device=hca0"))
	wantSuccess(t, program)
	wantWords(t, program.Written(), "fault 1 (fail:verb=alloc_pd", "fault 3 (error:device=hca0)")
	late := rig.Start(t, scenario(t, daemon.Socket, "faults"))
	late.AwaitExit()
	wantWords(t, late.Written(), "open_device: hca0 has failed")
	if lost := daemon.Counts().Drops["injected"]; lost != 1 {
		t.Errorf("%d packets were lost; want 1", lost)
	}
}
