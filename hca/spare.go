package hca

import (
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
	"github.com/softhca/softhca/internal/sys"
)

// spareDescriptor is held back, so that a daemon which has run out can still accept a connection, and say why it refuses it.
type spareDescriptor struct{ sys.FD }

// renew leaves it NoFD if there is none to be had.
func (s *spareDescriptor) renew() {
	if s.FD == sys.NoFD {
		s.FD, _ = sys.NewBell() // any kind will do
	}
}

// refuse answers a waiting connection with why, and reports whether it could.
func (s *spareDescriptor) refuse(listener sys.FD, why error) bool {
	s.Close()
	s.FD = sys.NoFD
	defer s.renew()
	conn, err := listener.Accept()
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.Send(ctl.Encode(ctl.Header{Code: uint32(errs.Errno(why))}, ctl.Text(why.Error())), nil) // it may have gone
	return true
}
