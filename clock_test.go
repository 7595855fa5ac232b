package adverb

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/verbs"
)

// The short cut for recent stamps gives what Clock.UnixNano does, on both sides of
// its limit and of the counter's wrap.
func TestConverterAgreesWithClock(t *testing.T) {
	const mask = 1<<41 - 1
	rng := rand.New(rand.NewPCG(1, 2))
	for _, rate := range []verbs.Clock{{Mult: 1 << 31, Shift: 31}, {Mult: 3435973837, Shift: 29}, {Mult: 1 << 23, Shift: 23}} {
		for range 200 {
			clock := rate
			clock.Nsec = 1e18 + rng.Uint64N(1e18)
			clock.Cycles = rng.Uint64N(mask)
			clock.Frac = rng.Uint64N(1 << rate.Shift)
			clock.Mask = mask
			c := converter{page: new(clockpage.Page), seq: noSnapshot, wall: true}
			c.page.Init(clock)
			if !c.refresh() {
				t.Fatal("the page is busy")
			}
			near := min((math.MaxUint64-clock.Frac)/uint64(clock.Mult), mask/2)
			for _, ahead := range []uint64{0, 1, near - 1, near, near + 1, mask / 2, mask, rng.Uint64N(near), rng.Uint64()} {
				ticks := clock.Cycles + ahead
				wcs := []verbs.WC{{}, {Status: verbs.StatusFlushed}}
				c.near.Stamp(&wcs[0], ticks, verbs.WCTicks)
				if c.near.Missed != (ahead&mask >= near) {
					t.Fatalf("%+v, %d ahead: Missed is %v", clock, ahead, c.near.Missed)
				}
				c.convertMissed(wcs)
				if !wcs[0].Time().Equal(clock.Time(ticks)) || !wcs[1].Time().IsZero() {
					t.Fatalf("%+v, %d ahead: got %v, want %v; a failure got %v", clock, ahead, wcs[0].Time(), clock.Time(ticks), wcs[1].Time())
				}
			}
		}
	}
}
