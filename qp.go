package adverb

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// max24 is the largest QP number, and the largest PSN.
const max24 = 1<<24 - 1

// QP is a queue pair (ibv_qp). It is safe for concurrent use, unless one of its
// CQs is SingleThreaded.
type QP struct {
	qp         provider.QP
	send, recv workQueue
	num        uint32
	// On a ConnectX, qp points to mlx5, unless it is a DC target. A post then has no pointer to follow.
	isMLX5 bool
	mlx5   mlx5.QP

	pd      *PD
	config  *QPConfig              // It lies apart, so that the QPs of a busy program share fewer sets of the cache.
	view    atomic.Pointer[qpView] // Only a holder of h.ctl replaces it.
	lastWQE lastWQE
	groups  map[verbs.GID]uint16 // groups has the LID of each multicast group of the QP. h.ctl guards it.
	h       handle
}

// A qpView is what the library knows of a QP without asking the kernel.
type qpView struct {
	state verbs.QPState // The NIC may since have moved the QP to ERR.
	from  verbs.GIDEntry
	port  uverbs.Port
	qkey  uint32
	psn   uint32 // Connect makes this the first PSN to send.

	// The kernel confirmed from and port at this time, and at this epoch of the device's addresses.
	located time.Time
	epoch   uint64

	connected bool
	peer      verbs.AHAttr
	peerQPN   uint32
	mtu       verbs.MTU
}

// A workQueue is a QP's send queue or its receive queue.
type workQueue struct {
	guard
	qp   *QP
	cq   *CQ
	side provider.Side
}

// NewQP makes a queue pair (ibv_create_qp, mlx5dv_create_qp). An RC or UC QP is left in INIT:
// post receives, then call Connect. Every other type is ready for use. The error wraps
// errors.ErrUnsupported if the device lacks the type, EADDRNOTAVAIL if no address
// matches Source, ENOMEM if the memlock limit is reached, and os.ErrPermission for a
// Raw QP without CAP_NET_RAW.
func (pd *PD) NewQP(config QPConfig) (*QP, error) {
	d := pd.h.dev
	op := fmt.Sprintf("create %v QP", config.Type)
	config.shareCQ()
	switch {
	case config.SendCQ == nil && config.isDC():
		return nil, d.wrap(op, invalid("an initiator needs SendCQ, and a target RecvCQ"))
	case config.SendCQ == nil || config.RecvCQ == nil:
		return nil, d.wrap(op, invalid("SendCQ and RecvCQ must both be set, if only to the same CQ"))
	}
	qp := d.spareQPs.Take(dma.SizeOf[QP](), func(int) *QP { return new(QP) })
	parents := qp.init(pd, config)
	qp.h.init("QP", qp, &qp.send.guard, &qp.recv.guard)
	err := d.create(op, &qp.h, parents, func() (string, error) {
		err := qp.build()
		return fmt.Sprintf("QP %#x", qp.num), err
	})
	if err != nil {
		return nil, err
	}
	return qp, nil
}

// init sets up the work queues, and returns the handles that the QP uses.
func (qp *QP) init(pd *PD, config QPConfig) (parents []*handle) {
	qp.pd = pd
	qp.config = &config
	qp.send.init(qp, config.SendCQ, provider.Send)
	qp.recv.init(qp, config.RecvCQ, provider.Recv)
	switch traits := config.traits(); {
	case traits.NoSends:
		qp.send.flags.Or(noSends)
	case traits.NoReceives:
		qp.recv.flags.Or(noReceives)
	}
	parents = []*handle{&pd.h, &config.SendCQ.h, &config.RecvCQ.h}
	if config.SRQ != nil {
		parents = append(parents, &config.SRQ.h)
		qp.recv.flags.Or(usesSRQ)
		qp.lastWQE.reached = make(chan struct{}, 1)
	}
	return parents
}

func (q *workQueue) init(qp *QP, cq *CQ, side provider.Side) {
	q.qp = qp
	q.cq = cq
	q.side = side
	q.single = cq.single
	q.flags.Store(isNotReady)
}

func (qp *QP) build() error {
	d := qp.h.dev
	c := qp.config
	c.fillDefaults(&d.info.Limits)
	if err := c.check(d); err != nil {
		return err
	}
	view := qpView{qkey: c.QKey, psn: newPSN()}
	var err error
	if c.Type == verbs.Raw {
		view.port, err = d.ethernetPort(c.Source)
		view.from.Port = view.port.Port
	} else { // Endpoint and Connect ask the kernel before they rely on these.
		view.from, view.port, err = d.resolve(c.Source, verbs.GID{}, trustAnyRow)
	}
	if err != nil {
		return err
	}
	qp.view.Store(&view)

	if c.DC.Streams != 0 {
		c.DC.Streams = provider.CeilPow2(c.DC.Streams)
	}
	if qp.qp, err = d.prov.NewQP(qp.spec()); err != nil {
		return err
	}
	qp.isMLX5 = qp.qp == provider.QP(&qp.mlx5)
	if err := checkDispatch(qp.qp); err != nil {
		return err
	}
	qp.num = qp.qp.Num()
	c.setCaps(qp.qp.Caps())
	if d.info.Transport == verbs.TransportIWARP {
		c.Access |= verbs.RemoteRead | verbs.RemoteWrite // iwcm_init_qp_init_attr grants both to every connection.
	}

	if c.Type == verbs.DCT {
		err = qp.openTarget()
	} else if err = qp.attach(); err == nil {
		err = qp.bringUp()
	}
	return qp.undoIf(err)
}

func (qp *QP) spec() provider.QPSpec {
	d := qp.h.dev
	c := qp.config
	spec := provider.QPSpec{
		Cookie: qp.h.id, Device: d.id, Type: c.Type, PD: qp.pd.pd, SendCQ: c.SendCQ.ring, RecvCQ: c.RecvCQ.ring,
		Link: qp.view.Load().port.Link, QPCaps: c.caps(),
		Home: &qp.mlx5, Windows: c.Windows, DCKey: c.DC.Key, Streams: c.DC.Streams,
	}
	if c.SRQ != nil {
		spec.SRQ = c.SRQ.srq
	}
	if c.Type == verbs.Raw {
		spec.Memory = d.regions.bytesOf
	}
	return spec
}

// undoIf destroys a new QP if err is not nil, and returns err.
func (qp *QP) undoIf(err error) error {
	if err != nil {
		if undo := qp.destroy(); !destroyed(undo) {
			return errors.Join(err, undo)
		}
	}
	return err
}

// attach tells the CQs of the QP.
func (qp *QP) attach() (err error) {
	qp.h.dev.qpNumbers.Lock()
	defer qp.h.dev.qpNumbers.Unlock()
	qp.eachCQ(func(cq *CQ, _ []*workQueue) { err = cmp.Or(err, cq.attachLocked(qp)) })
	return err
}

// openTarget is attach and bringUp for a DC target, which gets its number only as it begins
// to receive. Polls wait meanwhile, since they would skip a completion of an unknown QP.
func (qp *QP) openTarget() error {
	qp.h.dev.qpNumbers.Lock()
	defer qp.h.dev.qpNumbers.Unlock()
	cq := qp.recv.cq
	cq.lock()
	defer cq.unlock()
	if err := qp.bringUp(); err != nil {
		return err
	}
	qp.num = qp.qp.Num()
	return cq.attachLocked(qp)
}

func (cq *CQ) attachLocked(qp *QP) error {
	if err := errorOf(cq.flags.Load()); err != nil {
		return err
	}
	cq.ring.Attach(qp.qp)
	cq.qps[qp.key()] = qp
	return nil
}

// key is the QP's number, set apart if it is a WQ's, which a QP may have too.
func (qp *QP) key() uint64 {
	if _, isWQ := qp.h.owner.(*WQ); isWQ {
		return 1<<32 | uint64(qp.num)
	}
	return uint64(qp.num)
}

// PD returns the domain that the QP was made in (pd of ibv_qp).
func (qp *QP) PD() *PD { return qp.pd }

// Num returns the QP's number (qp_num of ibv_qp).
func (qp *QP) Num() uint32 { return qp.num }

// Config returns the QP's configuration, with the sizes that were granted. They
// may exceed those asked for.
func (qp *QP) Config() QPConfig { return *qp.config }

// String gives the QP's type, number, device and address, and its peer and MTU
// once it is connected.
func (qp *QP) String() string {
	v := qp.view.Load()
	s := fmt.Sprintf("%v QP %#x on %s (%s)", qp.config.Type, qp.num, qp.h.dev.info.Name, describeSource(v.from.Source()))
	if v.connected {
		s += fmt.Sprintf(" to QP %#x at %s, MTU %d", v.peerQPN, describePeer(v.peer.GID, v.peer.LID), v.mtu)
	}
	return s
}

// Close destroys the QP (ibv_destroy_qp). Its completions stay in their CQs. Behind
// them comes a flushed one for every request that was not yet retired, unsignalled
// sends included; such a request may or may not have run. When Close returns nil,
// the NIC is done with every buffer. It may be repeated.
//
// It detaches the QP from its multicast groups. While the QP has a Flow, the error wraps EBUSY.
// Invalidate or close the windows that it has bound first, since rxe cannot destroy it before.
func (qp *QP) Close() error { return qp.h.close() }

func (qp *QP) destroy() error {
	if err := qp.detachAll(); !destroyed(err) {
		return err
	}
	qp.send.quiesce(isClosed)
	qp.recv.quiesce(isClosed)
	done := qp.leaveSRQ()
	defer done()
	qp.h.dev.qpNumbers.Lock()
	defer qp.h.dev.qpNumbers.Unlock()
	err := qp.qp.Destroy()
	if !destroyed(err) {
		qp.send.clear(isClosed)
		qp.recv.clear(isClosed)
		return err
	}
	qp.eachCQ(func(cq *CQ, queues []*workQueue) {
		cq.flushLocked(queues...)
		cq.ring.Detach(qp.qp)
		delete(cq.qps, qp.key())
	})
	qp.h.dev.spareQPs.Reset()
	return err
}
