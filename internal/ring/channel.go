package ring

// A completion channel is a pipe, to which producers write an Event for each arming that fires.
// A pipe holds only so many, and none can be taken out of its middle. So the channel's owner
// moves them to a backlog of its own: after every ChannelCheckEvery armings, and when it destroys
// a completion queue. While the backlog has an event, the pipe holds ChannelMarker, and so is readable.
const (
	ChannelCheckEvery       = 64
	ChannelMarker     Event = 0
)

// ChannelEvents returns how many events the pipe of a channel may have to hold. A check may leave
// ChannelCheckEvery behind. Before the next, each queue that was armed can fire, and so can each new
// arming. Two producers may signal for one arming.
func ChannelEvents(cqs int) int { return 2 * (cqs + 2*ChannelCheckEvery) }
