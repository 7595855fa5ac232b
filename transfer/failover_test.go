package transfer

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// In simulated time these figures are exact, and do not depend on the machine.
func TestStripesFollowTheRates(t *testing.T) {
	skipIfShort(t)
	bothWays(t, func(w *world, write bool) {
		const size = 32 * mib
		one := w.railPair(size, gbps).mustMove(write)
		two := w.railPair(size, gbps, gbps).mustMove(write)
		must.Hold(float64(one)/float64(two) >= 1.9, "one path took %v, and two %v", one, two)
		p := w.railPair(size, gbps, 4*gbps)
		five := p.mustMove(write)
		must.Hold(float64(one)/float64(five) >= 0.9*5, "a rate of 1 took %v, and rates of 1 and 4 %v", one, five)
		must.Equal("the pair that is not joined", p.user.Stats()[1].Bytes, 0)
		must.Equal("connections", p.user.census().conns, 2)
	})
}

func TestAllPairsOfNICsAreUsed(t *testing.T) {
	simulate(t, func(w *world) {
		w.nic.Latency = 10 * time.Microsecond
		p := w.pairOf(w.host(3, Config{}), w.host(2, Config{}), 4*mib)
		p.mustMove(false)
		must.Equal("paths", len(p.user.Stats()), 6)
		for _, s := range p.user.Stats() {
			must.Hold(s.State == PathUp && s.Bytes > 0, "the path is %+v", s)
		}
	})
}

func TestNearNICsComeFirst(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(2, 4*mib)
		for i := range 4 {
			w.link(p.user.cards[i/2], p.owner.cards[i%2], softnic.Path{Rate: 10 * gbps})
		}
		must.OK(p.near.Prefer(p.user.cards[1].Name()))
		must.OK(p.far.Prefer(p.owner.cards[0].Name()))
		p.remote = p.open(must.Get(p.far.Grant(0, 4*mib, verbs.RemoteRead)))
		p.mustMove(false)
		before := p.user.Stats()
		must.OK(p.remote.Do(w.ctx, p.near.pages(false)[:48]))
		for i, s := range p.user.Stats() {
			must.Hold(before[i].Bytes > 0, "a long transfer left out path %d", i)
			must.Equal(fmt.Sprint("whether a short one took path ", i), s.Bytes > before[i].Bytes, i == 2)
		}
	})
}

// A fault breaks the first of two rails.
type fault struct {
	name         string
	strike, mend func(*pair)
	limit        time.Duration // The transfer may stall for less than this.
	rest         time.Duration // The rail is used again so long after it was mended.
}

const eventStall = 100 * time.Millisecond

var faults = []fault{
	{"local link", func(p *pair) { p.user.cards[0].SetLink(false) }, func(p *pair) { p.user.cards[0].SetLink(true) }, eventStall, time.Second},
	{"far link", func(p *pair) { p.owner.cards[0].SetLink(false) }, func(p *pair) { p.owner.cards[0].SetLink(true) }, eventStall, time.Second},
	{"local NIC", func(p *pair) { must.OK(p.user.cards[0].Close()) }, func(p *pair) { p.replug(p.user, 0) }, eventStall, 10 * time.Second},
	{"far NIC", func(p *pair) { must.OK(p.owner.cards[0].Close()) }, func(p *pair) { p.replug(p.owner, 0) }, eventStall, 10 * time.Second},
	{"silent path", func(p *pair) { p.link(p.user.cards[0], p.owner.cards[0], softnic.Path{Down: true}) }, func(*pair) {},
		760 * time.Millisecond, 10 * time.Second},
}

func TestWorkMovesAndReturns(t *testing.T) {
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			bothWays(t, func(w *world, write bool) {
				p := w.railPair(2*mib, gbps/2, gbps/2)
				healthy := p.mustMove(write)
				struck := start(func() error {
					time.Sleep(healthy / 2)
					f.strike(p)
					return nil
				})
				// The second half takes twice as long on one rail, which is no stall.
				stall := p.mustMove(write) - healthy*3/2
				must.OK(struck())
				must.Hold(stall < f.limit, "it stalled for %v", stall)
				lost := p.rail(0)
				must.Hold(lost.State == PathDown && lost.Err != nil && lost.Retries > 0, "the broken path is %+v", lost)

				f.mend(p)
				w.rails(p.user, p.owner, gbps/2, gbps/2)
				time.Sleep(f.rest)
				p.mustMove(write)
				back := p.rail(0)
				must.Hold(back.State == PathUp && back.Bytes > lost.Bytes+mib/2, "the mended path is %+v", back)
			})
		})
	}
}

func TestPathOfTheLongestRoundTripWorks(t *testing.T) {
	bothWays(t, func(w *world, write bool) {
		p := w.pair(1, 64*mib)
		w.link(p.user.cards[0], p.owner.cards[0], softnic.Path{Latency: 25 * time.Millisecond})
		p.mustMove(write)
		must.Equal("the requests that were sent again", p.rail(0).Retries, 0)
	})
}

func TestNewAddressIsFollowed(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(2, mib)
		p.mustMove(true)
		moved := netip.MustParseAddr("192.0.2.77")
		must.OK(p.owner.cards[0].SetAddrs(moved))
		time.Sleep(time.Millisecond)
		p.mustMove(true)
		p.owner.cards[1].SetLink(false)
		p.mustMove(true)
		must.Equal("the path's far end", p.rail(0).Peer.Addr(), moved)
	})
}

func TestLateWriteNeverReplacesANewerOne(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.railPair(mib, gbps, gbps)
		p.mustMove(true)
		must.OK(w.fabric.SetPath(p.user.cards[0], p.owner.cards[0], softnic.Path{Latency: 2 * time.Second}))
		p.mustMove(true)
		must.Hold(p.rail(0).Retries > 0, "no write was left on the slow path")
		p.mustMove(true)
		time.Sleep(5 * time.Second)
		must.Match("the memory, once the first copies have arrived", p.far.bytes, p.near.bytes)
	})
}

func TestCutNetworkFailsInTimeAndRecovers(t *testing.T) {
	bothWays(t, func(w *world, write bool) {
		p := w.railPair(mib, gbps, gbps)
		p.mustMove(write)
		for i := range 2 {
			w.link(p.user.cards[i], p.owner.cards[i], softnic.Path{Down: true})
		}
		ops := p.near.pages(write)
		took := timed(func() { must.Be(p.remote.Do(w.ctx, ops), ErrUnreachable) })
		must.Hold((took-defaultPeerTimeout).Abs() <= tickInterval, "it failed after %v", took)
		for _, op := range ops {
			must.Refuse(op.Err, "no path", "died")
			must.Equal("whether it warns of a late write", errors.As(op.Err, new(unfencedError)), write)
		}
		must.Be(must.Err(p.user.Open(w.ctx, p.grant.Ticket())), ErrUnreachable)
		must.Be(p.remote.Notify(w.ctx, nil), ErrUnreachable)
		w.rails(p.user, p.owner, gbps, gbps)
		must.Hold(p.mustMove(write) < time.Second, "it was slow to recover")
	})
}

func TestClosedOwnerSaysSo(t *testing.T) {
	bothWays(t, func(w *world, write bool) {
		p := w.railPair(4*mib, gbps)
		moved := start(func() error { return p.move(write) })
		time.Sleep(5 * time.Millisecond)
		must.OK(p.owner.Close())
		must.Hold(timed(func() { must.Refuse(moved(), "revoked", "closed") }) < 100*time.Millisecond, "it was slow to fail")
		must.Be(must.Err(p.grant.Notice(w.ctx)), ErrRevoked)
	})
}

func TestTicketFromBeforeARestartReadsNothing(t *testing.T) {
	bothKinds(t, func(w *world, trusted bool) {
		p := w.pair(1, page)
		g := p.owner.grantOf(trusted, verbs.RemoteRead, p.far.all())
		p.remote = p.open(g)
		p.mustMove(false)
		must.OK(p.owner.cards[0].Close()) // The host dies without a word.
		must.OK(p.owner.Close())
		w.replug(p.owner, 0)
		again := w.hostOn(p.owner.cards, Config{})
		again.grantOf(trusted, verbs.RemoteRead, must.Get(again.Register(p.far.bytes, verbs.RemoteRead)).Span(0, page))

		clear(p.near.bytes)
		must.Be(p.move(false), ErrUnreachable)

		// A card may give the new engine the old QP number, which the software NIC does only by chance.
		newRoster := peek(again, again.roster)
		p.user.lock()
		p.remote.peer.roster = newRoster
		p.user.unlock()
		err := p.move(false)
		must.Be(err, ErrRevoked)
		must.Refuse(err, "restarted")
		must.Match("what it read", p.near.bytes, make([]byte, page))
		old := g.Ticket()
		old.roster = string(newRoster.append(nil))
		must.Be(must.Err(w.host(1, Config{}).Open(w.ctx, old)), ErrRevoked)
	})
}

func TestDeadOwnerDelaysNoOther(t *testing.T) {
	simulate(t, func(w *world) {
		dead := w.pair(1, mib)
		live := w.pairOf(w.host(1, Config{}), dead.user, mib)
		dead.mustMove(true)
		must.OK(dead.owner.cards[0].Close())
		failed := start(func() error { return dead.move(true) })
		for range 6 {
			must.Equal("the time for the live owner", live.mustMove(true), 0)
			time.Sleep(time.Second)
		}
		must.Be(failed(), ErrUnreachable)
	})
}

func TestConnectionsAreMadeOnDemandSharedAndDropped(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		first, second := p.remote, p.open(must.Get(p.far.Grant(0, page, remoteAccess)))
		must.Equal("connections before any operation", p.user.census().conns, 0)
		p.mustMove(false)
		connOf := func(r *Remote) *conn { return peek(p.user, func() *conn { return r.peer.paths[0].conn }) }
		made := connOf(first)
		p.remote = second
		for range 10 { // The owner sees none of this traffic, and yet must keep the session.
			time.Sleep(idleTimeout / 2)
			p.mustMove(false)
		}
		must.Hold(p.user.census().conns == 1 && connOf(second) == made, "the connection was replaced")

		time.Sleep(idleTimeout + 2*sweepInterval)
		must.Equal("idle connections", p.user.census().conns+p.owner.census().inbound, 0)
		must.Equal("the path's state", p.rail(0).State, PathIdle)
		time.Sleep(2 * sessionTimeout)
		must.Equal("what the owner keeps", p.owner.census(), census{grants: 2})
		p.mustMove(true)
		must.OK(errors.Join(first.Close(), second.Close()))
		time.Sleep(2 * sessionTimeout)
		must.Equal("what the requester keeps", p.user.census(), census{})
	})
}

func TestRemoteOutlivesTheEnginesMemoryOfItsOwner(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		forget := func() {
			time.Sleep(3 * sessionTimeout)
			must.Equal("what the requester keeps", p.user.census(), census{})
		}
		revoked := must.Get(p.far.Grant(0, page, remoteAccess))
		first := p.grant.Ticket()
		ofRevoked, unused, closed := p.open(revoked), p.open(p.grant), p.open(p.grant)
		p.mustMove(true)
		must.OK(p.owner.cards[0].SetAddrs(netip.MustParseAddr("192.0.2.77"))) // No ticket has this address.
		p.mustMove(false)

		forget()
		p.mustMove(true)
		must.OK(must.Get(p.user.Open(w.ctx, first)).Close()) // It shares what the first Remote knows.
		forget()
		must.OK(p.remote.Notify(w.ctx, []byte("done")))
		must.Match("the notice", must.Get(p.grant.Notice(w.ctx)), []byte("done"))
		forget()
		must.OK(revoked.Revoke())
		must.Be(must.Err(ofRevoked.ReadAt(make([]byte, 1), 0)), ErrRevoked)
		forget()
		must.OK(closed.Close())
		must.Be(must.Err(closed.ReadAt(make([]byte, 1), 0)), os.ErrClosed)
		must.Be(closed.Notify(w.ctx, nil), os.ErrClosed)
		must.Be(closed.Do(w.ctx, []Op{{Local: p.near.Span(0, 0)}}), os.ErrClosed)
		must.Equal("what the use of a closed Remote leaves", p.user.census(), census{})
		must.OK(p.user.Close())
		must.Be(unused.Notify(w.ctx, nil), os.ErrClosed)
	})
}

func TestBusyPeersTakeTurnsAtMaxConns(t *testing.T) {
	skipIfShort(t)
	for _, limited := range []string{"owner", "requester"} {
		t.Run(limited, func(t *testing.T) {
			simulate(t, func(w *world) {
				const limit = 2
				hub := w.host(1, Config{MaxConns: limit, PeerTimeout: time.Second})
				var moves []func() error
				for range 5 { // Each needs 1.7 s, so none can wait for another to finish.
					owner, user := hub, w.host(1, Config{PeerTimeout: time.Second})
					if limited == "requester" {
						owner, user = user, owner
					}
					w.rails(user, owner, 10e6)
					p := w.pairOf(owner, user, 2*mib)
					moves = append(moves, start(func() error { p.mustMove(true); return nil }))
				}
				for range 100 {
					time.Sleep(33 * time.Millisecond)
					hub.lock()
					conns := hub.dialed + hub.accepted
					hub.unlock()
					must.Hold(conns <= limit, "it has %d connections", conns)
				}
				for _, moved := range moves {
					must.OK(moved())
				}
			})
		})
	}
}

// repeat moves all of the memory for about that long, and returns the mean time of a move.
func (p *pair) repeat(write bool, period time.Duration) time.Duration {
	start, moves := time.Now(), 0
	for ; time.Since(start) < period; moves++ {
		must.OK(p.move(write))
	}
	return time.Since(start) / time.Duration(moves)
}

// At a card's rates a whole batch fits in the windows, so those cannot divide it.
func TestShortBatchesFollowTheRates(t *testing.T) {
	skipIfShort(t)
	bothWays(t, func(w *world, write bool) {
		mean := func(rates ...int64) float64 {
			p := w.railPair(16*mib, rates...)
			p.repeat(write, 5*time.Millisecond)
			return float64(p.repeat(write, 5*time.Millisecond))
		}
		one, five := mean(25*gbps), mean(25*gbps, 100*gbps)
		must.Hold(one/five >= 0.9*5, "rates of 1 and 4 give %.2f times the first", one/five)
	})
}

func TestSickPathCostsLittle(t *testing.T) {
	skipIfShort(t)
	for name, sick := range map[string]softnic.Path{
		"slow":   {Rate: 1e6},
		"lossy":  {Rate: gbps / 10, Faults: softnic.Faults{Loss: 0.3}},
		"narrow": {Rate: gbps / 10, MTU: 1024}, // Its probes pass, and its data does not.
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(w *world, write bool) {
				p := w.railPair(mib/4, gbps/10, gbps/10)
				both := p.repeat(write, 100*time.Millisecond)
				w.link(p.user.cards[0], p.owner.cards[0], sick)
				p.mustMove(write)
				mean := p.repeat(write, 10*time.Second)
				must.Hold(mean < 2*both*5/4, "a batch takes %v, and on two healthy paths %v", mean, both)
			})
		})
	}
}

func TestOnlyNICIsFollowedWhenItReturns(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, page)
		p.mustMove(true)
		must.OK(p.owner.cards[0].Close())
		w.replug(p.owner, 0)
		p.mustMove(true)
		must.OK(p.owner.cards[0].SetAddrs(netip.MustParseAddr("192.0.2.77")))
		p.mustMove(false)
		p.open(p.grant)
	})
}

// Either way the owner would otherwise count the remote for as long as the two stay connected.
func TestRemoteClosedInAnOutageIsReleased(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.railPair(page, gbps)
		p.mustMove(true)
		second := p.open(p.grant)
		w.link(p.user.cards[0], p.owner.cards[0], softnic.Path{Down: true})
		must.Be(second.Do(w.ctx, p.near.pages(true)), ErrUnreachable)
		must.OK(second.Close())
		w.rails(p.user, p.owner, gbps)
		time.Sleep(time.Second)
		must.Equal("holders after an unfenced write", p.owner.census().holds, 1)

		// The request is repeated after the release, since its answer is late.
		must.OK(w.fabric.SetPath(p.owner.cards[0], p.user.cards[0], softnic.Path{Latency: 300 * time.Millisecond}))
		ctx, cancel := context.WithTimeout(w.ctx, time.Millisecond)
		defer cancel()
		must.Be(must.Err(p.user.Open(ctx, p.grant.Ticket())), context.DeadlineExceeded)
		time.Sleep(time.Second)
		must.Equal("holders after a cancelled Open", p.owner.census().holds, 1)
	})
}
