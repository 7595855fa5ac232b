package engine

import (
	"slices"

	"github.com/adverb-rdma/adverb/internal/nic/spool"
)

// duties is what remains to be done for a device once no lock is held.
type duties struct {
	device   *Device
	deferred []func()
	few      [2]func() // It holds a short list of deferred functions without an allocation.
	spooled  bool
}

func (d *Device) hasDuties() bool { return len(d.deferred) > 0 || len(d.cfg.Spools) > 0 }

// flushWire sends what waits for the wire, and reports whether there was any. The device must
// not be locked.
func (d *Device) flushWire() bool { return d.cfg.Wire != nil && d.cfg.Wire.Flush() }

func (d *Device) takeDuties() duties {
	u := duties{device: d}
	n := copy(u.few[:], d.deferred)
	u.deferred = slices.Clone(d.deferred[n:])
	clear(d.deferred)
	d.deferred = d.deferred[:0]

	var spooled uint64
	for _, s := range d.cfg.Spools {
		spooled += s.Appended()
	}
	u.spooled = spooled != d.spooled
	d.spooled = spooled
	return u
}

// finish makes the system calls and the waits that must not happen under a lock. own says
// that the caller works for this device, and so is the one to pay for a slow writer.
func (u *duties) finish(own bool) {
	cfg := &u.device.cfg
	if u.device.flushWire() {
		u.spooled = true
	}
	if !own && len(cfg.Spools) > 0 && u.few[0] != nil {
		go u.callDeferred() // These may lock the device themselves, and then wait for its writer.
	} else {
		u.callDeferred()
	}
	for _, s := range cfg.Spools {
		if u.spooled && own {
			_ = s.Wait() // The spool keeps its error for whoever closes the NIC.
		} else if u.spooled {
			s.WaitBriefly()
		}
	}
}

func (u duties) callDeferred() {
	for _, f := range u.few {
		if f != nil {
			f()
		}
	}
	for _, f := range u.deferred {
		f()
	}
}

// spoolsFull reports whether a writer has fallen so far behind that the device must drop
// what arrives.
func (d *Device) spoolsFull() bool { return slices.ContainsFunc(d.cfg.Spools, (*spool.Spool).Full) }

// Defer has f called once the device is unlocked, by whichever goroutine unlocks it.
// That goroutine may work for another NIC, and may hold any lock that is taken before a
// device's. So f must not block, nor wait for such a lock.
func (d *Device) Defer(f func()) {
	d.deferred = append(d.deferred, f)
	d.deferrals.Add(1)
}
