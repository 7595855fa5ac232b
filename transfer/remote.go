package transfer

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/adverb-rdma/adverb/verbs"
)

const (
	fetchWindow   = 16 // So many pieces of a table are asked for at once.
	maxFetchTries = 8
)

// A Remote is the memory of another engine's grant, as one run of bytes. It is safe for concurrent
// use. It is an io.ReaderAt and an io.WriterAt, and must be closed.
//
// Once all of an owner's Remotes have been idle for a minute or two, the engine keeps nothing for
// them. The next call then asks for the grant and connects again.
type Remote struct {
	engine *Engine
	id     uint64

	// These are fixed once Open returns.
	size   int64
	access verbs.Access

	ticket   Ticket
	roster   roster // It is the owner's latest, from when the engine forgot the owner.
	peer     *peer  // It is nil, as is the table, while the owner is forgotten and after Close.
	table    *table
	keyrings map[pathID]*keyring // It is for a table that has windows.
	session  uint64              // The table is good only in this session.
	fetch    *fetch              // It is nil unless the table is being fetched.
	opened   chan error          // Open waits on it for the first table. It is nil afterwards.
	batches  int
	err      error // It says why the remote is of no more use.
}

// A fetch collects the pieces of a table.
type fetch struct {
	try     int
	session uint64
	bytes   []byte
	asked   int // All bytes before it have been asked for.
	missing int
}

// Open asks a ticket's owner for its grant. That takes a round trip, and a few more for a grant of
// many spans. Connections are made by the first operation, and all tickets of one owner share them,
// unless its NICs changed between the grants.
//
// Errors worth testing for are ErrRevoked, ErrUnreachable and those of ctx, which has no effect on the Remote.
func (e *Engine) Open(ctx context.Context, t Ticket) (*Remote, error) {
	r, err := e.open(ctx, t)
	if err != nil {
		return nil, fmt.Errorf("open %v: %w", t, err)
	}
	return r, nil
}

// open runs unlocked.
func (e *Engine) open(ctx context.Context, t Ticket) (*Remote, error) {
	if t == (Ticket{}) {
		return nil, errEmptyTicket
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	opened := make(chan error, 1)
	r, err := e.newRemote(t, opened)
	if err != nil {
		return nil, err
	}
	select {
	case err = <-opened:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// newRemote runs unlocked.
func (e *Engine) newRemote(t Ticket, opened chan error) (*Remote, error) {
	e.lock()
	defer e.unlock()
	if e.closing {
		return nil, errEngineClosed
	}
	p := e.findPeer(t)
	if !p.isPossible() {
		return nil, fmt.Errorf("%w: none of its NICs is of the same kind as ours (IPv4, IPv6 or InfiniBand)", ErrUnreachable)
	}
	if p.gone != nil {
		return nil, p.gone
	}
	r := &Remote{engine: e, id: e.newID(), ticket: t, peer: p, opened: opened}
	p.remotes[r.id] = r
	p.usedAt = e.now
	r.startFetch(1)
	return r, nil
}

// attach begins each later use of the remote, for which the engine may have to learn of the owner again.
// It returns why the remote is of no more use, or nil.
func (r *Remote) attach() error {
	e := r.engine
	if r.peer == nil && e.closing {
		r.fail(errEngineClosed)
	}
	if r.err != nil {
		return r.err
	}
	if r.peer == nil {
		r.peer = e.findPeer(r.ticket)
		r.peer.adopt(r.roster)
		r.peer.remotes[r.id] = r
	}
	r.peer.usedAt = e.now
	if r.peer.gone != nil {
		r.fail(r.peer.gone)
	}
	return r.err
}

// detach drops all that the ticket can bring back.
func (r *Remote) detach() {
	delete(r.peer.remotes, r.id)
	r.peer = nil
	r.table = nil
	r.keyrings = nil
}

func (r *Remote) startFetch(try int) {
	if try > maxFetchTries {
		r.endFetch(malformed("a table that keeps changing"))
		return
	}
	r.fetch = &fetch{try: try}
	r.askForPiece(r.fetch)
}

func (r *Remote) askForPiece(f *fetch) {
	off := f.asked
	f.asked += maxBody
	p := r.peer
	m := p.message(kindOpen, r.id)
	m.Secret = bytesOf(r.ticket.secret)
	m.Arg = uint32(off)
	p.call(m, r.engine.config.PeerTimeout, func(reply *message, err error) {
		switch {
		case err == nil && p.remotes[r.id] == nil:
			p.release(r.id) // A repeat of this request may have followed the release.
		case r.fetch != f:
		case err != nil:
			r.endFetch(err)
		case reply.Status == statusRevoked:
			r.fail(ErrRevoked)
		case reply.Status != statusOK:
			r.endFetch(fmt.Errorf("the owner has its limit of %d remotes open: %w", maxHolds, syscall.ENOBUFS))
		default:
			r.onPiece(f, off, reply)
		}
	})
}

func (r *Remote) onPiece(f *fetch, off int, m *message) {
	if off == 0 && m.Arg <= maxTableLen {
		f.session = m.Session
		f.bytes = make([]byte, m.Arg)
		f.missing = len(f.bytes)
	}
	switch {
	case m.Session != f.session || m.Session == 0 || m.Session < r.peer.minSession:
		r.startFetch(f.try + 1)
		return
	case len(m.body) != min(len(f.bytes)-off, maxBody):
		r.endFetch(malformed("a piece of a table that has the wrong length"))
		return
	}
	f.missing -= copy(f.bytes[off:], m.body)
	if f.missing == 0 {
		r.endFetch(r.setTable(f))
	}
	for r.fetch == f && f.asked < min(len(f.bytes), len(f.bytes)-f.missing+fetchWindow*maxBody) {
		r.askForPiece(f)
	}
}

func (r *Remote) setTable(f *fetch) error {
	t, ok := decodeTable(f.bytes)
	if !ok || r.size != 0 && t.size() != r.size || !r.peer.adopt(t.roster) {
		return malformed("a table that makes no sense")
	}
	if r.size == 0 {
		r.size = t.size()
		r.access = t.access
	}
	r.table = t
	if t.hasWindows {
		r.keyrings = make(map[pathID]*keyring)
	}
	r.session = f.session
	r.peer.setSession(f.session)
	return nil
}

// endFetch gives the outcome to Open and to the batches that wait.
func (r *Remote) endFetch(err error) {
	r.fetch = nil
	if r.opened != nil {
		r.opened <- err
		r.opened = nil
	}
	if r.batches == 0 {
		return
	}
	for b := range r.peer.batches {
		if b.remote == r && err != nil {
			b.abort(err)
		} else if b.remote == r {
			b.enqueue()
		}
	}
	r.peer.probe()
}

// fail ends the remote's operations, and refuses later ones.
func (r *Remote) fail(err error) {
	if r.err == nil {
		r.err = err
		r.endFetch(err)
	}
}

// Size returns how many bytes the grant has.
func (r *Remote) Size() int64 { return r.size }

// Close fails the remote's operations with os.ErrClosed, and waits for those calls to end. It does
// not wait for the owner, and leaves the grant as it is. It may be repeated.
func (r *Remote) Close() error {
	e := r.engine
	e.lock()
	defer e.unlock()
	r.fail(errRemoteClosed)
	e.waitUntil(func() bool { return r.batches == 0 })
	if r.peer != nil {
		r.peer.release(r.id)
		r.detach()
	}
	return nil
}

// release tells the owner of remotes that have closed, and of those that it held back before. While a
// write can land, the owner must go on counting them as holders.
func (p *peer) release(remotes ...uint64) {
	p.unreleased = append(p.unreleased, remotes...)
	if p.unfenced > 0 {
		return
	}
	for _, id := range p.unreleased {
		p.call(p.message(kindRelease, id), p.engine.config.PeerTimeout, ignoreReply)
	}
	p.unreleased = nil
}
