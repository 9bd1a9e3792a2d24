package hca

import (
	"errors"
	"syscall"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
)

// A handler answers its call, at once or later, or else returns an error.
type handler[Receiver any] func(Receiver, *call, []byte) error

func decoding[Receiver, Request any](handle func(Receiver, *call, Request) error) handler[Receiver] {
	return func(receiver Receiver, c *call, body []byte) error {
		var request Request
		if _, err := ctl.Decode(body, &request); err != nil {
			return err
		}
		return handle(receiver, c, request)
	}
}

// destroying makes an unknown object ENOENT, as Linux does in the verbs that destroy. In all others it is EINVAL.
func destroying(destroy handler[*client]) handler[*client] {
	return func(cl *client, c *call, body []byte) error {
		err := destroy(cl, c, body)
		if errors.Is(err, errUnknownObject) {
			return errs.New(syscall.ENOENT, "%v", err)
		}
		return err
	}
}

type nothing struct{}

var sessionHandlers = map[ctl.Op]handler[*session]{
	ctl.OpHello:         decoding((*session).hello),
	ctl.OpChooseHost:    decoding((*session).chooseHost),
	ctl.OpFabric:        decoding((*session).describeFabric),
	ctl.OpTrace:         decoding((*session).trace),
	ctl.OpAddFault:      decoding((*session).addFault),
	ctl.OpRemoveFault:   decoding((*session).removeFault),
	ctl.OpListFaults:    decoding((*session).listFaults),
	ctl.OpQueryDevice:   decoding((*session).queryDevice),
	ctl.OpInspect:       decoding((*session).inspect),
	ctl.OpSetPort:       decoding((*session).setPort),
	ctl.OpCount:         decoding((*session).count),
	ctl.OpSetMishaps:    decoding((*session).setMishaps),
	ctl.OpStartCapture:  decoding((*session).startCapture),
	ctl.OpStopCapture:   decoding((*session).stopCapture),
	ctl.OpPing:          decoding((*session).ping),
	ctl.OpListListeners: decoding((*session).listListeners),
	ctl.OpCMOpen:        decoding((*session).openCM),
	ctl.OpTakeFindings:  decoding((*session).takeFindings),
	ctl.OpOpen:          decoding((*session).open),
}

var clientHandlers = map[ctl.Op]handler[*client]{
	ctl.OpClose:          decoding((*client).close),
	ctl.OpQueryPort:      decoding((*client).queryPort),
	ctl.OpQueryGID:       decoding((*client).queryGID),
	ctl.OpQueryPKey:      decoding((*client).queryPKey),
	ctl.OpAllocPD:        decoding((*client).allocPD),
	ctl.OpDeallocPD:      destroying(decoding((*client).deallocPD)),
	ctl.OpPassMemory:     decoding((*client).passMemory),
	ctl.OpWatchMemory:    decoding((*client).watchMemory),
	ctl.OpMovePages:      decoding((*client).movePages),
	ctl.OpRegMR:          decoding((*client).regMR),
	ctl.OpDeregMR:        destroying(decoding((*client).deregMR)),
	ctl.OpCreateChannel:  decoding((*client).createChannel),
	ctl.OpDestroyChannel: destroying(decoding((*client).destroyChannel)),
	ctl.OpMarkChannel:    decoding((*client).markChannel),
	ctl.OpOpenPipeWriter: decoding((*client).openPipeWriter),
	ctl.OpCreateCQ:       decoding((*client).createCQ),
	ctl.OpDestroyCQ:      destroying(decoding((*client).destroyCQ)),
	ctl.OpOverrunCQ:      decoding((*client).overrunCQ),
	ctl.OpCreateQP:       decoding((*client).createQP),
	ctl.OpModifyQP:       decoding((*client).modifyQP),
	ctl.OpQueryQP:        decoding((*client).queryQP),
	ctl.OpExplainQP:      decoding((*client).explainQP),
	ctl.OpDestroyQP:      destroying(decoding((*client).destroyQP)),
	ctl.OpRoute:          decoding((*client).route),
	ctl.OpNextEvent:      decoding((*client).nextEvent),
	ctl.OpResizeCQ:       decoding((*client).resizeCQ),
	ctl.OpLastDrop:       decoding((*client).lastDrop),
	ctl.OpCreateAH:       decoding((*client).createAH),
	ctl.OpDestroyAH:      destroying(decoding((*client).destroyAH)),
	ctl.OpReplyPath:      decoding((*client).replyPath),
	ctl.OpAttachMcast:    decoding((*client).attachMcast),
	ctl.OpDetachMcast:    decoding((*client).detachMcast),
	ctl.OpCreateSRQ:      decoding((*client).createSRQ),
	ctl.OpLimitSRQ:       decoding((*client).limitSRQ),
	ctl.OpQuerySRQ:       decoding((*client).querySRQ),
	ctl.OpDestroySRQ:     destroying(decoding((*client).destroySRQ)),
	ctl.OpPosted:         decoding((*client).notePosts),
	ctl.OpReleaseSends:   decoding((*client).releaseSends),
	ctl.OpAllocMW:        decoding((*client).allocMW),
	ctl.OpDeallocMW:      destroying(decoding((*client).deallocMW)),
}

var cmHandlers = map[ctl.Op]handler[*cmChannel]{
	ctl.OpCMNextEvent:   decoding((*cmChannel).nextEvent),
	ctl.OpCMCreate:      decoding((*cmChannel).create),
	ctl.OpCMBind:        decoding((*cmChannel).bind),
	ctl.OpCMResolve:     decoding((*cmChannel).resolve),
	ctl.OpCMListen:      decoding((*cmChannel).listen),
	ctl.OpCMConnect:     decoding((*cmChannel).connect),
	ctl.OpCMAccept:      decoding((*cmChannel).accept),
	ctl.OpCMReject:      decoding((*cmChannel).reject),
	ctl.OpCMDisconnect:  decoding((*cmChannel).disconnect),
	ctl.OpCMGroup:       decoding((*cmChannel).group),
	ctl.OpCMAddQueue:    decoding((*cmChannel).addQueue),
	ctl.OpCMRemoveQueue: decoding((*cmChannel).removeQueue),
	ctl.OpCMMigrate:     decoding((*cmChannel).migrate),
	ctl.OpCMPost:        decoding((*cmChannel).post),
	ctl.OpCMRetract:     decoding((*cmChannel).retract),
	ctl.OpCMSetOption:   decoding((*cmChannel).setOption),
	ctl.OpCMEstablish:   decoding((*cmChannel).establish),
	ctl.OpCMQPAttr:      decoding((*cmChannel).qpAttr),
	ctl.OpCMDestroy:     decoding((*cmChannel).destroy),
}

func (s *session) dispatch(c *call, op ctl.Op, body []byte) error {
	if !s.greeted && op != ctl.OpHello {
		return errs.New(syscall.EPROTO, "the first request must be a hello")
	}
	if err := s.injectedFailure(op, body); err != nil {
		return err
	}
	if handle, found := sessionHandlers[op]; found {
		return handle(s, c, body)
	}
	if handle, found := cmHandlers[op]; found {
		if s.events == nil {
			return errs.New(syscall.EBADF, "rdma_cm is not open on this connection")
		}
		return handle(s.events, c, body)
	}
	handle, found := clientHandlers[op]
	switch {
	case !found:
		return errs.New(syscall.EOPNOTSUPP, "there is no request %d", op)
	case s.client == nil || s.client.closing:
		return errs.New(syscall.EBADF, "no device is open on this connection")
	}
	return handle(s.client, c, body)
}

var errUnknownObject = errs.Invalid("there is no such object")

// lookup finds one of a client's objects.
func lookup[Key comparable, Object any](objects map[Key]*Object, kind string, key Key) (*Object, error) {
	if object := objects[key]; object != nil {
		return object, nil
	}
	return nil, errs.New(errUnknownObject, "there is no %s %v on this opening of the device; it may have been closed", kind, key)
}

// checkCount refuses one more object than a client may have.
func checkCount(kind string, have, limit int) error {
	if have >= limit {
		return errs.New(syscall.ENOMEM, "the limit of %d %s is reached; close some", limit, kind)
	}
	return nil
}

func checkRange(name string, value, low, high int64) error {
	switch {
	case low <= value && value <= high:
		return nil
	case low == high:
		return errs.Invalid("%s is %d; it must be %d", name, value, low)
	}
	return errs.Invalid("%s is %d; it must be %d to %d", name, value, low, high)
}
