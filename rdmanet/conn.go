package rdmanet

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/adverb-rdma/adverb/rdmacm"
	"github.com/adverb-rdma/adverb/verbs"
)

const netName = "rdma"

// A Conn is a reliable stream of bytes each way, and a net.Conn. It is safe for
// concurrent use. It runs one goroutine, which is parked while the connection is idle,
// and it must be closed.
//
// Errors other than io.EOF are of type *net.OpError, and wrap one of these:
//
//   - os.ErrDeadlineExceeded: a deadline has passed. The connection still works.
//   - net.ErrClosed: this end called Close.
//   - EPIPE: a write after CloseWrite, or after the peer's Close.
//   - ECONNRESET: the peer ended without Close, as when its process is killed or restarted.
//   - ETIMEDOUT: the peer's host or link is dead. As with TCP, Timeout reports true.
//   - EPROTO: the peer broke the protocol.
//   - ECONNABORTED: a request failed. The error wraps its verbs.Status too.
//   - verbs.ErrDeviceGone: this end's device was removed.
type Conn struct {
	link     *link
	cm       *rdmacm.Conn
	host     *host
	peerHome verbs.RemoteBuf
	cancel   context.CancelFunc // cancel ends the pump's wait on the CQ.
	wakeup   chan struct{}      // wakeup ends the pump's rest.
	greeted  chan struct{}      // greeted is closed by the peer's first message, and then dropped.
	done     chan struct{}      // done is closed once err is set.

	mu sync.Mutex // mu guards the fields below.
	flow
	sizing
	reader, writer side
	queue          sendQueue
	transfers      waitQueue
	closer         waitQueue
	pace           pace
	regions        regionIndex
	watchdog       watchdog
	polling
	wcs [8]verbs.WC // wcs is scratch space for whoever polls.

	isClosed   bool  // This end's user has called Close.
	cause      error // cause is why the connection is ending. Nothing is posted once it is set.
	err        error // err is why it has ended. The NIC is done with every buffer once it is set.
	releaseErr error
}

var _ net.Conn = (*Conn)(nil)

// establish exchanges greetings. Only they show that both ends are running: the
// connection manager's last message is never confirmed.
func establish(ctx context.Context, l *link, cm *rdmacm.Conn, peer hello, s settings, dialled bool) (*Conn, error) {
	c := newConn(l, cm, peer, s, dialled)
	select {
	case <-c.greeted:
	case <-c.done:
	case <-ctx.Done():
		c.abort()
		return nil, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.awaitsGreeting {
		return nil, c.err
	}
	c.greeted = nil
	return c, nil
}

func newConn(l *link, cm *rdmacm.Conn, peer hello, s settings, dialled bool) *Conn {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Conn{
		link: l, cm: cm, host: joinHost(cm), peerHome: peer.home, cancel: cancel,
		wakeup: make(chan struct{}, 1), greeted: make(chan struct{}), done: make(chan struct{}),
		flow: newFlow(l.in, l.out, peer, dialled),
	}
	l.in = ring{} // The link must not keep them from the collector.
	l.out = ring{}
	c.startLap(0)
	c.inUse.at = c.lapAt
	c.outUse.at = c.lapAt
	for _, q := range c.waitQueues() {
		q.cond.L = &c.mu
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.startWatchdog(s)
	c.flush()
	go c.pump(ctx)
	return c
}

// LocalAddr returns this end's address, as a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.cm.LocalAddr()) }

// RemoteAddr returns the peer's address, as a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.cm.RemoteAddr()) }

// CloseWrite ends this end's stream: the peer reads what was written, and then io.EOF.
// It does not block. Everything but writing to the stream still works.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed {
		return c.wrap("close", net.ErrClosed)
	}
	if c.err != nil && c.peerEnding != closed {
		return c.wrap("close", c.err)
	}
	c.ending = max(c.ending, finished)
	c.push()
	c.wake(&c.writer.waitQueue)
	return nil
}

// abort ends the connection so that the peer sees a reset.
func (c *Conn) abort() {
	c.mu.Lock()
	c.stop(net.ErrClosed)
	c.mu.Unlock()
	<-c.done
}

// stop has the pump end the connection. c.mu must be locked.
func (c *Conn) stop(cause error) {
	// A flush, which is taken for a reset, may be polled before the failure behind it.
	if c.cause == nil || errors.Is(c.cause, errReset) {
		c.cause = cause
	}
	c.cancel()
}

// tearDown is the pump's last work.
func (c *Conn) tearDown() {
	_ = c.cm.Close()      // It fails only for a QP of its own.
	_ = c.link.qp.Close() // release tries again, and reports a failure.

	// What arrived before the end counts, and may hold the peer's orderly close.
	c.mu.Lock()
	for more := true; more; {
		n, err := c.link.cq.Poll(c.wcs[:])
		c.complete(c.wcs[:n], err)
		more = n > 0
	}
	c.watchdog.stop() // This comes last, since a completion can set the timer.
	if errors.Is(c.cm.Err(), verbs.ErrDeviceGone) {
		c.stop(verbs.ErrDeviceGone)
	}
	c.mu.Unlock()

	err := c.link.release()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.host.leave(c)
	c.releaseErr = err
	c.err = c.cause
	if c.peerEnding == closed {
		c.err = errPeerClosed
	}
	c.wakeAll()
	close(c.done)
}

func (c *Conn) wrap(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // only the bare one is an end
		return err
	}
	return opError(op, c.LocalAddr(), c.RemoteAddr(), err)
}
