package verbs

import "github.com/softhca/softhca/internal/ctl"

// The errors of the calls below are those of a daemon that has gone, which the next post or poll reports.

// announce has a strict daemon look at new requests before their post returns.
func (d *Device) announce(posted ctl.Posted) {
	for noted := (ctl.Noted{More: true}); noted.More && d.client.Call(ctl.OpPosted, posted, &noted) == nil; {
	}
}

// releaseSends tells a strict daemon that the program waits, so that it can hold its sends back no longer.
func (d *Device) releaseSends() {
	if d.sendsHeld.Load() && d.sendsHeld.Swap(false) {
		_ = d.client.Call(ctl.OpReleaseSends, nil)
	}
}
