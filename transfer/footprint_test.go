package transfer

import (
	"runtime"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// A footprint is what the process holds once the engines have swept.
type footprint struct{ heap, goroutines int }

func measureFootprint() footprint {
	time.Sleep(idleTimeout + 2*sweepInterval)
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return footprint{int(stats.HeapAlloc), runtime.NumGoroutine()}
}

// readFromOwners opens a ticket of each of n new owners, ten a second, and reads through it. The owners
// share the requester's heap, so they are closed at once.
func readFromOwners(w *world, user *host, card *softnic.NIC, n int, opened func(*Remote)) {
	for range n {
		owner := &host{Engine: must.Get(New(Config{Devices: []string{card.Name()}}))}
		remote := must.Get(user.Open(w.ctx, owner.grantOf(true, verbs.RemoteRead, owner.memory(page, 0).all()).Ticket()))
		must.Get(remote.ReadAt(make([]byte, page), 0))
		opened(remote)
		must.OK(owner.Close())
		time.Sleep(sweepInterval / 10)
	}
}

func TestMemoryIsFlatFromTenToAThousandPeers(t *testing.T) {
	skipIfShort(t)
	simulate(t, func(w *world) {
		user, card := w.host(1, Config{}), w.card(softnic.Config{})
		closeRemote := func(r *Remote) { must.OK(r.Close()) }
		readFromOwners(w, user, card, 10, closeRemote)
		few := measureFootprint()
		readFromOwners(w, user, card, 990, closeRemote)
		many := measureFootprint()
		t.Logf("the heap has %d bytes after the tickets of 10 owners, and %d after 1,000", few.heap, many.heap)
		must.Hold(many.heap-few.heap < 128<<10 && many.goroutines <= few.goroutines, "%+v grew to %+v", few, many)

		readFromOwners(w, user, card, 1000, func(*Remote) {})
		held := measureFootprint()
		each := (held.heap - many.heap) / 1000
		t.Logf("a Remote that is left open, with an owner of its own, takes %d bytes", each)
		must.Equal("the owners that it knows", user.census().peers, 1000)
		must.Hold(each < 2<<10 && held.goroutines <= few.goroutines, "open Remotes grew %+v to %+v", many, held)
	})
}
