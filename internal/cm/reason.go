package cm

import (
	"fmt"

	"github.com/softhca/softhca/internal/wire"
)

// The reasons for rejection that this manager gives.
const (
	ReasonTimeout   = 4
	ReasonBadID     = 6
	ReasonNoService = 8
	ReasonTransport = 9
	ReasonStale     = 10
	ReasonGID       = 12
	ReasonMTU       = 26
	ReasonResources = 27
	ReasonConsumer  = 28
	ReasonECE       = 35
)

// The statuses of a lookup.
const (
	lookupFound = iota
	lookupNoService
	lookupRejected
)

func (id *ID) explainRejection(m *wire.CM) error {
	var cause string
	switch m.Reason {
	case ReasonTimeout:
		cause = "it gave up waiting, or was closed"
	case ReasonBadID:
		cause = "it no longer knows of this connection"
	case ReasonNoService:
		cause = "nothing listens on that port; start the server first, and check its port and its port space"
	case ReasonStale:
		cause = "it still knows this queue pair from an earlier connection; use a new one, or wait for the end of timewait"
	case ReasonGID:
		cause = "the request's GIDs are not the addresses of its packet; RoCE does not pass through NAT"
	case ReasonMTU:
		cause = fmt.Sprintf("its port's MTU is below this one's, %v; start both daemons with the same --mtu", id.request.MTU)
	case ReasonResources:
		cause = "it cannot answer as many reads and atomics at once; lower InitiatorDepth"
	case ReasonConsumer:
		cause = "its program refused, or listens on that port only at another address"
	case ReasonECE:
		cause = "its program does not support the vendor options (ECE) of the request"
	default:
		cause = "the InfiniBand specification lists the reasons under REJ"
	}
	return fmt.Errorf("%v rejected the connection with reason %d: %s", id.Remote, m.Reason, cause)
}

func (id *ID) explainLookup(status uint16) error {
	switch status {
	case lookupNoService:
		return fmt.Errorf("nothing listens at %v for datagrams; start the server first, and check its port and its port space", id.Remote)
	case lookupRejected:
		return fmt.Errorf("the program at %v refused the lookup", id.Remote)
	}
	return fmt.Errorf("%v answered the lookup with status %d", id.Remote, status)
}
