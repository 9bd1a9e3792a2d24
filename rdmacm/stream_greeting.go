package rdmacm

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/verbs"
)

// A greeting is the private data of both ends: the magic, the version in a byte, and its sender's ring.
// A rejection's is the prefix, and a reason in words.
const (
	streamMagic   = "softhca stream"
	streamVersion = 1

	refusalPrefix = streamMagic + ": "
	refusalRoom   = 148
)

// greet returns what to connect or accept with. It allows the peer no reads, and no second try at a send without credit.
func greet(ring verbs.RemoteRegion) *ConnParam {
	greeting, _ := ring.AppendBinary(append([]byte(streamMagic), streamVersion)) // it cannot fail
	return &ConnParam{PrivateData: greeting, RetryCount: DefaultConnParam().RetryCount}
}

// parseGreeting returns the peer's ring. Its errors make sense at either end.
func parseGreeting(private []byte) (ring verbs.RemoteRegion, err error) {
	rest, found := bytes.CutPrefix(private, []byte(streamMagic))
	switch {
	case !found || len(rest) == 0:
		err = errs.New(syscall.EPROTO, "only one end is a stream; use rdmacm.Dial with rdmacm.ListenStream, and Connect with Listen")
	case rest[0] != streamVersion:
		err = errs.New(syscall.EPROTO, "the ends have versions %d and %d of the stream protocol; build both with one release of softhca", streamVersion, rest[0])
	case ring.UnmarshalBinary(rest[1:]) != nil || ring.Length != ringSize:
		err = errs.New(syscall.EPROTO, "the stream's greeting names no buffer of %d B", ringSize)
	}
	return ring, err
}

func refusal(why error) []byte {
	words := refusalPrefix + why.Error()
	return []byte(words[:min(len(words), refusalRoom)])
}

// withRefusal adds to err the reason that a listener has given, if it has.
func withRefusal(err error) error {
	if rejection, ok := errors.AsType[*RejectError](err); ok {
		if words, found := bytes.CutPrefix(rejection.PrivateData, []byte(refusalPrefix)); found {
			return fmt.Errorf("%w; it says %q", err, bytes.TrimRight(words, "\x00"))
		}
	}
	return err
}
