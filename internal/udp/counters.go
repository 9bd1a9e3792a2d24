package udp

// Cause is why a packet was dropped on its way to or from a queue pair.
type Cause uint8

// The causes.
const (
	Runt        Cause = iota // too short for a header and an ICRC
	NotAllowed               // its source is outside Config.Allow
	BadICRC                  // or a length that no packet has
	Malformed                // its headers, or the management datagram in it
	UnknownQP                // the port has no such queue pair
	WrongSource              // its queue pair is connected to someone else
	BadPKey
	PortDown
	Unreachable // its address leads nowhere
	Congestion  // it is an adapter's notification, which is not acted on
	StrayCM     // it belongs to no connection
	Backlog     // too many connection requests are waiting
	Overflow    // a socket had no room for it, or for its batch
	SendFailed  // the kernel would not take it
	InjectedLoss
	causes
)

var causeNames = [causes]string{
	"runt", "not_allowed", "bad_icrc", "malformed", "unknown_qp", "wrong_source", "bad_pkey", "port_down", "unreachable",
	"congestion_notification", "stray_cm", "cm_backlog", "socket_overflow", "send_failed", "injected",
}

func (c Cause) String() string { return causeNames[c] }

// Drops counts packets by Cause.
type Drops [causes]uint64

// Counts returns what the link and its steering have dropped. The second result is nil without steering.
func (l *Link) Counts() (drops Drops, kernel *SteeringCounts) {
	// The kernel counts what steering drops among the overflows. Reading those first never overstates them.
	overflows := l.departed
	for _, g := range l.groups {
		overflows += uint32(g.socket.Overflows())
	}
	for _, fd := range l.sockets {
		overflows += uint32(fd.Overflows())
	}
	if l.steering != nil {
		counts := l.steering.Counts()
		kernel, drops[Runt], drops[UnknownQP], drops[NotAllowed] = &counts, counts.Runts, counts.UnknownQPs, counts.NotAllowed
		overflows -= uint32(counts.Discards)
	}
	// A socket's count wraps at 32 bits.
	if more := int32(overflows - uint32(l.drops[Overflow].Load())); more > 0 {
		l.drops[Overflow].Add(uint64(more))
	}
	for cause := range drops {
		drops[cause] += l.drops[cause].Load()
	}
	return drops, kernel
}
