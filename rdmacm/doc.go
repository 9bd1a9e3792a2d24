// Package rdmacm connects queue pairs by IP address and port, as librdmacm does.
//
// A client calls [Resolve], makes a queue pair on the device that this chooses, posts
// receives, and calls [ID.Connect]. A server calls [Listen] and [Listener.GetRequest],
// does the same, and calls [ID.Accept]. Calls that block take the place of the C
// library's event channel.
//
// It works on one machine with no network, and between daemons, Soft-RoCE and adapters
// over RoCEv2. Its ports are its own, apart from those of TCP and UDP. The daemon runs
// the protocol, so a peer hears of a process that dies.
//
// For a plain stream of bytes, [Dial] and [ListenStream] give a [net.Conn].
//
// Errors match an errno with [errors.Is], and say in words what was wrong. All
// methods are safe for concurrent use, and closing the nil that a failed call returns is harmless.
package rdmacm
