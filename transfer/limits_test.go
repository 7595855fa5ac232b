package transfer

import (
	"math/bits"
	"slices"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

// The chance that a random bit is the same in all 64 addresses is 2⁻⁶³.
func TestEachMRHas41BitsOfAddressToGuess(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		var ofRegions, ofGrants []uint64
		for range 64 {
			ofRegions = append(ofRegions, must.Get(p.owner.Register(p.far.bytes, remoteAccess)).reg.addr)
			g := p.owner.grantOf(false, verbs.RemoteRead, p.far.Span(0, 100))
			ofGrants = append(ofGrants, p.open(g).table.extents[0].addr)
		}
		for what, addrs := range map[string][]uint64{"regions": ofRegions, "grants": ofGrants} {
			var differing uint64
			for _, addr := range addrs {
				differing |= addr ^ addrs[0]
			}
			must.Equal("the bits that differ among "+what+" of the same memory", bits.OnesCount64(differing), 41)
		}
	})
}

// connTimes returns when each of an engine's connections was made.
func (e *Engine) connTimes() (times []time.Duration) {
	e.lock()
	defer e.unlock()
	for _, c := range e.conns {
		if c.qp != nil {
			times = append(times, c.madeAt)
		}
	}
	for _, in := range e.inbound {
		if !in.closing {
			times = append(times, in.madeAt)
		}
	}
	return times
}

func TestTurnAtMaxConnsLasts100ms(t *testing.T) {
	for _, limited := range []string{"owner", "requester"} {
		t.Run(limited, func(t *testing.T) {
			simulate(t, func(w *world) {
				hub := w.host(1, Config{MaxConns: 1})
				var moves []func() error
				for range 2 { // Each needs 0.4 s.
					owner, user := hub, w.host(1, Config{})
					if limited == "requester" {
						owner, user = user, owner
					}
					w.rails(user, owner, 10e6)
					p := w.pairOf(owner, user, mib/2)
					moves = append(moves, start(func() error { return p.move(true) }))
				}
				var starts []time.Duration
				for range 50 {
					time.Sleep(10 * time.Millisecond)
					starts = slices.Compact(append(starts, hub.connTimes()...))
				}
				must.Hold(len(starts) >= 4, "turns began only at %v", starts)
				for i, next := range starts[1:] {
					// A peer that waits asks only at a tick, and then has to connect.
					late := next - starts[i] - 100*time.Millisecond
					must.Hold(late >= 0 && late < 3*tickInterval, "turns began at %v", starts)
				}
				for _, moved := range moves {
					must.OK(moved())
				}
			})
		})
	}
}
