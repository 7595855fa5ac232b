package clockpage

import (
	"math"

	"github.com/adverb-rdma/adverb/verbs"
)

// A Near converts the stamps that closely follow a snapshot, as most do, so cheaply that a provider
// can do it while it decodes a CQE. The zero Near converts none.
type Near struct {
	// Missed says that a stamp was left raw. Whoever converts that one clears it.
	Missed bool

	span uint64 // For so many cycles after the snapshot, 64-bit arithmetic is exact.
	// These are the snapshot's fields, widened so that each is an operand as it stands.
	cycles, mask, mult, frac, shift, nsec uint64
}

// Follow takes a snapshot, whose Mult must not be 0.
func (n *Near) Follow(clock verbs.Clock) {
	n.cycles = clock.Cycles
	n.mask = clock.Mask
	n.mult = uint64(clock.Mult)
	n.frac = clock.Frac
	n.shift = uint64(clock.Shift)
	n.nsec = clock.Nsec
	n.span = min((math.MaxUint64-clock.Frac)/uint64(clock.Mult), clock.Mask/2)
}

// Stamp gives wc its ticks and those flags, and its wall time if it can. It is inlined.
func (n *Near) Stamp(wc *verbs.WC, ticks uint64, flags verbs.WCFlags) {
	wc.Stamp.Ticks = ticks
	if ahead := (ticks - n.cycles) & n.mask; ahead < n.span {
		wc.Stamp.UnixNano = int64(n.nsec + (ahead*n.mult+n.frac)>>(n.shift&63))
		flags |= verbs.WCTime
	} else {
		n.Missed = true
	}
	wc.Flags = flags
}
