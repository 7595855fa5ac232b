// Package engine is the transport of the software NIC: the state machines of RC, UC, UD, XRC
// and DC, memory keys and timers. It knows no ring format; a card reads and writes
// the rings for it, through Queues.
//
// The engine has no goroutine of its own while it is idle. Whoever unlocks a device
// does the work that has become possible, within a budget. Receiving never transmits:
// it only changes state and schedules the QP. So delivery between two devices needs
// neither recursion nor a copy.
//
// Unless a method says otherwise, the device must be locked.
package engine

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/spool"
	"github.com/adverb-rdma/adverb/verbs"
)

// Config describes a device. Wire and the fields after it may be nil.
type Config struct {
	Fabric     *fabric.Fabric
	GIDs       []verbs.GID
	InfiniBand bool // The port is addressed by a LID, which the fabric assigns.
	MTU        verbs.MTU
	Latency    time.Duration // It applies to all that the device sends.
	Manual     bool          // Only Step does work.
	// RequestSlots bounds the slots for fetched WQEs that all QPs have together, beyond the few
	// that each may have. A QP that gets no more has fewer requests under way. Zero is no bound.
	RequestSlots int

	Wire Wire // It carries whatever is not for the fabric.
	Tap  fabric.Tap
	// Spools hold the device's capture and its trace, for which Unlock waits.
	Spools []*spool.Spool
}

// Device is the QPs, keys and timers of one NIC, and its port on a fabric.
type Device struct {
	cfg  Config
	port *fabric.Port
	rank uint64 // Devices are locked in the order of their ranks.

	attention atomic.Bool // An empty poll has something to do.
	// These are its Activity.
	emptyPolls, deferrals, gaps atomic.Uint32

	mu sync.Mutex
	locking
	closed   bool
	function Function // It may be nil.

	qps     table[QP]
	lastQPN uint32
	keys    table[Key] // They are filed by index.

	groups map[fabric.Address][]*QP // These QPs are attached to each multicast group.

	scheduler
	timers
	sweeper
	management
	dcState
	dmaScheduler
	inbox      fifo[fabric.Frame] // A manual device receives these in Step.
	inboxBytes int
	counters   Counters
	hadTraffic bool

	requestSlots int // So many count against Config.RequestSlots.

	frame fabric.Frame // It is the one that is being sent.
	copy  roce.Packet  // It is a multicast datagram on its way to one member.
}

var lastRank atomic.Uint64

// New joins a device to its fabric, and returns it unlocked.
func New(cfg Config) (*Device, error) {
	d := &Device{
		cfg: cfg, rank: lastRank.Add(1),
		// Two NICs that numbered their QPs alike would hide a program's mix-ups.
		lastQPN:   FirstQPN + rand.Uint32N(0x1000),
		scheduler: scheduler{window: math.MaxInt, burst: 64, minProbeDelay: time.Millisecond},
		timers:    timers{epoch: time.Now()},
	}
	d.dcTargets = make(map[*dcTarget]struct{})
	d.lastSession = uint64(d.epoch.UnixNano()) // A target may remember an earlier NIC that had this address.
	d.ownRun.devices = []*Device{d}
	d.run = &d.ownRun
	d.stallTimer.run = d.resumeStalled
	port := fabric.PortConfig{
		NIC: (*endpoint)(d), GIDs: cfg.GIDs, InfiniBand: cfg.InfiniBand, MTU: cfg.MTU, Latency: cfg.Latency, Tap: cfg.Tap,
	}
	if cfg.Wire != nil {
		port.Gateway = cfg.Wire
		d.fitWire()
	}
	d.mu.Lock() // A peer can find the port before NewPort returns.
	defer d.mu.Unlock()
	var err error
	if d.port, err = cfg.Fabric.NewPort(port); err != nil {
		return nil, err
	}
	return d, nil
}

// Close takes the device off the fabric. Its QPs must be closed already.
func (d *Device) Close() {
	// One run's budget would not cover the last datagrams of thousands of connections.
	for d.outbox.n > 0 && !d.cfg.Manual {
		d.transmit(d.outbox.pop())
	}
	d.port.Close()
	d.closed = true
	d.attention.Store(false)
	d.inbox = fifo[fabric.Frame]{}
	d.outbox = fifo[*roce.Packet]{}
	if d.alarm != nil {
		d.alarm.Stop()
	}
	d.touch()
}

// SetGIDs replaces the port's addresses.
func (d *Device) SetGIDs(gids []verbs.GID) error { return d.port.SetGIDs(gids) }

// GIDs returns the port's addresses, in the order of its GID table.
func (d *Device) GIDs() []verbs.GID { return d.port.GIDs() }

// HasGID reports whether an address is the port's.
func (d *Device) HasGID(gid verbs.GID) bool { return slices.Contains(d.port.GIDs(), gid) }

// LID returns the port's LID, which is zero on RoCE. It needs no lock.
func (d *Device) LID() uint16 { return d.port.LID() }

// MTU returns the most payload that the link carries. It needs no lock.
func (d *Device) MTU() verbs.MTU { return d.port.MTU() }

// SetMTU changes the most payload of an RDMA packet. It needs no lock.
func (d *Device) SetMTU(mtu verbs.MTU) { d.port.SetMTU(mtu) }

// RouteTo returns the addresses of a packet from src, one of the port's GIDs, to dst.
// It reports false if there is no way. It needs no lock.
func (d *Device) RouteTo(src, dst verbs.GID) (roce.Route, bool) { return d.port.RouteTo(src, dst) }

// Up reports whether the link is up.
func (d *Device) Up() bool { return d.port.Up() }

// SetUp plugs in or pulls the cable.
func (d *Device) SetUp(up bool) { d.port.SetUp(up) }

// SetFaults replaces the faults of all that the device sends.
func (d *Device) SetFaults(f fabric.Faults) { d.port.SetFaults(f) }

// SetLatency replaces the delay of all that the device sends.
func (d *Device) SetLatency(latency time.Duration) {
	d.cfg.Latency = latency
	d.port.SetLatency(latency)
	d.resumeStalled()
	d.touch()
}

// SetPath describes the way from d to another device, whose lock is not needed.
func (d *Device) SetPath(to *Device, path fabric.Path) {
	d.port.SetPath(to.port, path)
	d.resumeStalled()
	d.touch()
}
