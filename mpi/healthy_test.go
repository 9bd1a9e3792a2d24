//go:build linux

package mpi_test

import (
	"context"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/rig"
	"github.com/softhca/softhca/mpi"
	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

func TestAHealthyJobLeavesNoDropsOrErrors(t *testing.T) {
	for name, hosts := range map[string]func(t *testing.T) []*verbstest.Fabric{
		"one host": func(t *testing.T) []*verbstest.Fabric { return []*verbstest.Fabric{verbstest.New(t, nil)} },
		"a fabric": func(t *testing.T) []*verbstest.Fabric {
			return []*verbstest.Fabric{verbstest.New(t, &hca.Config{Fabric: "fattree:hosts=4"})}
		},
		"UDP": func(t *testing.T) []*verbstest.Fabric {
			return []*verbstest.Fabric{verbstest.NewRoCE(t, nil), verbstest.NewRoCE(t, nil)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var devices []*verbs.Device
			fabrics := hosts(t)
			for _, f := range fabrics {
				devices = append(devices, f.Open(""))
			}
			for rounds := range 12 {
				play(t, 5, &mpi.Config{Devices: devices}, func(c *mpi.Comm) {
					for range rounds { // all ranks dial each other at once, and some jobs end just as they earn rings
						sure(mpi.Alltoall(c, nil, make([]int, c.Size())))
					}
				})
			}
			mishaps, resent := map[string]uint64{}, uint64(0)
			for _, f := range fabrics {
				report, err := ctl.Inspect(context.Background(), f.Config().Socket)
				rig.Check(t, err)
				counts, err := ctl.Count(context.Background(), f.Config().Socket)
				rig.Check(t, err)
				for _, e := range report.Errors {
					mishaps[e.Kind+": "+e.Why] += uint64(e.Count)
				}
				for _, port := range counts.Ports {
					resent += port.PacketsResent
					for _, byCause := range []map[string]uint64{port.Drops, port.CompletionErrors} {
						for cause, n := range byCause {
							mishaps[cause] += n
						}
					}
				}
			}
			// Over UDP a late acknowledgement has a packet sent again, and the second copy and its answer are counted.
			mishaps["duplicate"] -= min(mishaps["duplicate"], resent)
			mishaps["stale_response"] -= min(mishaps["stale_response"], resent)
			for what, n := range mishaps {
				if n > 0 {
					t.Errorf("%d of %s", n, what)
				}
			}
		})
	}
}
