//go:build linux

package process

import (
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/softhca/softhca/verbs"
	"github.com/softhca/softhca/verbstest"
)

const (
	rounds = 20
	seed   = 1
	// The victim's burst outlasts the latest alarm, in nanoseconds.
	burst       = recvDepth - 1
	latestAlarm = 250_000
	// The bystander sends this many messages during the burst, and again after the signal.
	bystanderBurst = 100
)

// crowd is a receiver whose completion queue a bystander shares with a victim.
type crowd struct {
	*receiver
	t         *testing.T
	socket    string
	random    *rand.Rand
	bystander *peer
	theirs    *stream
}

func inCrowds(t *testing.T, test func(t *testing.T, c *crowd)) {
	for _, manner := range []string{"polling", "parked"} {
		t.Run(manner, func(t *testing.T) {
			onBothLanes(t, func(t *testing.T, f *verbstest.Fabric, direct bool) {
				c := &crowd{t: t, socket: f.Config().Socket, random: rand.New(rand.NewPCG(seed, 0))}
				c.receiver = newReceiver(openEnd(t, c.socket), manner == "polling")
				c.bystander = startPeer(t, c.end, c.socket, allocated)
				c.theirs = c.follow(c.bystander.qp)
				test(t, c)
				if n := f.Counters(); direct && n.DirectRequests <= n.DaemonRequests || !direct && n.DirectRequests > 0 {
					t.Errorf("the wrong lane ran: %+v", n)
				}
			})
		})
	}
}

func (c *crowd) newVictim() (*peer, *stream) {
	victim := startPeer(c.t, c.end, c.socket, allocated)
	s := c.follow(victim.qp)
	// The first post sets the lane up, which would use up the alarm's time.
	c.expect(s, 1)
	victim.ask("send", 1)
	c.wantAll(s)
	return victim, s
}

// strike has sig hit the victim within a burst, and checks that the bystander's
// messages all arrive, both during the burst and after halted has returned.
func (c *crowd) strike(victim *peer, s *stream, sig syscall.Signal, halted func()) {
	c.expect(s, burst)
	c.expect(c.theirs, 2*bystanderBurst)
	received := begin(func() error { return c.drain(c.theirs) })
	parked := func() {
		if !c.polls && len(received) == 0 {
			awaitParked(c.t, "verbs.(*CQ).Wait")
		}
	}
	parked()
	// Early alarms are the likelier, since the first message is the one that wakes the receiver.
	victim.say("send-with-alarm", burst, int(sig), 1+c.random.IntN(latestAlarm>>c.random.IntN(5)))
	c.bystander.ask("send", bystanderBurst)
	halted()
	parked()
	c.bystander.ask("send", bystanderBurst)
	check(c.t, await(c.t, "the receiver", received))
	c.wantAll(c.theirs)
}

func TestKilledPosterBlocksNoBystander(t *testing.T) {
	inCrowds(t, func(t *testing.T, c *crowd) {
		var cutShort int
		for range rounds {
			victim, s := c.newVictim()
			c.strike(victim, s, syscall.SIGKILL, func() { victim.AwaitExit() })

			check(t, await(t, "the move to ERR", begin(func() error {
				return s.qp.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState)
			})))
			check(t, c.drain(s))
			if s.flushed > 0 {
				cutShort++
			}
			// A second flush of any receive would come before this one's.
			c.expect(s, 1)
			check(t, c.drain(s))
			check(t, s.qp.Close())
		}
		if cutShort == 0 {
			t.Error("no victim was killed before the end of its burst")
		}
	})
}

func TestStoppedPosterBlocksNoBystander(t *testing.T) {
	inCrowds(t, func(t *testing.T, c *crowd) {
		victim, s := c.newVictim()
		for range rounds {
			c.strike(victim, s, syscall.SIGSTOP, victim.awaitStop)
			victim.signal(syscall.SIGCONT)
			c.wantAll(s)
			victim.expect("done ")
		}
	})
}
