package transfer

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

const (
	page = 4 << 10
	mib  = 1 << 20
	gbps = 1e9
)

// A world is a fabric, and all that must be closed with it. Its helpers fail through package must.
type world struct {
	ctx      context.Context
	fabric   *softnic.Fabric
	nic      softnic.Config // New hosts' NICs follow it.
	cleanups []func() error
}

// inWorld runs f in real time.
func inWorld(tb testing.TB, f func(*world)) {
	tb.Helper()
	w := &world{ctx: tb.Context(), fabric: softnic.NewFabric()}
	err := must.Catch(func() { f(w) })
	for _, cleanup := range slices.Backward(w.cleanups) {
		err = errors.Join(err, cleanup())
	}
	must.Succeed(tb, err)
}

// simulate runs f in simulated time, which also fails if a goroutine is left.
func simulate(t *testing.T, f func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { inWorld(t, f) })
}

// A host is an engine with its NICs.
type host struct {
	*Engine
	cards []*softnic.NIC
}

func (w *world) card(config softnic.Config) *softnic.NIC {
	config.Fabric = w.fabric
	card := must.Get(softnic.New(config))
	w.cleanups = append(w.cleanups, card.Close)
	return card
}

func (w *world) host(nics int, config Config) *host {
	var cards []*softnic.NIC
	for range nics {
		cards = append(cards, w.card(w.nic))
	}
	return w.hostOn(cards, config)
}

func (w *world) hostOn(cards []*softnic.NIC, config Config) *host {
	for _, card := range cards {
		config.Devices = append(config.Devices, card.Name())
	}
	h := &host{must.Get(New(config)), cards}
	w.cleanups = append(w.cleanups, h.Close)
	return h
}

// replug puts a new NIC in the place of one that was closed.
func (w *world) replug(h *host, i int) {
	h.cards[i] = w.card(softnic.Config{Name: h.cards[i].Name(), Addr: h.cards[i].Addr()})
}

// link sets both directions between two NICs.
func (w *world) link(a, b *softnic.NIC, p softnic.Path) {
	must.OK(w.fabric.SetPath(a, b, p))
	must.OK(w.fabric.SetPath(b, a, p))
}

// rails joins each NIC of a to the same of b at a rate, and to no other.
func (w *world) rails(a, b *host, rates ...int64) {
	for i, near := range a.cards {
		for j, far := range b.cards {
			w.link(near, far, softnic.Path{Rate: rates[i], Latency: 5 * time.Microsecond, Down: i != j})
		}
	}
}

// memory is a region with its bytes.
type memory struct {
	*Region
	bytes []byte
}

func noise(n int, seed uint64) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b)
	return b
}

func (h *host) memory(n int, seed uint64) memory {
	b := noise(n, seed)
	return memory{must.Get(h.Register(b, remoteAccess)), b}
}

func (m memory) all() Span { return m.Span(0, m.size) }

// A pair is a requester that has opened all of an owner's memory, and has as much itself.
type pair struct {
	*world
	owner, user *host
	far, near   memory
	grant       *Grant
	remote      *Remote
}

func (w *world) pair(nics, size int) *pair {
	return w.pairOf(w.host(nics, Config{}), w.host(nics, Config{}), size)
}

func (w *world) pairOf(owner, user *host, size int) *pair {
	p := &pair{world: w, owner: owner, user: user, far: owner.memory(size, 1), near: user.memory(size, 2)}
	p.grant = must.Get(p.far.Grant(0, int64(size), remoteAccess))
	p.remote = p.open(p.grant)
	return p
}

// railPair has a rail for each rate.
func (w *world) railPair(size int, rates ...int64) *pair {
	owner, user := w.host(len(rates), Config{}), w.host(len(rates), Config{})
	w.rails(user, owner, rates...)
	return w.pairOf(owner, user, size)
}

func (p *pair) open(g *Grant) *Remote { return must.Get(p.user.Open(p.ctx, g.Ticket())) }

// move reads or writes all of the memory.
func (p *pair) move(write bool) error {
	return p.remote.Do(p.ctx, []Op{{Write: write, Local: p.near.all()}})
}

// mustMove changes the source, moves it and compares. It returns how long the move took.
func (p *pair) mustMove(write bool) time.Duration {
	source := p.far.bytes
	if write {
		source = p.near.bytes
	}
	for i := 0; i < len(source); i += 512 {
		source[i]++
	}
	took := timed(func() { must.OK(p.move(write)) })
	must.Match("the copy", p.near.bytes, p.far.bytes)
	return took
}

// rail returns the stats of the path between the ith NICs.
func (p *pair) rail(i int) PathStats { return p.user.Stats()[i*len(p.owner.cards)+i] }

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// start runs f beside the test, and returns a function that waits for its error.
func start(f func() error) func() error {
	ended := make(chan error, 1)
	go func() { ended <- must.Catch(func() { must.OK(f()) }) }()
	return func() error { return <-ended }
}

// bothWays runs a test for reads and for writes.
func bothWays(t *testing.T, f func(w *world, write bool)) {
	t.Run("read", func(t *testing.T) { simulate(t, func(w *world) { f(w, false) }) })
	t.Run("write", func(t *testing.T) { simulate(t, func(w *world) { f(w, true) }) })
}

// bothKinds runs a test for enforced grants and for trusted ones.
func bothKinds(t *testing.T, f func(w *world, trusted bool)) {
	t.Run("enforced", func(t *testing.T) { simulate(t, func(w *world) { f(w, false) }) })
	t.Run("trusted", func(t *testing.T) { simulate(t, func(w *world) { f(w, true) }) })
}

// peek reads an engine's state under its lock. Even in simulated time, its timer runs beside the test.
func peek[T any](h *host, read func() T) T {
	h.lock()
	defer h.unlock()
	return read()
}

// census counts what an engine holds.
type census struct{ conns, inbound, peers, sessions, holds, grants, calls, inFlight, ahs, windows int }

func (e *Engine) census() census {
	e.lock()
	defer e.unlock()
	c := census{
		conns: len(e.conns), inbound: len(e.inbound), peers: max(len(e.peers), len(e.peersByOrigin)), sessions: len(e.sessions),
		holds: e.holds, grants: len(e.grants), calls: len(e.calls),
	}
	for _, g := range e.grants {
		for _, b := range g.bindings {
			c.windows += len(b.windows)
		}
	}
	for _, n := range e.nics {
		if n.device != nil {
			c.inFlight += n.device.inFlight
			c.ahs += len(n.device.socket.ahs)
		}
	}
	return c
}

func (h *host) grantOf(trusted bool, access verbs.Access, spans ...Span) *Grant {
	return must.Get(h.Grant(GrantConfig{Spans: spans, Access: access, Trusted: trusted}))
}

// skipIfShort is for a test that is slow under the race detector.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow")
	}
}
