package adverb

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mlx5"
	"github.com/adverb-rdma/adverb/verbs"
)

// Timestamps says what time a CQ's completions carry.
type Timestamps uint8

// The kinds of timestamp. A CQ that cannot give the one asked for fails at
// creation with errors.ErrUnsupported: host time never stands in.
const (
	NoTimestamps Timestamps = iota
	// RawTicks gives WC.Ticks: the NIC's cycle counter, which Device.Clock converts.
	RawTicks
	// WallClock gives WC.Time, and WC.Ticks too. If the device has
	// verbs.FeatureRealTime, the ticks are then not cycles: see verbs.WCRealTime.
	WallClock
)

func (t Timestamps) String() string {
	return nameOf("Timestamps", uint8(t), "NoTimestamps", "RawTicks", "WallClock")
}

func nameOf(kind string, v uint8, names ...string) string {
	if int(v) < len(names) {
		return names[v]
	}
	return fmt.Sprintf("%s(%d)", kind, v)
}

// CQConfig describes a completion queue (ibv_cq_init_attr_ex).
type CQConfig struct {
	// Depth is how many completions it must hold; 0 means at least 511. It overruns
	// only if that is less than the depths of its work queues together.
	Depth      int
	Timestamps Timestamps
	// SingleThreaded drops the locks of the CQ and of the work queues that complete
	// on it. The caller promises that no calls on the CQ or its QPs overlap,
	// including NewQP, Resize and each Close, the Device's too.
	SingleThreaded bool
	Stall          Stall
	// SolicitedOnly lets a parked Wait sleep on until a receive of a Solicited send
	// completes, or a request fails. Polls still return every completion.
	SolicitedOnly bool
	// Vector is the interrupt that serves Wait, from 0.
	Vector int
}

const (
	defaultCQDepth = 511
	mostAhead      = 16
)

// CQ is a completion queue (ibv_cq_ex). It is safe for concurrent use, unless it
// is SingleThreaded.
type CQ struct {
	guard
	ring     provider.CQ
	mlx5     *mlx5.CQ // It is ring on a ConnectX, and else nil.
	stall    *staller // It is nil with NoStall.
	progress func()   // progress lets a software NIC work on a poller's goroutine. It is nil on a card.

	// The guard covers these.
	converter
	// backlog holds completions that have left the ring, but have not been delivered. If
	// hasBacklog is set, their stamps are converted on delivery, so that only a poll needs
	// the clock page. Otherwise they were read ahead, and are converted already.
	backlog  []verbs.WC
	given    int            // StartPoll and NextPoll have delivered so many of the backlog. lock cuts them off.
	ahead    []verbs.WC     // ahead is the memory of a backlog that was read ahead.
	qps      map[uint64]*QP // qps holds the QPs that complete here, by their keys.
	dead     bool           // The work queues are flushed, and the ring is abandoned.
	reserved int            // So many entries are kept for the flushes of QPs that are leaving an SRQ.

	waiters  atomic.Int32
	wakeup   chan struct{} // wakeup holds a token when a Wait should look again.
	notified broadcast

	config CQConfig
	depth  atomic.Int64
	h      handle
}

// NewCQ makes a completion queue (ibv_create_cq_ex). The error wraps errors.ErrUnsupported
// if the device cannot give the Timestamps, and ENOMEM if the memlock limit is reached.
func (d *Device) NewCQ(config CQConfig) (*CQ, error) {
	cq := &CQ{
		guard:     guard{single: config.SingleThreaded},
		converter: converter{wall: config.Timestamps == WallClock, page: noPage},
		stall:     newStaller(config.Stall),
		qps:       make(map[uint64]*QP),
		wakeup:    make(chan struct{}, 1),
		config:    config,
	}
	cq.h.init("CQ", cq)
	if cq.stall != nil {
		cq.flags.Or(hasStall)
	}
	if err := d.create("create CQ", &cq.h, nil, func() (string, error) { return "CQ", cq.build(d) }); err != nil {
		return nil, err
	}
	return cq, nil
}

func (cq *CQ) build(d *Device) error {
	c := &cq.config
	deepest := d.info.Limits.MaxCQDepth
	spec := provider.CQSpec{
		Cookie: cq.h.id, Depth: cmp.Or(c.Depth, min(defaultCQDepth, deepest)),
		Vector: c.Vector, Channel: d.channel.FD, Wake: cq.wake, Near: &cq.near,
	}
	err := cmp.Or(
		inRange("Depth", spec.Depth, 1, deepest),
		inRange("Vector", c.Vector, 0, d.ctx.Vectors-1),
		inRange("Timestamps", c.Timestamps, NoTimestamps, WallClock),
		inRange("Stall", c.Stall, NoStall, AdaptiveStall))
	switch {
	case err != nil:
	case c.Timestamps == RawTicks:
		spec.Stamps = provider.FreeRunning
		err = d.need(verbs.FeatureRawTicks)
	case c.Timestamps == WallClock && d.info.Features.Has(verbs.FeatureRealTime):
		spec.Stamps = provider.RealTime
	case c.Timestamps == WallClock:
		spec.Stamps = provider.FreeRunning
		cq.page = d.prov.ClockPage()
		cq.seq = noSnapshot
		err = d.need(verbs.FeatureWallClock)
	}
	if err != nil {
		return err
	}
	if cq.ring, err = d.prov.NewCQ(spec); err != nil {
		return err
	}
	if err := checkDispatch(cq.ring); err != nil {
		return err
	}
	cq.mlx5, _ = cq.ring.(*mlx5.CQ)
	cq.depth.Store(int64(cq.ring.Depth()))
	cq.ahead = make([]verbs.WC, min(1+cq.ring.Depth()/16, mostAhead)) // A program may have thousands of shallow CQs.
	cq.progress = d.ctx.File.Progress()
	cq.refresh() // If the clock page is busy, the first poll takes the snapshot instead.
	return nil
}

// Device returns the device that the CQ was made on (context of ibv_cq).
func (cq *CQ) Device() *Device { return cq.h.dev }

// Config returns the CQ's configuration, with the depth that it has now.
func (cq *CQ) Config() CQConfig {
	c := cq.config
	c.Depth = int(cq.depth.Load())
	return c
}

// Resize changes how many completions the CQ holds (ibv_resize_cq), and may do so
// under traffic. Whether or not it succeeds, every completion is kept in order,
// even if more are waiting than the new depth. Polls block meanwhile. The
// error wraps errors.ErrUnsupported if the device cannot resize a CQ.
func (cq *CQ) Resize(depth int) error {
	d := cq.h.dev
	return cq.h.do(fmt.Sprintf("resize CQ to %d", depth), func() error {
		err := cmp.Or(d.need(verbs.FeatureResize), inRange("the depth", depth, 1, d.info.Limits.MaxCQDepth))
		if err != nil {
			return err
		}
		cq.lock()
		defer cq.unlock()
		return cq.resizeLocked(depth)
	})
}

func (cq *CQ) resizeLocked(depth int) error {
	if err := errorOf(cq.flags.Load()); err != nil {
		return err
	}
	backlog, err := cq.ring.Resize(depth, cq.backlog)
	cq.setBacklogLocked(backlog)
	cq.depth.Store(int64(cq.ring.Depth()))
	switch {
	case errors.Is(err, verbs.ErrOverrun):
		cq.alert(isOverrun)
	case errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("%w (the card's firmware cannot resize a CQ; give it the depth in NewCQ)", err)
	case errors.Is(err, syscall.EINVAL) && depth < cq.ring.Depth():
		return fmt.Errorf("%w (more completions may have arrived meanwhile than it would hold; poll, and try again)", err)
	}
	return err
}

// alert sets a flag and wakes the waiters. It needs no lock.
func (cq *CQ) alert(flag uint32) {
	cq.flags.Or(flag)
	cq.wake()
}

// Close destroys the CQ (ibv_destroy_cq), with any completions that were not
// polled, and wakes its waiters with os.ErrClosed. While a QP uses it, the error
// wraps EBUSY and names them. Close may be repeated.
func (cq *CQ) Close() error { return cq.h.close() }

func (cq *CQ) destroy() error {
	cq.quiesce(isClosed)
	err := cq.ring.Destroy()
	if !destroyed(err) {
		cq.clear(isClosed)
	}
	cq.wake()
	return err
}
