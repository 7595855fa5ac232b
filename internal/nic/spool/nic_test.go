package spool_test

import (
	"io"
	"testing"
	"testing/synctest"

	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/spool"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

func TestSenderCountsWhatIsDroppedOnce256MiBWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, route := fabric.New(), roce.Route{Src: verbs.GID{1}, Dst: verbs.GID{2}, Global: true}
		newDevice := func(gid verbs.GID, spools ...*spool.Spool) *engine.Device {
			d := must.Try(engine.New(engine.Config{Fabric: network, GIDs: []verbs.GID{gid}, MTU: 1024, Spools: spools}))(t)
			t.Cleanup(func() {
				d.Lock()
				defer d.Unlock()
				d.Close()
			})
			return d
		}
		r, w := io.Pipe()
		defer r.Close()
		s := spool.New(w)
		from, to := newDevice(route.Src), newDevice(route.Dst, s)
		arrived := 0
		to.Manage(func(*roce.Route, []byte) { arrived++ })
		send := func(wantArrived int, wantLost uint64) {
			t.Helper()
			from.Lock()
			from.SendMAD(route, make([]byte, 256))
			from.Unlock()
			var lost uint64
			from.Inspect(func() { lost = from.Counters().Lost })
			if arrived != wantArrived || lost != wantLost {
				t.Errorf("%d packets arrived and %d are lost, want %d and %d", arrived, lost, wantArrived, wantLost)
			}
		}

		s.Pretend(256<<20 - 2)
		_, _ = s.Write([]byte{0})
		send(1, 0)
		_, _ = s.Write([]byte{0})
		send(1, 1)
		must.Try(io.ReadFull(r, make([]byte, 2)))(t)
		synctest.Wait()
		send(2, 1)
	})
}
