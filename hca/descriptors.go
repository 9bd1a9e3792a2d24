package hca

import (
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

const (
	// spareDescriptors are kept from channels, so that a daemon whose clients have all the rest still takes calls from hcactl.
	spareDescriptors = 64
	// systemShares divides the descriptors of a daemon that serves several users, so that none takes them all.
	systemShares = 4
)

// maxChannels is how many completion channels and rdma_cm event channels a user may have. Each is a
// descriptor of the daemon's, and as on Linux nothing else limits them.
func (a *adapter) maxChannels() int {
	if a.config.System {
		return sys.MaxOpenFiles() / systemShares
	}
	return max(sys.MaxOpenFiles()-spareDescriptors, 1)
}

func (a *adapter) admitChannel(u *user) error {
	if u.channels >= a.maxChannels() {
		return errs.New(syscall.EMFILE, "this user has %d channels, which is all that the daemon's limit of %d open files allows; "+
			"close some, or raise that limit (ulimit -n)", u.channels, sys.MaxOpenFiles())
	}
	return nil
}
