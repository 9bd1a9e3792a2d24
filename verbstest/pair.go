package verbstest

import (
	"cmp"
	"context"
	"time"

	"github.com/softhca/softhca/internal/cluster"
	"github.com/softhca/softhca/verbs"
)

const (
	defaultSize = 64 << 10
	defaultCQE  = 1024
)

// patience is how long Wait takes to call a completion missing.
var patience = 30 * time.Second

// PairConfig holds the options of Pair. Nil and zero fields mean the defaults.
type PairConfig struct {
	_ [0]func()
	// Type is RC by default.
	Type verbs.QPType
	// Device names the device. The default is the first.
	Device string
	// Size is that of each end's region. The default is 64 KiB.
	Size int
	// Heap registers Go memory with RegMR, in place of using AllocMR.
	Heap bool
	// CQE is the depth of each end's completion queue. The default is 1024.
	CQE     int
	Cap     verbs.QPCap
	Connect *verbs.ConnectConfig
}

// End is a queue pair with all that it needs, on a Device of its own.
type End struct {
	_      [0]func()
	Device *verbs.Device
	PD     *verbs.PD
	CQ     *verbs.CQ // for both sends and receives
	QP     *verbs.QP
	MR     *verbs.MR    // grants every right
	Peer   verbs.UDDest // the other end of a UD Pair

	fabric *Fabric
}

// QKey is that of the UD queue pairs that Pair makes.
const QKey verbs.QKey = 0x11111111

// Pair returns two ends that are ready to send to each other. Where there are several hosts they
// are on the first two, or both on the one that On has chosen.
func (f *Fabric) Pair(cfg *PairConfig) (a, b *End) {
	f.t.Helper()
	if hosts := f.cluster.Fabric.Hosts; f.on == "" && len(hosts) > 1 {
		return f.PairWith(f.On(hosts[1].Name), cfg)
	}
	return f.PairWith(f, cfg)
}

// PairWith is Pair with end b on another host, from On, or on another fabric. Two fabrics must both come from NewRoCE.
func (f *Fabric) PairWith(other *Fabric, cfg *PairConfig) (a, b *End) {
	f.t.Helper()
	if other.daemon != f.daemon && (!f.roce || !other.roce) {
		f.t.Fatal("verbstest: two fabrics reach each other only if both come from NewRoCE")
	}
	a, b = f.End(cfg), other.End(cfg)
	if a.QP.Type() == verbs.UD {
		a.aim(b)
		b.aim(a)
		return a, b
	}
	var connect *verbs.ConnectConfig
	if cfg != nil {
		connect = cfg.Connect
	}
	f.check(a.QP.Connect(b.QP.Endpoint(), connect))
	f.check(b.QP.Connect(a.QP.Endpoint(), connect))
	return a, b
}

func (e *End) aim(peer *End) {
	f := e.fabric
	f.t.Helper()
	f.check(e.QP.Activate(QKey))
	ah, err := e.PD.CreateAH(peer.QP.Endpoint().AHAttr(1))
	f.keep(ah, err)
	e.Peer = verbs.UDDest{AH: ah, QPN: peer.QP.Num(), QKey: QKey}
}

// End returns one end whose queue pair is still in RESET, for the test to connect.
func (f *Fabric) End(cfg *PairConfig) *End {
	f.t.Helper()
	if cfg == nil {
		cfg = &PairConfig{}
	}
	const access = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic | verbs.AccessMWBind
	e := &End{Device: f.Open(cfg.Device), fabric: f}
	var err error
	e.PD, err = e.Device.AllocPD()
	f.keep(e.PD, err)
	e.CQ, err = e.Device.CreateCQ(verbs.CQInitAttr{CQE: cmp.Or(cfg.CQE, defaultCQE)})
	f.keep(e.CQ, err)
	if size := cmp.Or(cfg.Size, defaultSize); cfg.Heap {
		e.MR, err = e.PD.RegMR(make([]byte, size), verbs.MRAttr{Access: access})
	} else {
		e.MR, err = e.PD.AllocMR(size, access)
	}
	f.keep(e.MR, err)
	e.QP, err = e.PD.CreateQP(verbs.QPInitAttr{Type: cmp.Or(cfg.Type, verbs.RC), SendCQ: e.CQ, RecvCQ: e.CQ, Cap: cfg.Cap})
	f.keep(e.QP, err)
	return e
}

// Wait returns the end's next completion, whatever its status. It fails the test if
// none comes within 30 seconds, or that for each 1,000 of a slowdown.
func (e *End) Wait() verbs.WC {
	t := e.fabric.t
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Stretch(patience, e.fabric.cluster.Slowdown))
	defer cancel()
	var wc [1]verbs.WC
	if _, err := e.CQ.Wait(ctx, wc[:]); err != nil {
		var hint string
		if ctx.Err() != nil {
			hint = "; a send request that succeeds gives one only if it has SendSignaled"
		}
		t.Fatalf("verbstest: no completion for qp %v: %v%s", e.QP.Num(), err, hint)
	}
	return wc[0]
}
