package softnic

import "time"

// HoldClock leaves the clock page mid-update until release is called, as a
// kernel that is preempted there would. Holds nest, and release may be repeated.
//
// On a model without a clock it does nothing, and nor do StepClock, SetClock and
// SlewClock.
func (n *NIC) HoldClock() (release func()) { return n.nic.HoldClock() }

// StepClock moves the wall clock by d at once, as clock_adjtime does. The page
// has no history, so stamps that are still in a CQ move too.
func (n *NIC) StepClock(d time.Duration) { n.nic.StepClock(d) }

// SetClock sets the wall clock, as clock_settime does.
func (n *NIC) SetClock(t time.Time) { n.nic.SetClock(t) }

// SlewClock makes the wall clock gain ppb parts per billion from now on, or lose
// them if ppb is negative. The limit is 5% either way.
func (n *NIC) SlewClock(ppb int64) error { return n.nic.SlewClock(ppb) }

// AdvanceClock lets d pass at once on this NIC: the counter runs, the page is
// refreshed, delayed packets arrive and retries time out. Time does not go
// back, so a negative d does nothing, and all calls together let at most a century
// pass. It serves a model without a clock too.
func (n *NIC) AdvanceClock(d time.Duration) { n.nic.AdvanceClock(d) }
