package transfer

import (
	"slices"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

// everyOther returns n spans of 100 bytes, with gaps between them.
func (m memory) everyOther(n int) (spans []Span) {
	for i := range int64(n) {
		spans = append(spans, m.Span(100+200*i, 100))
	}
	return spans
}

func TestWindowsAreTakenWhereTheyCostLess(t *testing.T) {
	simulate(t, func(w *world) {
		h := w.host(2, Config{})
		m := h.memory(2*mib, 0)
		readOnly := must.Get(h.Register(m.bytes, verbs.RemoteRead))
		for what, c := range map[string]struct {
			spans   []Span
			windows int
		}{
			"a few short spans":     {m.everyOther(minWindowSpans - 1), 0},
			"more":                  {m.everyOther(minWindowSpans), minWindowSpans},
			"the most":              {m.everyOther(maxWindows / 2), maxWindows / 2},
			"too many":              {m.everyOther(maxWindows/2 + 1), 0},
			"a long span":           {[]Span{m.all()}, 1},
			"one that is read-only": {[]Span{m.all(), readOnly.Span(0, 1)}, 0},
		} {
			g := h.grantOf(false, verbs.RemoteRead, c.spans...)
			must.Equal("the windows for "+what, len(g.windows), c.windows)
			must.Equal("whether it has MRs", len(g.regs) > 0, c.windows == 0)
			must.OK(g.Revoke())
		}
		pieces := windowSpans([]Span{m.Span(5, 2*maxWindowLen+1)}, 1)
		want := []Span{m.Span(5, maxWindowLen), m.Span(5+maxWindowLen, maxWindowLen), m.Span(5+2*maxWindowLen, 1)}
		must.Hold(slices.Equal(pieces, want), "a very long span has the windows %v", pieces)
	})
}

func TestWindowsEnforceAGrant(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		private := p.owner.memory(page, 5)
		before := slices.Clone(private.bytes)
		g := p.owner.grantOf(false, verbs.RemoteRead, private.everyOther(minWindowSpans)...)
		remote := p.open(g)
		must.Equal("the address that the peer learns", remote.table.extents[1].addr, 0)
		// A refusal ends the connection, and the next has other keys.
		key := func() uint32 {
			must.Get(remote.ReadAt(make([]byte, 1), 0))
			return peek(p.user, func() uint32 { return remote.keysOn(remote.peer.paths[0].conn)[1] })
		}
		must.Equal("a read of the range", p.rawRequest(verbs.OpRead, 0, key(), 100), verbs.StatusSuccess)
		must.Match("what it read", p.near.bytes[:100], before[300:400])
		stranger := w.pairOf(p.owner, w.host(1, Config{}), page)
		for what, status := range map[string]verbs.Status{
			"a read of a byte before":  p.rawRequest(verbs.OpRead, ^uint64(0), key(), 1),
			"a read of a byte after":   p.rawRequest(verbs.OpRead, 0, key(), 101),
			"a write":                  p.rawRequest(verbs.OpWrite, 0, key(), 1),
			"a read by another engine": stranger.rawRequest(verbs.OpRead, 0, key(), 1),
		} {
			must.Equal(what, status, verbs.StatusRemoteAccess)
		}
		last := key()
		must.OK(g.Revoke())
		must.Equal("a read after Revoke", p.rawRequest(verbs.OpRead, 0, last, 1), verbs.StatusRemoteAccess)
		must.Match("the memory", private.bytes, before)
	})
}

func TestWindowsAreReusedAndPinNothing(t *testing.T) {
	simulate(t, func(w *world) {
		w.nic.MemlockLimit = 3 * mib
		p := w.pair(1, 2*mib)
		const spans = 2*keysPerMessage + 1
		for range 3 {
			g := p.owner.grantOf(false, verbs.RemoteRead, p.far.everyOther(spans)...)
			must.OK(p.open(g).Do(w.ctx, []Op{{Local: p.near.Span(0, 100), Off: (spans - 1) * 100}}))
			must.Match("the last span", p.near.bytes[:100], p.far.bytes[200*spans-100:][:100])
			must.Equal("the windows that are bound", p.owner.census().windows, spans)
			must.OK(g.Revoke())
			must.Equal("those that are spare", peek(p.owner, func() int { return len(p.owner.nics[0].device.binder.spare) }), spans)
		}
		must.Equal("requests that were repeated", p.rail(0).Retries, 0)
	})
}

func TestWaitForKeysDelaysNoOtherGrant(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, mib)
		p.mustMove(false)
		remote := p.open(p.owner.grantOf(false, verbs.RemoteRead, p.far.all()))
		turn := peek(p.owner, func() chan struct{} { return p.owner.nics[0].device.binder.turn })
		turn <- struct{}{}
		waited := start(func() error { return must.Err(remote.ReadAt(make([]byte, 1), 0)) })
		time.Sleep(100 * time.Millisecond)
		must.Equal("the time for the grant that has its keys", p.mustMove(false), 0)
		<-turn
		must.OK(waited())
	})
}
