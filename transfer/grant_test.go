package transfer

import (
	"context"
	"math"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// rawRequest posts one request on the remote's connection, past the library's checks, and returns its status.
func (p *pair) rawRequest(op verbs.Op, addr uint64, rkey uint32, n int) verbs.Status {
	p.mustMove(false) // This makes a connection, if the last request has failed one.
	e := p.user.Engine
	e.lock()
	defer e.unlock()
	c := p.remote.peer.paths[0].conn
	buf := verbs.SGE{Addr: p.near.reg.addr, Len: uint32(n), LKey: p.near.reg.mrs[0].lkey}
	must.Get(c.qp.PostSend(verbs.SendWR{Op: op, Buf: buf, Remote: verbs.RemoteBuf{Addr: addr, RKey: rkey}}))
	var wcs [1]verbs.WC
	must.Equal("completions", must.Get(c.device.cq.Poll(wcs[:])), 1)
	return wcs[0].Status
}

func TestNICsEnforceAGrant(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		private := p.owner.memory(4*page, 5)
		before := slices.Clone(private.bytes)
		g := p.owner.grantOf(false, verbs.RemoteRead, private.Span(100, 200), private.Span(page, page))
		table := p.open(g).table
		addr, rkey := table.extents[0].addr, table.rkey(0, 0)

		must.Equal("a read of the range", p.rawRequest(verbs.OpRead, addr, rkey, 200), verbs.StatusSuccess)
		must.Match("what it read", p.near.bytes[:200], before[100:300])
		for what, status := range map[string]verbs.Status{
			"a read of a byte before":           p.rawRequest(verbs.OpRead, addr-1, rkey, 1),
			"a read of a byte after":            p.rawRequest(verbs.OpRead, addr, rkey, 201),
			"a write":                           p.rawRequest(verbs.OpWrite, addr, rkey, 1),
			"a read with the region's key":      p.rawRequest(verbs.OpRead, addr, private.reg.mrs[0].rkey, 1),
			"a read with the other range's key": p.rawRequest(verbs.OpRead, addr, table.rkey(1, 0), 1),
		} {
			must.Equal(what, status, verbs.StatusRemoteAccess)
		}
		must.OK(g.Revoke())
		must.Equal("a read after Revoke", p.rawRequest(verbs.OpRead, addr, rkey, 1), verbs.StatusRemoteAccess)
		must.Match("the memory", private.bytes, before)
	})
}

func TestOnlyAGrantOfMRsPinsMore(t *testing.T) {
	simulate(t, func(w *world) {
		w.nic.MemlockLimit = 4 * mib
		h := w.host(2, Config{})
		m := must.Get(h.Register(make([]byte, 2*mib), verbs.RemoteRead))
		halves := []Span{m.Span(mib, mib), m.Span(0, mib)}
		must.Be(must.Err(h.Grant(GrantConfig{Spans: halves, Access: verbs.RemoteRead})), syscall.ENOMEM)
		for range 3 { // Neither the refusal nor a revoked grant keeps anything pinned.
			must.OK(h.grantOf(false, verbs.RemoteRead, halves[0]).Revoke())
		}
		g := h.grantOf(true, verbs.RemoteRead, halves...)
		must.Be(m.Close(), syscall.EBUSY)
		must.OK(g.Revoke())
		must.OK(m.Close())
	})
}

func TestRevokeStopsOnlyItsOwnGrant(t *testing.T) {
	for name, confirms := range map[string]bool{"the peer confirms": true, "the peer is cut off": false} {
		t.Run(name, func(t *testing.T) {
			bothKinds(t, func(w *world, trusted bool) {
				p := w.railPair(4*mib, gbps)
				target, source := p.owner.memory(4*mib, 3), p.user.memory(4*mib, 4)
				g := p.owner.grantOf(trusted, verbs.RemoteWrite, target.all())
				remote := p.open(g)
				other := start(func() error { return p.move(true) })
				revoked := start(func() error { return remote.Do(w.ctx, source.pages(true)) })
				time.Sleep(10 * time.Millisecond)
				if !confirms { // Its writes are still under way when Revoke returns.
					must.OK(w.fabric.SetPath(p.user.cards[0], p.owner.cards[0], softnic.Path{Latency: 200 * time.Millisecond}))
					must.OK(w.fabric.SetPath(p.owner.cards[0], p.user.cards[0], softnic.Path{Down: true}))
				}
				took := timed(func() { must.OK(g.Revoke()) })
				must.Hold(took <= recallTimeout+tickInterval, "Revoke took %v", took)
				clear(target.bytes)
				w.rails(p.user, p.owner, gbps)

				must.Be(revoked(), ErrRevoked)
				must.OK(other())
				must.Match("the other grant", p.far.bytes, p.near.bytes)
				must.Equal("whether its work was replayed", p.rail(0).Retries > 0, !confirms)
				must.Be(remote.Do(w.ctx, source.pages(true)), ErrRevoked)
				must.Be(must.Err(p.user.Open(w.ctx, g.Ticket())), ErrRevoked)
				time.Sleep(time.Second)
				must.Match("the revoked range", target.bytes, make([]byte, 4*mib))
			})
		})
	}
}

// The peer is idle, so no request of its fails, and it hears of neither the revocation nor the closing.
func TestTrustedGrantStaysRevokedForAPeerThatMissedIt(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.railPair(page, gbps)
		g := p.owner.grantOf(true, verbs.RemoteWrite, p.far.all())
		remote := p.open(g)
		p.mustMove(true)
		w.link(p.user.cards[0], p.owner.cards[0], softnic.Path{Down: true})
		must.OK(g.Revoke())
		time.Sleep(2 * time.Second)
		w.rails(p.user, p.owner, gbps)
		clear(p.far.bytes)
		must.Be(remote.Do(w.ctx, p.near.pages(true)), ErrRevoked)
		must.Match("the revoked range", p.far.bytes, make([]byte, page))
		p.mustMove(true)
	})
}

// Any holder of a ticket knows its owner's ID, and can write a ticket that gives that ID other addresses.
func TestTicketCannotRedirectAnother(t *testing.T) {
	for name, forgedFirst := range map[string]bool{"before": true, "after": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				owner, user, forger := w.host(1, Config{}), w.host(1, Config{}), w.host(1, Config{})
				elsewhere := peek(forger, forger.roster)
				elsewhere.version = math.MaxUint32
				forged := Ticket{owner: owner.id, secret: newSecret(), roster: string(elsewhere.append(nil))}
				var p *pair
				if !forgedFirst {
					p = w.pairOf(owner, user, page)
				}
				must.Be(must.Err(user.Open(w.ctx, forged)), ErrRevoked)
				if forgedFirst {
					p = w.pairOf(owner, user, page)
				}
				p.mustMove(true)
			})
		})
	}
}

func TestGrantExpires(t *testing.T) {
	bothKinds(t, func(w *world, trusted bool) {
		p := w.pair(1, page)
		g := must.Get(p.owner.Grant(GrantConfig{
			Spans: []Span{p.far.all()}, Access: verbs.RemoteRead, Expiry: time.Minute, Trusted: trusted,
		}))
		p.remote = p.open(g)
		time.Sleep(59 * time.Second)
		p.mustMove(false)
		must.Equal("the wait for a notice", timed(func() { must.Be(must.Err(g.Notice(w.ctx)), ErrRevoked) }), time.Second)
		must.Be(p.move(false), ErrRevoked)
		must.OK(g.Revoke())
	})
}

func TestEachNoticeArrivesOnce(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(2, page)
		for i, card := range slices.Concat(p.owner.cards, p.user.cards) {
			card.SetFaults(softnic.Faults{Loss: 0.3, Duplicate: 0.3, Reorder: 0.3, Seed: uint64(i)})
		}
		for i := range byte(100) {
			must.OK(p.remote.Notify(w.ctx, []byte{i}))
		}
		must.OK(p.grant.Revoke())
		for i := range byte(100) {
			must.Match("the notice", must.Get(p.grant.Notice(w.ctx)), []byte{i})
		}
		must.Be(must.Err(p.grant.Notice(w.ctx)), ErrRevoked)
		must.Be(p.remote.Notify(w.ctx, nil), ErrRevoked)
	})
}

func TestNoticeThatCausesARevocationSucceeds(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		must.OK(w.fabric.SetPath(p.owner.cards[0], p.user.cards[0], softnic.Path{Down: true}))
		notified := start(func() error { return p.remote.Notify(w.ctx, nil) })
		must.Get(p.grant.Notice(w.ctx))
		must.OK(p.grant.Revoke())
		w.link(p.owner.cards[0], p.user.cards[0], softnic.Path{})
		must.OK(notified())
	})
}

func TestContextsEndWaits(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		p.owner.cards[0].SetLink(false)
		for _, wait := range []func(context.Context) error{
			func(ctx context.Context) error { return must.Err(p.grant.Notice(ctx)) },
			func(ctx context.Context) error { return must.Err(p.user.Open(ctx, p.grant.Ticket())) },
			func(ctx context.Context) error { return p.remote.Notify(ctx, nil) },
			func(ctx context.Context) error { return p.remote.Do(ctx, p.near.pages(true)) },
		} {
			ctx, cancel := context.WithTimeout(w.ctx, time.Second)
			must.Equal("the wait", timed(func() { must.Be(wait(ctx), context.DeadlineExceeded) }), time.Second)
			cancel()
		}
	})
}
