package engine

import (
	"cmp"
	"slices"
)

// Each device has a lock of its own. A packet borrows the sender's memory, so its sender
// needs the receiver's lock too, and keeps it to let the receiver answer. That second
// lock is only ever tried. If it is taken, the sender lets go of all its locks, and takes
// them again with the new one, in the order of rank. So no two goroutines deadlock, and a
// goroutine waits only for devices that its own packets lead to.

// locking is the part of a Device that belongs to whoever holds its lock.
type locking struct {
	run    *run // It is the run that holds the lock, and otherwise ownRun.
	ownRun run  // It serves the goroutine that called Lock.

	touched  bool // The device may have work to do or timers to set.
	deferred []func()
	spooled  uint64 // It is the bytes in Config.Spools at the last unlock.
}

// run is the work that one goroutine does before it unlocks.
type run struct {
	devices []*Device // The goroutine holds their locks. The first is the one that it locked.
	wanted  []*Device // Their locks were taken.
	budget  int
}

const (
	// runBudget is the work that one caller does before it leaves the rest to a
	// goroutine: about a thousand short packets or 4 MiB.
	runBudget  = 4 << 20
	costOfTurn = 4 << 10
)

// Lock locks the device.
func (d *Device) Lock() { d.mu.Lock() }

// Unlock does the work that has become possible, on this device and on those that its
// packets reach, and unlocks. It may release the lock and take it again on the way. It
// then waits until the device's capture and trace have been written.
func (d *Device) Unlock() {
	r := &d.ownRun
	if slices.ContainsFunc(r.devices, (*Device).isTouched) {
		r.work()
	}
	if !slices.ContainsFunc(r.devices, (*Device).hasDuties) {
		r.release()
		d.flushWire()
		return
	}
	var few [4]duties
	list := few[:0]
	for _, device := range r.devices {
		list = append(list, device.takeDuties())
	}
	r.release()
	for i := len(list) - 1; i >= 0; i-- { // The wait for our own writer comes last.
		list[i].finish(i == 0)
	}
}

// Inspect calls read with the device locked. Since read must change nothing, there is no
// work to do afterwards, and no writer to wait for.
func (d *Device) Inspect(read func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	read()
}

// Charge counts n bytes that a card has moved by itself against the run's budget.
func (d *Device) Charge(n int) { d.run.budget -= n }

func (d *Device) touch() { d.touched = true }

func (d *Device) isTouched() bool { return d.touched }

// tryLockPeer adds peer to the run, unless another goroutine has it locked.
func (d *Device) tryLockPeer(peer *Device) bool {
	r := d.run
	switch {
	case slices.Contains(r.devices, peer):
		return true
	case peer.mu.TryLock():
		peer.run = r
		r.devices = append(r.devices, peer)
		return true
	case !slices.Contains(r.wanted, peer):
		r.wanted = append(r.wanted, peer)
	}
	d.touch()
	return false
}

// work gives the run's devices turns until they are idle or the budget is spent, and
// then sets their timers. It leaves no frame blocked, whatever the budget.
func (r *run) work() {
	r.budget = runBudget
	wire := r.devices[0].cfg.Wire
	for busy := true; busy; {
		busy = false
		for i := 0; i < len(r.devices); i++ { //nolint:intrange // The list grows as packets reach more devices.
			switch d := r.devices[i]; {
			case d.port.Blocked():
				d.port.Unblock()
				busy = true
			case d.hasWork() && r.budget > 0 && !d.cfg.Manual:
				d.takeTurn()
				r.budget -= costOfTurn
				busy = true
			}
		}
		if len(r.wanted) > 0 || wire != nil && wire.Full() {
			r.relock()
			busy = true
		}
	}
	for _, d := range r.devices {
		d.settle()
	}
}

// relock releases all the run's locks, sends what waits for the wire, and takes the locks
// again with those that the run wanted. Other goroutines may use r meanwhile.
func (r *run) relock() {
	first, budget := r.devices[0], r.budget
	var few [4]*Device
	devices := append(few[:0], r.devices...)
	for _, d := range r.wanted {
		if !slices.Contains(devices, d) {
			devices = append(devices, d)
		}
	}
	r.wanted = slices.Delete(r.wanted, 0, len(r.wanted))
	r.release()

	first.flushWire()

	slices.SortFunc(devices, func(a, b *Device) int { return cmp.Compare(a.rank, b.rank) })
	for _, d := range devices {
		d.mu.Lock()
	}
	r.budget = budget
	for _, d := range devices {
		if d != first {
			d.run = r
			r.devices = append(r.devices, d)
		}
		d.resumeStalled()
	}
}

// release unlocks the run's devices. The first goes last, since r is a part of it.
func (r *run) release() {
	for i := 1; i < len(r.devices); i++ {
		peer := r.devices[i]
		r.devices[i] = nil
		peer.run = &peer.ownRun
		peer.mu.Unlock()
	}
	r.devices = r.devices[:1]
	r.devices[0].mu.Unlock()
}
