package fault

import (
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/wire"
	"github.com/softhca/softhca/internal/words"
)

// Opcodes is a set of kinds of packet.
type Opcodes uint16

// CM stands for the connection manager's messages.
const CM Opcodes = 1 << 15

// OpcodesOf returns the set that has only one kind.
func OpcodesOf(kind wire.Kind) Opcodes { return 1 << kind }

var opcodes = map[string]Opcodes{
	"send": OpcodesOf(wire.Send), "write": OpcodesOf(wire.Write), "read": OpcodesOf(wire.ReadRequest),
	"atomic": OpcodesOf(wire.CompareSwap) | OpcodesOf(wire.FetchAdd), "ack": OpcodesOf(wire.Ack),
	"read_response": OpcodesOf(wire.ReadResponse), "atomic_response": OpcodesOf(wire.AtomicAck), "cm": CM,
}

func findOpcodes(s words.Setting) (Opcodes, error) {
	name, err := find("opcode", s.Value, opcodes)
	return opcodes[name], err
}

var errnos = map[string]syscall.Errno{
	"EACCES": syscall.EACCES, "EADDRINUSE": syscall.EADDRINUSE, "EADDRNOTAVAIL": syscall.EADDRNOTAVAIL, "EAGAIN": syscall.EAGAIN,
	"EBUSY": syscall.EBUSY, "ECONNREFUSED": syscall.ECONNREFUSED, "ECONNRESET": syscall.ECONNRESET, "EFAULT": syscall.EFAULT,
	"EHOSTUNREACH": syscall.EHOSTUNREACH, "EINTR": syscall.EINTR, "EINVAL": syscall.EINVAL, "EIO": syscall.EIO, "EMFILE": syscall.EMFILE,
	"ENETUNREACH": syscall.ENETUNREACH, "ENOBUFS": syscall.ENOBUFS, "ENODEV": syscall.ENODEV, "ENOENT": syscall.ENOENT,
	"ENOMEM": syscall.ENOMEM, "ENOSPC": syscall.ENOSPC, "ENOSYS": syscall.ENOSYS, "EOPNOTSUPP": syscall.EOPNOTSUPP,
	"EPERM": syscall.EPERM, "ETIMEDOUT": syscall.ETIMEDOUT,
}

func findErrno(word string) (syscall.Errno, error) {
	name, err := find("errno", word, errnos)
	return errnos[name], err
}

// Rereg is the verb whose request is that of reg_mr, with keys to replace.
const Rereg = "rereg_mr"

// verbs are those that can be failed, with the request that each call of one makes.
var verbs = map[string]ctl.Op{
	"open_device": ctl.OpOpen, "alloc_pd": ctl.OpAllocPD, "dealloc_pd": ctl.OpDeallocPD,
	"reg_mr": ctl.OpRegMR, Rereg: ctl.OpRegMR, "dereg_mr": ctl.OpDeregMR, "alloc_mw": ctl.OpAllocMW, "dealloc_mw": ctl.OpDeallocMW,
	"create_comp_channel": ctl.OpCreateChannel, "destroy_comp_channel": ctl.OpDestroyChannel,
	"create_cq": ctl.OpCreateCQ, "resize_cq": ctl.OpResizeCQ, "destroy_cq": ctl.OpDestroyCQ,
	"create_qp": ctl.OpCreateQP, "modify_qp": ctl.OpModifyQP, "query_qp": ctl.OpQueryQP, "destroy_qp": ctl.OpDestroyQP,
	"create_srq": ctl.OpCreateSRQ, "modify_srq": ctl.OpLimitSRQ, "query_srq": ctl.OpQuerySRQ, "destroy_srq": ctl.OpDestroySRQ,
	"create_ah": ctl.OpCreateAH, "destroy_ah": ctl.OpDestroyAH, "attach_mcast": ctl.OpAttachMcast, "detach_mcast": ctl.OpDetachMcast,
	"create_id": ctl.OpCMCreate, "bind_addr": ctl.OpCMBind, "resolve_addr": ctl.OpCMResolve, "listen": ctl.OpCMListen,
	"connect": ctl.OpCMConnect, "accept": ctl.OpCMAccept, "reject": ctl.OpCMReject, "disconnect": ctl.OpCMDisconnect,
	"join_multicast": ctl.OpCMGroup,
}

// Op returns the request by which the daemon hears of a Fail rule's verb.
func (r *Rule) Op() ctl.Op { return verbs[r.Verb] }

func findVerb(word string) (string, error) {
	switch word = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(word), "ibv_"), "rdma_"); word {
	case "post_send", "post_recv", "post_srq_recv", "poll_cq", "req_notify_cq", "bind_mw":
		return "", errs.Invalid("%s makes no call to the daemon, so it cannot be failed; to fail the work, use error:qp=QPN or error:cq-of=QPN", word)
	case "query_device", "query_port", "query_gid", "query_pkey":
		return "", errs.Invalid("%s cannot be failed, since the libraries ask the daemon for that by themselves; error:device=NAME fails a whole device", word)
	}
	return find("verb", word, verbs)
}

func find[Value any](what, word string, table map[string]Value) (name string, err error) {
	names := slices.Sorted(maps.Keys(table))
	i, err := words.Find(what, word, names)
	if err != nil {
		return "", err
	}
	return names[i], nil
}
