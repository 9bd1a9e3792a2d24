package verbs

import "github.com/softhca/softhca/internal/ctl"

// PD is a protection domain (struct ibv_pd). A queue pair can use only the
// regions of its own domain.
type PD struct {
	handle
	id ctl.Handle
}

// AllocPD makes a protection domain (ibv_alloc_pd).
func (d *Device) AllocPD() (*PD, error) {
	pd := &PD{handle: handle{device: d}}
	if err := d.call(ctl.OpAllocPD, nil, &pd.id); err != nil {
		return nil, d.failed(err, "allocate protection domain")
	}
	return pd, nil
}

// Close releases the domain (ibv_dealloc_pd). It fails with EBUSY while the domain has objects.
func (pd *PD) Close() error {
	if pd == nil {
		return nil
	}
	err := pd.close(func() error { return pd.device.client.Call(ctl.OpDeallocPD, pd.id) }, func() {})
	return pd.device.failed(err, "close protection domain")
}

// Device returns the device that the domain is on.
func (pd *PD) Device() *Device { return pd.device }
