package verbs_test

import (
	"io"
	"testing"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/rdmacm"
	"github.com/softhca/softhca/verbs"
)

func TestClosingANilHandleIsHarmless(t *testing.T) {
	for _, handle := range []io.Closer{
		(*verbs.Device)(nil), (*verbs.PD)(nil), (*verbs.MR)(nil), (*verbs.MW)(nil), (*verbs.CQ)(nil),
		(*verbs.CompChannel)(nil), (*verbs.QP)(nil), (*verbs.SRQ)(nil), (*verbs.AH)(nil),
		(*rdmacm.ID)(nil), (*rdmacm.Listener)(nil), (*rdmacm.Conn)(nil), (*rdmacm.StreamListener)(nil), (*hca.Daemon)(nil),
	} {
		if err := handle.Close(); err != nil {
			t.Errorf("%T: %v", handle, err)
		}
	}
}
