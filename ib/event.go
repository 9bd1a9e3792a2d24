package ib

// EventType is the kind of an asynchronous event (enum ibv_event_type).
type EventType uint8

// The events that a device raises.
const (
	EventCQErr            EventType = 0  // a completion queue overran
	EventQPFatal          EventType = 1  // a queue pair failed, and no completion can say so
	EventQPReqErr         EventType = 2  // a queue pair refused an invalid request, and is in ERR
	EventQPAccessErr      EventType = 3  // a queue pair refused an access, and is in ERR
	EventCommEst          EventType = 4  // the first packet reached a connected queue pair in RTR
	EventSQDrained        EventType = 5  // a queue pair in SQD has finished what it had begun
	EventDeviceFatal      EventType = 8  // the device is unusable: its daemon has gone, or a fault has struck it
	EventPortActive       EventType = 9  // a port came up
	EventPortErr          EventType = 10 // a port went down
	EventSRQLimitReached  EventType = 15 // a shared receive queue fell below its limit
	EventQPLastWQEReached EventType = 16 // a queue pair in ERR takes no more from its shared receive queue
)

var eventNames = map[EventType]string{
	EventCQErr: "CQ_ERR", EventQPFatal: "QP_FATAL", EventQPReqErr: "QP_REQ_ERR", EventQPAccessErr: "QP_ACCESS_ERR",
	EventCommEst: "COMM_EST", EventSQDrained: "SQ_DRAINED", EventDeviceFatal: "DEVICE_FATAL",
	EventPortActive: "PORT_ACTIVE", EventPortErr: "PORT_ERR",
	EventSRQLimitReached: "SRQ_LIMIT_REACHED", EventQPLastWQEReached: "QP_LAST_WQE_REACHED",
}

func (t EventType) String() string { return enumName(eventNames, "EventType", t) }
