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
	time.Sleep(idleTimeout + sessionTimeout + 3*sweepInterval)
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return footprint{int(stats.HeapAlloc), runtime.NumGoroutine()}
}

// readFromOwners opens a ticket of each of n new owners, ten a second, and reads through it. The owners
// share the requester's heap, so they are closed at once.
func readFromOwners(w *world, user *host, card *softnic.NIC, n int) (remotes []*Remote) {
	for range n {
		owner := &host{Engine: must.Get(New(Config{Devices: []string{card.Name()}}))}
		remote := must.Get(user.Open(w.ctx, owner.grantOf(true, verbs.RemoteRead, owner.memory(page, 0).all()).Ticket()))
		must.Get(remote.ReadAt(make([]byte, page), 0))
		remotes = append(remotes, remote)
		must.OK(owner.Close())
		time.Sleep(sweepInterval / 10)
	}
	return remotes
}

func TestMemoryIsFlatFromTenToAThousandPeers(t *testing.T) {
	skipIfShort(t)
	simulate(t, func(w *world) {
		user, card := w.host(1, Config{}), w.card(softnic.Config{})
		remotes := readFromOwners(w, user, card, 10)
		few := measureFootprint()
		remotes = append(remotes, readFromOwners(w, user, card, 990)...)
		held := measureFootprint()
		runtime.KeepAlive(remotes)
		many := measureFootprint() // The Remotes are still open, but only the engine could be keeping them.

		each := (held.heap - many.heap) / len(remotes)
		t.Logf("the heap has %d bytes with Remotes of 10 owners, and %d with 1,000. The engine keeps %d of those, and the user %d for each",
			few.heap, held.heap, many.heap, each)
		must.Hold(many.heap-few.heap < 256<<10 && held.goroutines <= few.goroutines, "%+v grew to %+v", few, many)
		must.Hold(each < 512, "an idle Remote takes %d bytes", each)
	})
}
