package rdmanet

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/adverb-rdma/adverb/verbs"
)

func TestRegionIndexAgreesWithASearch(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	span := func() (start uint64, n int, access verbs.Access) {
		return dice.Uint64N(4096), 1 + dice.IntN(1<<dice.IntN(10)), verbs.LocalWrite * verbs.Access(dice.IntN(2))
	}
	var index regionIndex
	var open []*Region
	for range 20_000 {
		start, n, access := span()
		open = append(open, &Region{start: start, end: start + uint64(n), access: access})
		index.add(open[len(open)-1])
		if len(open) > 50 {
			index.remove(open[0])
			index.remove(open[0])
			open = open[1:]
		}
		start, n, access = span()
		holds := func(r *Region) bool { return r.start <= start && start+uint64(n) <= r.end && r.access&access == access }
		got := index.find(start, n, access)
		if (got != nil) != slices.ContainsFunc(open, holds) || got != nil && (!holds(got) || !slices.Contains(open, got)) {
			t.Fatalf("for %d bytes from %d with %v it found %+v", n, start, access, got)
		}
	}
	for _, r := range open {
		index.remove(r)
	}
	if len(index.cells) != 0 {
		t.Errorf("%d cells are left", len(index.cells))
	}
}
