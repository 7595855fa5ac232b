package adverb

import (
	"math/big"
	"testing"

	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Whatever the clock page holds, a CQ either waits for it, or converts a stamp as unbounded
// integers would.
func FuzzClockPage(f *testing.F) {
	page := clockpage.Page{Sign: 2, Nsec: 1e18, Cycles: 1<<41 - 5, Frac: 77, Mult: 1 << 31, Shift: 31, Mask: 1<<41 - 1}
	for _, ticks := range []uint64{3, 1 << 34, 1<<41 - 6, 1<<41 - 1<<34} {
		f.Add(dma.BytesOf(&page), ticks)
	}
	f.Fuzz(func(t *testing.T, b []byte, ticks uint64) {
		p := dma.Decode[clockpage.Page](b)
		c := converter{page: &p, seq: noSnapshot, wall: true}
		ready := p.Sign%2 == 0 && p.Mult != 0 && p.Shift < 64
		if c.refresh() != ready {
			t.Fatalf("%+v is taken for ready: %v", p, !ready)
		}
		if !ready {
			return
		}
		wide := func(v uint64) *big.Int { return new(big.Int).SetUint64(v) }
		cycles := (ticks - p.Cycles) & p.Mask
		sign := big.NewInt(1)
		if cycles > p.Mask/2 {
			cycles = (p.Cycles - ticks) & p.Mask
			sign = big.NewInt(-1)
		}
		ns := new(big.Int).Mul(wide(cycles), wide(uint64(p.Mult)))
		ns.Add(ns, new(big.Int).Mul(wide(p.Frac), sign))
		if ns.Sign() < 0 {
			ns.SetInt64(0)
		}
		ns.Rsh(ns, uint(p.Shift))
		want := ns.Add(wide(p.Nsec), ns.Mul(sign, ns))
		wcs := make([]verbs.WC, 1)
		c.near.Stamp(&wcs[0], ticks, verbs.WCTicks)
		c.convertMissed(wcs)
		if wcs[0].Flags&verbs.WCTime == 0 || want.IsInt64() && wcs[0].Stamp.UnixNano != want.Int64() {
			t.Fatalf("with %+v, got %+v, want %v", p, wcs[0], want)
		}
	})
}
