package rdmanet

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/adverb-rdma/adverb/rdmacm"
)

// Listen accepts connections at "host:port". With no host it serves every address, and
// port 0 picks a free one. The network is as for [Dial]. Accept returns a [*Conn], and
// fails only once the listener is closed or its device is gone. Addr is a *net.TCPAddr.
//
// The error is a *net.OpError, which wraps EADDRINUSE if the port is taken. Ports are
// apart from TCP's, except on iWARP.
func Listen(network, address string) (net.Listener, error) {
	return new(ListenConfig).Listen(context.Background(), network, address)
}

// A ListenConfig holds options for listening. A zero field means its default.
type ListenConfig struct {
	// Device is the only device to use. By default the address chooses, as in
	// rdmacm.Config.
	Device string
	// Backlog is how many requests may wait, unanswered and without buffers, behind the
	// 32 connections that are made ahead of Accept. Any more are refused. The default is
	// 1024.
	Backlog int

	// These are as in [Dialer].
	BufferSize             int
	KeepAlive, PeerTimeout time.Duration
}

// ahead bounds the memory that clients can make a listener pin.
const ahead = 32

// Listen is the function [Listen], with lc's options. ctx bounds only the lookup of a
// host's name.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	l, err := lc.listen(ctx, network, address)
	if err != nil {
		return nil, opError("listen", nil, literalAddr(address), err)
	}
	return l, nil
}

func (lc *ListenConfig) listen(ctx context.Context, network, address string) (*listener, error) {
	s, err := settings{lc.BufferSize, lc.KeepAlive, lc.PeerTimeout}.complete(network)
	if err != nil {
		return nil, err
	}
	cm, err := rdmacm.Listen(ctx, address, &rdmacm.Config{Device: lc.Device, Backlog: lc.Backlog, Timeout: s.ackTimeout()})
	if err != nil {
		return nil, cause(err)
	}
	l := &listener{cm: cm, settings: s, places: make(chan struct{}, ahead), ready: make(chan *Conn, ahead)}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.running.Go(l.serve)
	return l, nil
}

type listener struct {
	cm *rdmacm.Listener
	settings
	places chan struct{} // has a token for each connection that is being made or is ready
	ready  chan *Conn

	ctx     context.Context // its cause is Accept's error
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	closed  atomic.Bool
}

func (l *listener) serve() {
	for {
		select {
		case l.places <- struct{}{}:
		case <-l.ctx.Done():
			return
		}
		req, err := l.cm.Next(l.ctx)
		if err != nil {
			l.cancel(cause(err))
			return
		}
		l.running.Go(func() {
			if c := l.answer(req); c != nil {
				l.ready <- c
			} else {
				<-l.places
			}
		})
	}
}

// answer returns nil if the request fails. That is the client's to report: as an error
// of Accept it would end most servers.
func (l *listener) answer(req *rdmacm.Request) *Conn {
	peer, err := parseHello(req.PrivateData())
	if err != nil {
		_ = req.Reject(refusedHello.encode())
		return nil
	}
	link, err := newLink(req.Device(), req.Source(), l.bufferSize)
	if err != nil {
		why := refusedDevice
		if errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM) {
			why = refusedMemory
		}
		_ = req.Reject(why.encode())
		return nil
	}
	ctx, cancel := context.WithTimeout(l.ctx, handshakeGrace+l.peerTimeout)
	defer cancel()
	cm, err := req.Accept(ctx, link.qp, link.hello())
	if err != nil {
		_, _ = req.Reject(refusedDevice.encode()), link.abandon(err)
		return nil
	}
	c, _ := establish(ctx, link, cm, peer, l.settings, false)
	return c
}

func (l *listener) Accept() (net.Conn, error) {
	if l.ctx.Err() == nil {
		select {
		case c := <-l.ready:
			<-l.places
			return c, nil
		case <-l.ctx.Done():
		}
	}
	if l.closed.Load() {
		return nil, l.wrap("accept", net.ErrClosed)
	}
	return nil, l.wrap("accept", context.Cause(l.ctx))
}

// Close resets the connections that Accept has not returned.
func (l *listener) Close() error {
	if l.closed.Swap(true) {
		return l.wrap("close", net.ErrClosed)
	}
	l.cancel(net.ErrClosed)
	err := l.cm.Close()
	l.running.Wait()
	for {
		select {
		case c := <-l.ready:
			c.abort()
		default:
			return l.wrap("close", err)
		}
	}
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.cm.Addr()) }

func (l *listener) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return opError(op, nil, l.Addr(), err)
}
