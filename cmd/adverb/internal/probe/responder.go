package probe

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/verbs"
)

// Responder answers probes. It knows nothing of its peers: all its state is one
// exchange for each receive, which is posted again once the answer has left.
type Responder struct {
	link      *link
	exchanges []exchange
	serial    uint16

	answered, ignored atomic.Uint64
}

// exchange is an answer on its way out.
type exchange struct {
	ah       *adverb.AH
	to       verbs.Dest
	posted   message
	postedAt time.Time
	t3       stamp
	before   mark // precedes t3
}

// NewResponder makes a responder on dev. Probes queue until Serve is called.
func NewResponder(dev *adverb.Device, cfg Config) (*Responder, error) {
	l, err := newLink(dev, cfg.Source, cfg.depth(), cfg.depth())
	if err != nil {
		return nil, fmt.Errorf("start the responder: %w", err)
	}
	return &Responder{link: l, exchanges: make([]exchange, cfg.depth())}, nil
}

// Endpoint returns what a prober needs as its Request.Target.
func (r *Responder) Endpoint() verbs.Endpoint { return r.link.qp.Endpoint() }

// Stamps says which clock times the responder's end.
func (r *Responder) Stamps() Stamps { return r.link.stamps }

// Counts returns how many probes were answered, and how many datagrams were not:
// those that were no probe, too short, or from an address with no way back.
func (r *Responder) Counts() (answered, ignored uint64) { return r.answered.Load(), r.ignored.Load() }

// Serve answers until ctx ends, and then returns nil. It returns an error if the
// QP or the device fails; nothing that a peer sends makes it do so.
func (r *Responder) Serve(ctx context.Context) error {
	if err := r.serve(ctx); ctx.Err() == nil {
		return fmt.Errorf("answer probes: %w", err)
	}
	return nil
}

// Close frees the responder's queues. Serve must have returned.
func (r *Responder) Close() error {
	for _, x := range r.exchanges {
		if x.ah != nil {
			_ = x.ah.Close() // if this fails, so does closing the PD
		}
	}
	return r.link.close()
}

func (r *Responder) serve(ctx context.Context) error {
	wcs := make([]verbs.WC, batchSize)
	drained := r.link.watch.mark() // whatever is in the CQ came after this
	for ctx.Err() == nil {
		before := r.link.watch.mark()
		n, err := r.link.cq.Wait(ctx, wcs)
		if err != nil {
			return err
		}
		now := r.link.watch.mark()
		for _, wc := range wcs[:n] {
			if err := r.handle(wc, drained, now); err != nil {
				return err
			}
		}
		if n < len(wcs) {
			drained = before
		}
	}
	return ctx.Err()
}

func (r *Responder) handle(wc verbs.WC, before, now mark) error {
	if wc.Status != verbs.StatusSuccess {
		return r.link.failure(wc)
	}
	slot, isSend := slotOf(wc)
	x := &r.exchanges[slot]
	switch {
	case !isSend:
		if !r.begin(x, wc) {
			r.ignored.Add(1)
			return r.link.postRecv(slot)
		}
		r.answered.Add(1)
		x.t3, x.before = stampOf(wc, now.at), before
	case x.posted.kind == kindAck:
		x.posted = r.report(x, stampOf(wc, x.postedAt), now)
	default:
		ah := x.ah
		*x = exchange{}
		if err := ah.Close(); err != nil {
			return err
		}
		return r.link.postRecv(slot)
	}
	x.postedAt = time.Now()
	return r.link.postSend(slot, x.posted, 0, x.to)
}

// begin prepares the first reply to a datagram, and reports whether there is one.
func (r *Responder) begin(x *exchange, wc verbs.WC) bool {
	d, err := r.link.received(wc)
	if err != nil {
		return false
	}
	reply, ok := firstReply(d.message, d.size)
	if !ok {
		return false
	}
	path, err := r.link.qp.ReplyAttr(wc, d.grh)
	if err != nil {
		return false
	}
	path.FlowLabel = d.flowLabel
	ah, err := r.link.pd.NewAH(path)
	if err != nil {
		return false
	}
	r.serial++
	reply.serial = r.serial
	*x = exchange{ah: ah, to: ah.Dest(wc.SrcQP, verbs.DefaultQKey), posted: reply}
	return true
}

func (r *Responder) report(x *exchange, t4 stamp, now mark) message {
	m := x.posted
	m.kind, m.receivedAt, m.delay = kindReport, x.t3.time.UnixNano(), t4.time.Sub(x.t3.time)
	if r.link.stamps == HostStamps {
		m.flags |= flagHostStamps
	}
	if spoiled(x.t3, t4, x.before, now) {
		m.flags |= flagSpoiled
	}
	return m
}
