package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"github.com/adverb-rdma/adverb"
	abi "github.com/adverb-rdma/adverb/internal/abi/ucma"
	"github.com/adverb-rdma/adverb/verbs"
)

// A Listener receives requests on a port. It is safe for concurrent use.
type Listener struct {
	addr     netip.AddrPort
	loopback bool
	backlog  int
	ready    chan struct{} // has a token while a request may be waiting
	done     chan struct{}

	mu      sync.Mutex
	ids     []*id // one for each host
	alive   int   // of them
	waiting []*Request
	err     error
}

// Listen receives requests for connections at "host:port" (rdma_listen). With no host
// it serves all addresses of both families, and port 0 picks a free one. ctx bounds
// only the lookup of a host's name. cfg may be nil.
//
// If the port is taken, the error wraps EADDRINUSE. Ports are rdma_cm's own, except
// on iWARP, which uses TCP's.
func Listen(ctx context.Context, address string, cfg *Config) (*Listener, error) {
	l, err := listen(ctx, address, cfg, false)
	return l, wrap("listen on", address, err)
}

func listen(ctx context.Context, address string, cfg *Config, ud bool) (*Listener, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	addrs, err := lookUp(ctx, address)
	if err != nil {
		return nil, err
	}
	addr := addrs[0]
	hosts, err := hostsFor(cfg.Device, addr.Addr(), true)
	if err != nil {
		return nil, err
	}
	// A port that one host has picked may be taken on the next, or by a TCP socket.
	const picks = 8
	for pick := 1; ; pick++ {
		l := &Listener{addr: addr, loopback: addr.Addr().IsLoopback(), backlog: cfg.Backlog, ready: make(chan struct{}, 1), done: make(chan struct{})}
		err := l.bind(hosts, cfg, ud)
		if err == nil {
			return l, nil
		}
		_ = l.Close()
		if addr.Port() != 0 || pick == picks || !errors.Is(err, syscall.EADDRINUSE) {
			return nil, err
		}
	}
}

// bind listens on every host that can serve the address.
func (l *Listener) bind(hosts []host, cfg *Config, ud bool) error {
	var first error
	for _, at := range hosts {
		err := l.bindTo(at, cfg, ud)
		if errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
		first = cmp.Or(first, err)
	}
	if len(l.ids) == 0 {
		return first
	}
	return nil
}

func (l *Listener) bindTo(at host, cfg *Config, ud bool) error {
	x, err := createID(at, cfg, ud)
	if err != nil {
		return err
	}
	x.handle(l.onNotice)
	if err := x.listen(l.addr); err != nil {
		x.destroy()
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addr, l.ids, l.alive = x.ends.local, append(l.ids, x), l.alive+1
	return nil
}

func (x *id) listen(addr netip.AddrPort) error {
	err := x.Bind(addr)
	if err == nil {
		if err = x.locate(); err != nil {
			return err
		}
		err = x.Listen(max(x.cfg.Backlog, defaultBacklog)) // the Listener counts, and rejects the excess
	}
	// Linux says EADDRNOTAVAIL when either holder of the port has a wildcard address.
	if errors.Is(err, syscall.EADDRNOTAVAIL) && addr.Port() != 0 && x.canBind(addr.Addr()) {
		return syscall.EADDRINUSE
	}
	return explainAddr(err)
}

// canBind reports whether the address is one that the host has.
func (x *id) canBind(ip netip.Addr) bool {
	probe, err := createID(x.hub.host, x.cfg, x.ud)
	if err != nil {
		return false
	}
	defer probe.destroy()
	return probe.Bind(netip.AddrPortFrom(ip, 0)) == nil
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

func (l *Listener) onNotice(n notice) {
	switch {
	case n.child != nil:
		if !l.enqueue(n) {
			n.child.discard() // which rejects it
		}
	case n.err != nil:
		l.lose(n.err)
	case n.Type == abi.RDMA_CM_EVENT_DEVICE_REMOVAL:
		l.lose(verbs.ErrDeviceGone)
	}
}

func (l *Listener) enqueue(n notice) bool {
	x := n.child
	// Linux takes a loopback address for a wildcard, which its user would not expect.
	if x.locate() != nil || l.loopback && !x.ends.local.Addr().IsLoopback() {
		return false
	}
	peer, data := n.Conn()
	if x.ud {
		_, data = n.UD()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || len(l.waiting) >= l.backlog {
		return false
	}
	l.waiting = append(l.waiting, &Request{ends: x.ends, ticket: ticket{x: x}, ud: x.ud, peer: peer, data: data})
	l.signal()
	return true
}

func (l *Listener) signal() {
	select {
	case l.ready <- struct{}{}:
	default:
	}
}

// lose notes the end of one host.
func (l *Listener) lose(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alive--; l.alive <= 0 {
		l.stop(err)
	}
}

func (l *Listener) stop(err error) {
	if l.err == nil {
		close(l.done)
	}
	if !errors.Is(l.err, os.ErrClosed) {
		l.err = err
	}
}

// Next parks until there is a request (rdma_get_request), which the caller must accept
// or reject. A cancelled wait loses none. After Close the error wraps os.ErrClosed,
// and once the listener's device is removed, verbs.ErrDeviceGone.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	for {
		r, err := l.dequeue()
		if r != nil {
			return r, nil
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, wrap("wait for a request on", l.addr, err)
		}
		select {
		case <-l.ready:
		case <-l.done:
		case <-ctx.Done():
		}
	}
}

func (l *Listener) dequeue() (*Request, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || len(l.waiting) == 0 {
		return nil, l.err
	}
	r := l.waiting[0]
	l.waiting[0], l.waiting = nil, l.waiting[1:]
	if len(l.waiting) > 0 {
		l.signal()
	}
	return r, nil
}

// Close frees the port, rejects the requests that Next has not returned, and wakes its
// callers. Connections, and requests that were returned, live on. It may be repeated.
func (l *Listener) Close() error {
	l.mu.Lock()
	ids, waiting := l.ids, l.waiting
	l.ids, l.waiting = nil, nil
	l.stop(os.ErrClosed)
	l.mu.Unlock()
	for _, x := range ids {
		x.destroy()
	}
	for _, r := range waiting {
		_ = r.Reject(nil) // the peer may have given up
	}
	return nil
}

// A Request is a peer's wish to connect or, from ListenUD, to learn of a UD QP. One
// call of Accept, Answer or Reject settles it. It is safe for concurrent use.
type Request struct {
	ends
	ticket ticket
	ud     bool
	peer   *abi.ConnParam
	data   []byte
}

// PrivateData returns what the peer gave to Route.Connect or LookupUD.
func (r *Request) PrivateData() []byte { return r.data }

// Accept connects qp to the peer (rdma_accept), and returns once the peer is ready too.
// That takes a round trip, or about 70 seconds if the peer has died, so a server calls
// it on a goroutine for the connection. qp is as for Route.Connect. data may have 196
// bytes.
//
// If the peer has given up, the error wraps ECONNABORTED. Unless an argument was wrong,
// a failure rejects the request and leaves qp in ERR, with its receives flushed. A peer
// may be so quick to disconnect that the Conn is already done; what it sent is in the CQ.
func (r *Request) Accept(ctx context.Context, qp *adverb.QP, data []byte) (*Conn, error) {
	c, err := r.accept(ctx, qp, data)
	return c, wrap("accept", r.remote, err)
}

func (r *Request) accept(ctx context.Context, qp *adverb.QP, data []byte) (*Conn, error) {
	if r.ud {
		return nil, invalid("a request from ListenUD takes Answer")
	}
	if err := cmp.Or(checkData(data, maxAcceptData), r.checkUnconnected(qp)); err != nil {
		return nil, err
	}
	x, err := r.ticket.take()
	if err != nil {
		return nil, err
	}
	c, err := newConn(x, qp)
	if err != nil {
		return nil, err
	}
	c.data = r.data
	return c.open(c.accept(ctx, r.peer, data))
}

func (c *Conn) accept(ctx context.Context, peer *abi.ConnParam, data []byte) error {
	offer := c.x.offer(c.qp)
	narrow(&offer, peer)
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.x.prepare(c.qp, &offer); err != nil {
		return err
	}
	if err := c.x.Accept(c.x.uid, offer, data); errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return errAbandoned
	} else if err != nil {
		return abandonedIfInvalid(err)
	}
	e, err := c.x.await(ctx, abi.RDMA_CM_EVENT_ESTABLISHED)
	switch {
	case e == nil:
	case e.Type == abi.RDMA_CM_EVENT_REJECTED:
		return fmt.Errorf("%w (reason %d)", errAbandoned, e.Status)
	case e.Type == abi.RDMA_CM_EVENT_DISCONNECTED && !c.x.iwarp:
		// Only a peer that was connected can disconnect, so its last step was lost.
		c.onNotice(notice{Event: e})
		return nil
	}
	return err
}

// Reject refuses the request (rdma_reject). The peer gets a *RejectError with data,
// which may have 148 bytes, or 136 for UD. Once the request is settled it does nothing
// but give os.ErrClosed, so it can be deferred.
func (r *Request) Reject(data []byte) error {
	limit := maxRejectData
	if r.ud {
		limit = maxAnswerData
	}
	if err := checkData(data, limit); err != nil {
		return wrap("reject", r.remote, err)
	}
	x, err := r.ticket.take()
	if err == nil {
		_ = x.Reject(data) // it fails only if the peer or the device has gone
		x.destroy()
	}
	return wrap("reject", r.remote, err)
}
