package engine

import (
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// Wire is a link to NICs outside the process. The device calls Flush, Receive and MTU,
// which make system calls, only while it is unlocked.
type Wire interface {
	fabric.Gateway
	// Full reports whether so much is queued that it is time to Flush.
	Full() bool
	// Flush sends what is queued, and reports whether there was any.
	Flush() bool
	// Lost returns how many packets the host has refused to send.
	Lost() uint64

	// Receive returns one batch of frames, without waiting for any. An intact RoCE datagram
	// that is no packet is an empty Frame. If there are any, the caller has the wire's receiver
	// to itself until it calls Release. While another has it, Receive waits for that if
	// queue is set, and otherwise returns none.
	Receive(queue bool) []fabric.Frame
	Release()
	// Awaited says that the user has stopped polling, and sleeps.
	Awaited()

	// Window is how many packets a peer like us can hold before it reads them.
	Window() int
	// MTU is what the network interface carries now.
	MTU() verbs.MTU
}

// packetsPerSend is how many full packets one send on a UDP socket can hold.
const packetsPerSend = 15

// A SocketWire is a Wire that goes through the host's IP stack.
type SocketWire interface {
	// Join has a multicast group's datagrams brought, until Leave. Each Join needs its Leave.
	Join(group verbs.GID) error
	Leave(group verbs.GID)
	// Rewrite returns the route by which a burst leaves, as long as sockets do not run out.
	Rewrite(burst *roce.Packet) roce.Route
}

// RouteAsSent returns the route that the link gives a burst from this device.
func (d *Device) RouteAsSent(burst *roce.Packet) roce.Route {
	if wire, ok := d.cfg.Wire.(SocketWire); ok && !d.HasGID(burst.Dst) {
		return wire.Rewrite(burst)
	}
	return burst.Route
}

// fitWire sets the window and the timers for a peer that is behind a socket.
func (d *Device) fitWire() {
	const wireBurst = 4 * packetsPerSend
	window := d.cfg.Wire.Window()
	d.burst = max(min(wireBurst, window/2), 1)
	d.window = max(window-d.burst, 1) // A whole burst must still fit.
	// The other end has to be scheduled before it can answer.
	d.minProbeDelay = 2 * time.Millisecond
	d.attention.Store(!d.cfg.Manual)
}

// OnWire reports whether the port reaches beyond the process. It needs no lock.
func (d *Device) OnWire() bool { return d.cfg.Wire != nil }

// RefreshMTU asks the wire's network interface what it carries now, for MTU to return.
// The device must not be locked.
func (d *Device) RefreshMTU() {
	if d.cfg.Wire != nil {
		d.port.SetMTU(d.cfg.Wire.MTU())
	}
}

// ReadWire receives one batch, and reports whether there was any. The device must not be
// locked.
func (d *Device) ReadWire() bool {
	if d.cfg.Wire == nil || !d.lockIfWireHas(true) {
		return false
	}
	d.Unlock()
	return true
}

func (d *Device) lockAndReadWire() {
	if d.cfg.Wire == nil || d.cfg.Manual || !d.lockIfWireHas(true) {
		d.Lock()
	}
}

// tryLockAndReadWire does not wait for other goroutines, unless it has packets to deliver.
func (d *Device) tryLockAndReadWire() bool {
	return d.cfg.Wire != nil && d.lockIfWireHas(false) || d.mu.TryLock()
}

// lockIfWireHas reads a batch. If there was one, it delivers that, and returns true with
// the device locked.
func (d *Device) lockIfWireHas(queue bool) bool {
	frames := d.cfg.Wire.Receive(queue)
	if len(frames) == 0 {
		return false
	}
	defer d.cfg.Wire.Release()
	d.Lock()
	for i := range frames {
		f := &frames[i]
		if f.Ethernet != nil && f.Packet != nil && !d.HasGID(f.Packet.Dst) && !d.isMember(&f.Packet.Route) {
			f.Packet = nil // Another host's RoCE is Ethernet like any other.
		}
		switch {
		case f.Damage != 0:
			d.port.Counters.Damaged++
		case f.Packet == nil && f.Ethernet == nil:
			d.counters.InvalidRequests++
		case d.Up() && !d.closed:
			d.dispatch(f)
		}
	}
	return true
}

// Activity is counts that tell a wire how closely to watch its socket. They wrap.
type Activity struct {
	Polls  uint32 // A user's poll has found nothing, and so has read the wire.
	Events uint32 // Something has been deferred, mostly to wake a user.
	Gaps   uint32 // A NAK for a lost packet has been sent or received.
}

// Activity needs no lock.
func (d *Device) Activity() Activity {
	return Activity{d.emptyPolls.Load(), d.deferrals.Load(), d.gaps.Load()}
}
