package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const (
	// idleTimeout is how long a connection or an AH is kept without use.
	idleTimeout = 30 * time.Second
	// keepAliveInterval is how often a requester that has connections shows the owner that it lives.
	keepAliveInterval = sessionTimeout / 4
	// maxProbeInterval bounds the wait between two probes of a path, which doubles from one tick.
	maxProbeInterval = 500 * time.Millisecond
)

// An origin is what a ticket says of its owner. Tickets share a peer only if they agree in all of it.
// Anybody can write a ticket with another's ID and other addresses, and would then get the secrets
// and the data of that owner's real tickets.
type origin struct {
	owner uint64
	nics  string // It is the encoded roster.
}

// A peer is what a requester knows of one owner.
type peer struct {
	origin
	engine *Engine
	id     uint64 // The owner knows the requester by it.
	roster roster // It starts as the origin's, and then changes only by the owner's word.
	paths  []path // There is one for each pair of NICs, ordered by ours and then by the owner's.
	heard  *path  // The owner answered on it last. It is nil if it may have failed since.

	session     uint64 // It is 0 if there is none.
	minSession  uint64 // Lower ones have ended.
	keptAliveAt time.Duration
	usedAt      time.Duration // A remote was used then, or a connection existed.
	strangers   nicSet        // Another engine has answered at these addresses of the roster.
	gone        error         // It says why nothing more can be asked of the owner.

	remotes map[uint64]*Remote
	batches map[*batch]struct{}
	queue   fifo[*batch] // These have something to post, and take turns.
	isReady bool         // It is in Engine.ready.
	up      int          // So many paths have a connection that carries requests.
	// unfenced counts connections that failed with writes in flight, and that the owner has not
	// confirmed as closed. Nothing is posted meanwhile, so no late write can replace a newer one.
	unfenced   int
	unreleased []uint64 // These remotes have closed meanwhile.
	progressAt time.Duration
	waiter     waiter
}

// A path is one of our NICs and one of the owner's.
type path struct {
	peer *peer
	id   pathID
	conn *conn // It is nil unless one is up or being made.
	err  error // It says why the path does not work.

	probeAt, probeInterval time.Duration
	meter                  meter

	bytes, ops, retries int64
	latency             time.Duration
	sampledAt           time.Duration
}

// findPeer returns the owner of a ticket.
func (e *Engine) findPeer(t Ticket) *peer {
	from := origin{t.owner, t.roster}
	p := e.peersByOrigin[from]
	if p == nil {
		p = &peer{
			origin: from, engine: e, id: random(), roster: t.nics(),
			remotes: make(map[uint64]*Remote), batches: make(map[*batch]struct{}),
		}
		for near := range e.nics {
			for far := range p.roster.addresses {
				p.paths = append(p.paths, path{peer: p, id: makePathID(near, far)})
			}
		}
		e.peers[p.id] = p
		e.peersByOrigin[from] = p
	}
	return p
}

// isPossible reports whether one of our NICs speaks the protocol of one of the owner's.
func (p *peer) isPossible() bool {
	for i := range p.paths {
		if p.paths[i].isPossible() {
			return true
		}
	}
	return false
}

// adopt takes a roster if it is newer. It reports whether that can be the owner's at all.
func (p *peer) adopt(r roster) bool {
	if len(r.addresses) != len(p.roster.addresses) {
		return false
	}
	if r.version > p.roster.version {
		p.roster = r
		p.strangers = 0
		if errors.Is(p.gone, errRestarted) {
			p.gone = nil // The strangers had taken only its old addresses.
		}
	}
	return true
}

func (p *peer) message(k kind, object uint64) *message {
	return &message{header: header{Kind: k, Owner: p.owner, Peer: p.id, Object: object}}
}

func (p *peer) sendOnce(m *message) {
	if p.heard != nil && p.heard.route().nic.isUp() {
		p.heard.sendOnce(m)
	} else {
		p.broadcast(m)
	}
}

func (p *peer) broadcast(m *message) {
	for i := range p.paths {
		p.paths[i].sendOnce(m)
	}
}

func (pa *path) route() route {
	return route{pa.peer.engine.nics[pa.id.near()], pa.peer.roster.addresses[pa.id.far()]}
}

func (pa *path) isPossible() bool {
	r := pa.route()
	return r.nic.address.mayReach(r.to.place)
}

func (pa *path) sendOnce(m *message) {
	if pa.isPossible() {
		m.Path = pa.id
		pa.route().send(m)
	}
}

// broadcast makes a path a destination, for the request that must take no other.
func (pa *path) broadcast(m *message) { pa.sendOnce(m) }

// call is Engine.call to the owner, by any path.
func (p *peer) call(m *message, timeout time.Duration, done func(*message, error)) *call {
	if p.gone != nil {
		done(nil, p.gone)
		return nil
	}
	return p.engine.call(p, m, timeout, func(reply *message, err error) {
		if errors.Is(err, errNoAnswer) {
			err = p.unreachable(timeout)
		}
		done(reply, err)
	})
}

// unreachable returns the error for having waited that long, with the most telling fault of a path.
func (p *peer) unreachable(waited time.Duration) error {
	cause := errNoAnswer
	for i := range p.paths {
		if err := p.paths[i].fault(); err != nil && !errors.Is(err, errNoAnswer) {
			cause = err
		}
	}
	// The cause is only quoted: it must not pass for the outcome of the operation.
	return fmt.Errorf("%w at %v for %v: it has died or restarted, or the network is cut (%s)",
		ErrUnreachable, p.roster.addresses[0].gid.Addr(), waited, cause.Error())
}

// receive acts on a request of the owner, and on what any reply says of the owner and the path.
func (p *peer) receive(m *message, from route) {
	if m.Status == statusRequest {
		p.serve(m, from)
		return
	}
	far := len(p.roster.addresses)
	if m.Path.near() != from.nic.index || m.Path.far() >= far {
		return
	}
	pa := &p.paths[m.Path.near()*far+m.Path.far()]
	if m.Status == statusStranger {
		// A NIC that was unplugged can leave its address to another engine. So it takes all to show a restart.
		if from.to.qpn == pa.route().to.qpn {
			p.strangers |= 1 << m.Path.far()
		}
		if p.strangers == allNICs>>(maxNICs-far) {
			p.fail(errRestarted)
		}
		return
	}
	p.heard = pa
	switch {
	case m.Session != p.session || p.session == 0:
	case m.Status == statusStale:
		p.minSession = p.session + 1
		p.setSession(0)
	case m.Kind == kindProbe && m.Call == 0 && pa.conn == nil && from.nic.isUp():
		pa.dial()
	}
}

func (p *peer) serve(m *message, from route) {
	switch m.Kind {
	case kindRecall:
		r := p.remotes[m.Object]
		if r != nil {
			r.fail(ErrRevoked)
		}
		// Until nothing can land the owner gets no answer, and asks again.
		if p.unfenced == 0 && (r == nil || r.batches == 0) {
			from.send(m.reply(statusOK))
		}
	case kindClosed:
		if c := p.engine.conns[m.Object]; c != nil && c.path.peer == p {
			c.close(errClosedByOwner)
		}
		from.send(m.reply(statusOK))
	case kindMoved:
		if r, _, ok := cutRoster(m.body); ok && p.adopt(r) {
			from.send(m.reply(statusOK))
		}
	case kindGoodbye:
		p.fail(errOwnerClosed)
	}
}

// setSession closes the connections of the last one.
func (p *peer) setSession(id uint64) {
	if id == p.session {
		return
	}
	p.session = id
	p.minSession = max(p.minSession, id)
	for i := range p.paths {
		pa := &p.paths[i]
		pa.probeAt = 0
		if pa.conn != nil {
			pa.conn.close(nil)
		}
	}
	p.markReady()
}

// fail ends all that is asked of the owner, for good.
func (p *peer) fail(err error) {
	p.gone = err
	for _, r := range p.remotes {
		r.fail(err)
	}
	p.setSession(0)
	for _, c := range p.engine.calls {
		if c.request.Peer == p.id && c.request.Kind < kindRecall {
			p.engine.endCall(c, nil, err)
		}
	}
}

// probe tries each path that has no connection, if its time has come. An answer makes one. So a pair
// of NICs that cannot reach each other costs no QP.
func (p *peer) probe() {
	now := p.engine.now
	for i := range p.paths {
		pa := &p.paths[i]
		if pa.conn != nil || now < pa.probeAt || p.session == 0 {
			continue
		}
		if pa.probeInterval == maxProbeInterval {
			pa.err = cmp.Or(pa.err, errNoAnswer)
		}
		// Only a request that succeeds resets the interval. So a path that connects and then fails
		// each time is tried no more often than a dead one.
		pa.probeInterval = min(max(2*pa.probeInterval, tickInterval), maxProbeInterval)
		pa.probeAt = now + pa.probeInterval
		m := p.message(kindProbe, 0)
		m.Session = p.session
		pa.sendOnce(m)
	}
}

// tick acts on the deadlines of a peer that has had work lately.
func (p *peer) tick() {
	e := p.engine
	if len(p.batches) == 0 {
		delete(e.busy, p)
		return
	}
	for b := range p.batches {
		b.tick()
	}
	for i := range p.paths {
		if c := p.paths[i].conn; c != nil {
			c.tick()
		}
	}
	p.markReady() // A path that has gone silent may have been keeping work from the others.
	p.probe()
}

// sweep closes idle connections, and forgets an idle peer.
func (p *peer) sweep() {
	e := p.engine
	connected := false
	for i := range p.paths {
		c := p.paths[i].conn
		if c != nil && c.count == 0 && e.now-c.progressAt >= idleTimeout {
			c.close(nil)
		}
		connected = connected || c != nil
	}
	if connected {
		p.usedAt = e.now
	}
	switch {
	case connected && e.now-p.keptAliveAt >= keepAliveInterval:
		p.keptAliveAt = e.now
		m := p.message(kindProbe, 0)
		m.Session = p.session
		p.call(m, sweepInterval, ignoreReply)
	case !connected && p.unfenced == 0 && p.remotesAreIdle():
		p.forget()
	}
}

// remotesAreIdle reports whether no remote has a table that is still of use. After sessionTimeout
// of silence the owner has ended the session, so each must be fetched again.
func (p *peer) remotesAreIdle() bool {
	for _, r := range p.remotes {
		if p.engine.now-p.usedAt < sessionTimeout || r.batches > 0 || r.fetch != nil {
			return false
		}
	}
	return true
}

// forget leaves nothing of the owner but the tickets and the addresses in its remotes.
func (p *peer) forget() {
	for _, r := range p.remotes {
		r.roster = p.roster
		r.detach()
	}
	delete(p.engine.peers, p.id)
	delete(p.engine.peersByOrigin, p.origin)
}
