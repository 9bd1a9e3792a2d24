//go:build linux

package connect

import (
	"bytes"
	"context"
	"net"
	"syscall"
	"testing"

	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func TestConnectionCarriesData(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		client, server := w.connectTo(l, l.Addr().String())
		want(w, "the client's peer", client.RemoteAddr(), l.Addr())
		want(w, "the server's address", server.LocalAddr(), l.Addr())
		want(w, "the server's peer", server.RemoteAddr(), client.LocalAddr())
		client.transfer(server)
		server.transfer(client)
		check(w, client.Err())
		check(w, server.Err())
	})
}

func TestConnectionOnOneHostUsesTheDirectLane(t *testing.T) {
	for setting, direct := range map[string]uint64{"": 6, "ON": 6, "Off": 0, "false": 0} {
		t.Setenv("HCAD_DIRECT", " "+setting+" ")
		w := oneHost(t, nil)
		client, server := w.connect()
		client.transfer(server)
		server.transfer(client)
		counts := w.counts(w.client)
		want(t, "the count of direct requests", counts.DirectRequests, direct)
		want(t, "the count of the daemon's requests", counts.DaemonRequests, 6-direct)
	}
}

func withData(data []byte) *rdmacm.ConnParam {
	p := rdmacm.DefaultConnParam()
	p.PrivateData = data
	return p
}

func filled(size int) []byte { return bytes.Repeat([]byte{0xa5}, size) }

func (w *world) wantPadded(got, sent []byte, size int) {
	w.Helper()
	if padded := append(bytes.Clone(sent), make([]byte, size-len(sent))...); !bytes.Equal(got, padded) {
		w.Errorf("the private data is %x; want %x", got, padded)
	}
}

func TestPrivateData(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		w.wantError(w.resolve(l.Addr().String()).Connect(w.ctx, withData(filled(57))), syscall.EINVAL, "57 B", "at most 56")
		for _, sizes := range [][2]int{{56, 196}, {3, 5}, {0, 0}} {
			a := w.ask(w.ctx, l, l.Addr().String(), withData(filled(sizes[0])))
			w.wantError(a.server.Accept(w.ctx, withData(filled(197))), syscall.EINVAL, "197 B", "at most 196")
			client, server := w.accept(a, withData(filled(sizes[1])))
			w.wantPadded(server.PeerParam().PrivateData, filled(sizes[0]), 56)
			w.wantPadded(client.PeerParam().PrivateData, filled(sizes[1]), 196)
		}
	})
}

func TestParametersReachTheQueuePairs(t *testing.T) {
	everywhere(t, func(w *world) {
		a := w.attempt(&rdmacm.ConnParam{ResponderResources: 2, InitiatorDepth: 5, RetryCount: 6, RNRRetryCount: 3})
		asked := a.server.PeerParam()
		want(w, "the request", [4]int{asked.ResponderResources, asked.InitiatorDepth, asked.RetryCount, asked.RNRRetryCount}, [4]int{5, 2, 6, 3})
		client, server := w.accept(a, &rdmacm.ConnParam{ResponderResources: 4, RetryCount: 1, RNRRetryCount: 2})
		figures := func(a verbs.QPAttr) [4]int { return [4]int{a.MaxDestRdAtomic, a.MaxRdAtomic, a.RetryCount, a.RNRRetry} }
		want(w, "the client's queue pair", figures(client.attr()), [4]int{0, 4, 6, 2})
		want(w, "the server's queue pair", figures(server.attr()), [4]int{4, 0, 6, 3})
		want(w, "what the client grants", client.attr().AccessFlags, verbs.AccessRemoteWrite)

		_, server = w.accept(w.attempt(&rdmacm.ConnParam{ResponderResources: 2, InitiatorDepth: 5}), nil)
		want(w, "what is granted by default", figures(server.attr()), [4]int{5, 2, 0, 0})
	})
}

func TestAReadWithoutDepthNamesTheParameter(t *testing.T) {
	everywhere(t, func(w *world) {
		client, _ := w.accept(w.attempt(&rdmacm.ConnParam{}), nil)
		client.try(verbs.SendWR{Opcode: verbs.OpRDMARead})
		w.wantError(client.qp.Explain(), verbs.StatusLocQPOpErr, "InitiatorDepth", "DefaultConnParam")
	})
}

func TestRejection(t *testing.T) {
	everywhere(t, func(w *world) {
		client := w.resolve(w.at(7471))
		client.postRecv()
		err := client.Connect(w.ctx, nil)
		w.wantRejected(err, rdmacm.RejectInvalidServiceID)
		w.wantError(err, syscall.ECONNREFUSED, "nothing listens", "start the server")
		client.wantFlushed()

		a := w.attempt(nil)
		w.wantError(a.server.Reject(filled(149)), syscall.EINVAL, "at most 148")
		check(w, a.server.Reject([]byte("busy")))
		w.wantPadded(w.wantRejected(<-a.connected, rdmacm.RejectConsumer), []byte("busy"), 148)
		w.wantRejected(a.client.awaitEnd(), rdmacm.RejectConsumer)
		w.wantError(a.server.Accept(w.ctx, nil), syscall.ECONNREFUSED, "has rejected")

		a = w.attempt(nil)
		check(w, a.server.Close())
		w.wantRejected(<-a.connected, rdmacm.RejectConsumer)
	})
}

func TestDisconnectAndTimewait(t *testing.T) {
	for _, first := range []string{"client", "server"} {
		t.Run(first, func(t *testing.T) {
			everywhere(t, func(w *world) {
				a, b := w.connect()
				if first == "server" {
					a, b = b, a
				}
				a.transfer(b)
				b.transfer(a)
				a.postRecv()
				b.postRecv()
				disconnected := background(func() error { return a.Disconnect(w.ctx) })
				a.wantFlushed()
				w.wantError(b.awaitEnd(), rdmacm.ErrDisconnected)
				want(w, "the state of an end that has not answered", b.attr().State, verbs.StateRTS)
				check(w, a.Err())

				check(w, b.Disconnect(w.ctx))
				b.wantFlushed()
				check(w, <-disconnected)
				for _, e := range []*end{a, b} {
					check(w, e.AwaitTimewait(w.ctx))
					check(w, e.Disconnect(w.ctx))
					check(w, e.Close())
					w.wantError(e.Err(), rdmacm.ErrDisconnected)
				}
			})
		})
	}
}

func TestNumbersAreNotReusedInTimewait(t *testing.T) {
	everywhere(t, func(w *world) {
		client, server := w.connect()
		client.disconnect(server)
		check(w, client.Close())
		check(w, server.Close())
		if next, peer := w.connect(); next.qp.Num() == client.qp.Num() || peer.qp.Num() == server.qp.Num() {
			w.Errorf("qp %v and qp %v follow qp %v and qp %v", next.qp.Num(), peer.qp.Num(), client.qp.Num(), server.qp.Num())
		}
	})
}

func TestBothDisconnectAtOnce(t *testing.T) {
	everywhere(t, func(w *world) {
		client, server := w.connect()
		other := background(func() error { return server.Disconnect(w.ctx) })
		check(w, client.Disconnect(w.ctx))
		check(w, <-other)
		check(w, client.AwaitTimewait(w.ctx))
		check(w, server.AwaitTimewait(w.ctx))
	})
}

func TestCloseDisconnectsAndAnswers(t *testing.T) {
	everywhere(t, func(w *world) {
		client, server := w.connect()
		check(w, client.Close())
		w.wantError(server.awaitEnd(), rdmacm.ErrDisconnected)
		w.wantError(client.Err(), net.ErrClosed)

		client, server = w.connect()
		disconnected := background(func() error { return client.Disconnect(w.ctx) })
		w.wantError(server.awaitEnd(), rdmacm.ErrDisconnected)
		check(w, server.Close())
		check(w, <-disconnected)
	})
}

func TestCancelledConnectIsWithdrawn(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		for range 10 { // the server may have heard by the time it answers, or not
			ctx, cancel := context.WithCancel(w.ctx)
			a := w.ask(ctx, l, l.Addr().String(), nil)
			a.client.postRecv()
			cancel()
			w.wantError(<-a.connected, context.Canceled, "waiting for the peer to accept or reject")
			w.wantRejected(a.server.Accept(w.ctx, nil), rdmacm.RejectTimeout)
			a.client.wantFlushed()
			w.wantError(a.client.Connect(w.ctx, nil), context.Canceled)
			w.wantError(a.client.Disconnect(w.ctx), context.Canceled)
		}
	})
}

func TestContextsThatHaveEnded(t *testing.T) {
	everywhere(t, func(w *world) {
		ended, cancel := context.WithCancel(w.ctx)
		cancel()
		l := w.listen()
		_, err := l.GetRequest(ended)
		w.wantError(err, context.Canceled)
		_, err = rdmacm.Listen(ended, w.at(0), &w.server)
		w.wantError(err, context.Canceled)
		_, err = rdmacm.Resolve(ended, w.at(7471), &w.client)
		w.wantError(err, context.Canceled)

		a := w.ask(w.ctx, l, l.Addr().String(), nil)
		w.wantError(a.server.Accept(ended, nil), context.Canceled)
		client, server := w.accept(a, nil)
		w.wantError(client.AwaitTimewait(ended), context.Canceled)
		w.wantError(client.Disconnect(ended), context.Canceled, "waiting for the peer to disconnect too")
		w.wantError(server.awaitEnd(), rdmacm.ErrDisconnected)
	})
}

func TestCloseWakesWaiters(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		next := func() error { _, err := l.GetRequest(w.ctx); return err }
		client, server := w.connectTo(l, l.Addr().String())
		a := w.ask(w.ctx, l, l.Addr().String(), nil)
		waiters := []<-chan error{
			a.connected, background(next), background(next),
			background(func() error { return client.Disconnect(w.ctx) }), background(func() error { return client.AwaitTimewait(w.ctx) }),
		}
		w.wantError(server.awaitEnd(), rdmacm.ErrDisconnected)
		for _, closer := range []func() error{l.Close, client.Close, a.client.Close} {
			other := background(closer)
			check(w, closer())
			check(w, <-other)
		}
		_, err := client.CreateQP(client.pd, verbs.QPInitAttr{})
		for _, err := range []error{err, next(), client.Connect(w.ctx, nil), client.Accept(w.ctx, nil), client.Reject(nil), client.Disconnect(w.ctx)} {
			w.wantError(err, net.ErrClosed)
		}
		for _, waiter := range waiters {
			w.wantError(<-waiter, net.ErrClosed)
		}
	})
}

func TestClosedListenerLeavesItsConnections(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		client, server := w.connectTo(l, l.Addr().String())
		taken, late := w.ask(w.ctx, l, l.Addr().String(), nil), w.resolve(l.Addr().String())
		refused := background(func() error { return late.Connect(w.ctx, nil) })
		check(w, l.Close())
		w.wantError(<-refused, syscall.ECONNREFUSED)
		client.transfer(server)
		w.accept(taken, nil)
		w.connectTo(w.listenAt(l.Addr().String()), l.Addr().String())
	})
}

func TestMisuse(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.listen()
		bare, err := rdmacm.Resolve(w.ctx, l.Addr().String(), &w.client)
		w.closeLater(bare, err)
		e := w.resolve(l.Addr().String())
		createQP := func(id *rdmacm.ID, pd *verbs.PD, kind verbs.QPType) error {
			_, err := id.CreateQP(pd, verbs.QPInitAttr{Type: kind, SendCQ: e.cq, RecvCQ: e.cq})
			return err
		}
		connected, _ := w.connect()
		_, badSpace := rdmacm.Listen(w.ctx, ":0", &rdmacm.Config{Socket: w.server.Socket, PortSpace: 9})
		for words, err := range map[string]error{
			"no queue pair":                   bare.Connect(w.ctx, nil),
			"needs RC":                        createQP(bare, e.pd, verbs.UC),
			"protection domain":               createQP(bare, nil, 0),
			"has one already":                 createQP(e.ID, e.pd, 0),
			"must be a request":               e.Accept(w.ctx, nil),
			"has not been answered":           e.Reject(nil),
			"must be connecting or connected": e.Disconnect(w.ctx),
			"InitiatorDepth 1000":             e.Connect(w.ctx, &rdmacm.ConnParam{InitiatorDepth: 1000}),
			"RetryCount is -1":                e.Connect(w.ctx, &rdmacm.ConnParam{RetryCount: -1}),
			"one attempt only":                connected.Connect(w.ctx, nil),
			"multicast group":                 w.resolve("239.1.2.3:7471").Connect(w.ctx, nil),
			"must be TCP or UDP":              badSpace,
		} {
			w.wantError(err, syscall.EINVAL, words)
		}
	})
}

func TestQueuePairThatIsSpoiltMidway(t *testing.T) {
	everywhere(t, func(w *world) {
		a := w.attempt(nil)
		check(w, a.server.qp.Modify(verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState))
		w.wantError(a.server.Accept(w.ctx, nil), syscall.EINVAL, "queue pair is in ERR")
		check(w, a.server.Reject(nil))
		w.wantRejected(<-a.connected, rdmacm.RejectConsumer)

		a = w.attempt(nil)
		check(w, a.client.qp.Close())
		w.wantRejected(a.server.Accept(w.ctx, nil), rdmacm.RejectConsumer)
		w.wantError(<-a.connected, syscall.EINVAL, "queue pair has been closed")
	})
}
