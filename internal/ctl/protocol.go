// Package ctl is the control protocol between a client and the daemon.
//
// It runs on a Unix sequenced-packet socket. Each message is a Header and a body,
// which is a fixed struct in little-endian order with no padding. Descriptors ride
// with their message. A request's reply repeats its ID; replies may overtake each
// other. A reply whose Code is not 0 has words in place of a body.
//
// The Header and the first word of Hello never change, so that any two versions
// can refuse each other clearly.
package ctl

import (
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/softhca/softhca/internal/errs"
)

// Version covers these messages, and the shared layouts of packages ring and memreg.
const Version = 2

// MaxMessage is the size of the largest message.
const MaxMessage = 16 << 10

// Op names a request.
type Op uint32

// The requests. Each has its body and its reply's body beside it.
const (
	OpHello          Op = iota + 1 // Hello; nothing
	OpQueryDevice                  // Index; Device
	OpInspect                      // nothing; Blob, and a memory file that holds a Report as JSON
	OpOpen                         // Open; Opened, and the memory file, the bell, and both ends of the waiters' pipe
	OpClose                        // nothing; nothing
	OpQueryPort                    // Index; Port
	OpQueryGID                     // TableIndex; ib.GID
	OpQueryPKey                    // TableIndex; ib.PKey
	OpAllocPD                      // nothing; Handle
	OpDeallocPD                    // Handle; nothing
	OpPassMemory                   // nothing, and /proc/self/mem or an agent's socket; nothing
	OpRegMR                        // RegMR; Keys
	OpDeregMR                      // Keys; nothing
	OpCreateChannel                // nothing; Handle, and both ends of its pipe
	OpDestroyChannel               // Handle; nothing
	OpMarkChannel                  // Handle; nothing, once its pipe has been given ring.ChannelMarker
	OpOpenPipeWriter               // Handle of a channel, or 0 for the waiters' pipe; nothing, and a writing end of that pipe
	OpCreateCQ                     // CreateCQ; ring.CQLayout
	OpDestroyCQ                    // Handle; nothing
	OpOverrunCQ                    // Handle; nothing
	OpCreateQP                     // CreateQP; QP
	OpModifyQP                     // ModifyQP; QueueIDs
	OpQueryQP                      // Handle; QPAttr
	OpExplainQP                    // Handle; Explanation
	OpDestroyQP                    // Handle; nothing
	OpRoute                        // Handle; Route, and the peer's memory file, waiters' pipe and any channel's pipe
	OpSetPort                      // SetPort; nothing
	OpExplainCall                  // Text, which says why a call failed inside the client; no reply
	OpNextEvent                    // nothing; Event
	OpResizeCQ                     // ResizeCQ; ring.CQLayout
	OpLastDrop                     // Handle; Text
	OpCreateAH                     // CreateAH; Handle
	OpDestroyAH                    // Handle; nothing
	OpReplyPath                    // ReplyPath; AV
	OpAttachMcast                  // Membership; nothing
	OpDetachMcast                  // Membership; nothing
	OpCreateSRQ                    // CreateSRQ; SRQ
	OpLimitSRQ                     // SRQLimit; nothing
	OpQuerySRQ                     // Handle; SRQLimit
	OpDestroySRQ                   // Handle; nothing
	OpAllocMW                      // AllocMW; ib.RKey
	OpDeallocMW                    // ib.RKey; nothing
	OpCount                        // nothing; Blob, and a memory file that holds Counts as JSON
	OpSetMishaps                   // SetMishaps; nothing
	OpStartCapture                 // nothing; nothing, and the reading end of a pipe
	OpStopCapture                  // nothing; nothing
	OpPing                         // Ping; Pong, once an answer has come or the time is up
	OpChooseHost                   // Text, the name of the host whose devices the connection sees in place of the first's; nothing
	OpFabric                       // nothing; Blob, and a memory file that holds a fabric.Status as JSON
	OpTrace                        // Trace; Blob, and a memory file that holds a fabric.Route as JSON
	OpAddFault                     // Text, a rule; Handle, once it holds
	OpRemoveFault                  // Handle; nothing
	OpListFaults                   // nothing; Blob, and a memory file that holds Faults as JSON
	OpPosted                       // Posted; Noted
	OpReleaseSends                 // nothing; nothing
	OpWatchMemory                  // WatchMemory, and a userfaultfd; Watching
	OpMovePages                    // MovePages; nothing
	OpTakeFindings                 // nothing; Blob, and a memory file that holds Findings as JSON
	OpListListeners                // nothing; Blob, and a memory file that holds a list of ListenerReport as JSON
	OpCMOpen                       // nothing; nothing, and a socket that gets a word whenever queue 0 stops being empty
	OpCMNextEvent                  // Handle of a queue; CMEvent
	OpCMCreate                     // CMCreate; Handle
	OpCMBind                       // CMAddress; CMRoute
	OpCMResolve                    // CMAddress; CMRoute
	OpCMListen                     // Handle; nothing
	OpCMConnect                    // CMOffer; nothing
	OpCMAccept                     // CMOffer; nothing
	OpCMReject                     // CMOffer; nothing
	OpCMDisconnect                 // Handle; nothing
	OpCMGroup                      // CMAddress; CMDestination
	OpCMAddQueue                   // nothing; Handle, and a socket as for OpCMOpen
	OpCMRemoveQueue                // Handle; nothing
	OpCMMigrate                    // CMMigrate; CMLevel of the queue that it leaves
	OpCMPost                       // CMPost; nothing
	OpCMRetract                    // CMPost; CMLevel
	OpCMSetOption                  // CMOption; nothing
	OpCMEstablish                  // Handle; nothing
	OpCMQPAttr                     // CMQPQuery; ModifyQP
	OpCMDestroy                    // Handle; CMLevel
)

// Header begins every message.
type Header struct {
	ID   uint32 // 0 in a request that wants no reply, and in the refusal of a whole connection
	Code uint32 // a request's Op; a reply's errno
}

// HeaderSize is the length of an encoded Header.
const HeaderSize = 8

// Text is a body's last part, which runs to the end of the message.
type Text string

// Encode returns a message made of the header and parts. A nil part is left out.
func Encode(h Header, parts ...any) []byte {
	var b []byte
	for _, part := range append([]any{h}, parts...) {
		switch part := part.(type) {
		case nil:
		case Text:
			b = append(b, part[:min(len(part), MaxMessage-len(b))]...)
		default:
			var err error
			if b, err = binary.Append(b, binary.LittleEndian, part); err != nil {
				panic(fmt.Sprintf("ctl: %T is not a fixed struct", part))
			}
		}
	}
	return b
}

// Decode fills part, which is a pointer, from the start of b, and returns the rest.
func Decode(b []byte, part any) (rest []byte, err error) {
	if text, ok := part.(*Text); ok {
		*text = Text(b)
		return nil, nil
	}
	n, err := binary.Decode(b, binary.LittleEndian, part)
	if err != nil {
		return nil, errs.New(syscall.EPROTO, "a control message of %d B is too short for a %T", len(b), part)
	}
	return b[n:], nil
}
