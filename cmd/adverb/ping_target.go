package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
	"github.com/adverb-rdma/adverb/verbs"
)

// pingTarget is the responder that ping probes: on another host, or its own.
type pingTarget struct {
	directory  netip.AddrPort // zero for its own
	timeout    time.Duration
	listing    atomic.Pointer[probe.Listing]
	refreshing atomic.Bool
}

func (t *pingTarget) remote() bool             { return t.directory.IsValid() }
func (t *pingTarget) endpoint() verbs.Endpoint { return t.listing.Load().Endpoint }

// resolve turns HOST or HOST:PORT into one address.
func resolve(ctx context.Context, text string) (netip.AddrPort, error) {
	address, err := probe.ParseAddress(text)
	if err != nil {
		return netip.AddrPort{}, usageError{err}
	}
	addrs, err := address.Resolve(ctx)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return addrs[0], nil
}

// find asks host for its responder.
func (t *pingTarget) find(ctx context.Context, host string) (err error) {
	if t.directory, err = resolve(ctx, host); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, max(t.timeout, probe.DefaultTimeout))
	defer cancel()
	listing, err := probe.Lookup(ctx, t.directory)
	t.listing.Store(&listing)
	return err
}

// refresh asks again in the background, at most once a second: a responder that
// has restarted has another QP.
func (t *pingTarget) refresh() {
	if !t.remote() || t.refreshing.Swap(true) {
		return
	}
	go func() {
		defer t.refreshing.Store(false)
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if l, err := probe.Lookup(ctx, t.directory); err == nil && l.Endpoint.GID == t.endpoint().GID {
			t.listing.Store(&l)
		}
		<-ctx.Done()
	}()
}

// steer makes c choose the device that the host's routes lead from, unless src
// says otherwise.
func (t *pingTarget) steer(c *deviceChoice, src verbs.Source) {
	peer := t.endpoint().GID.Addr()
	if peer.IsLinkLocalUnicast() {
		peer = peer.WithZone(t.directory.Addr().Zone())
	}
	var err error
	if src.GID.IsZero() && src.Interface == "" {
		c.addr, err = routeSource(peer)
		if peer.IsLoopback() && peer.Is4() {
			c.wire = func() (netip.Addr, error) { return spareLoopback(), nil }
			return
		}
	} else {
		c.addr, err = addressOf(src, peer)
	}
	addr := c.addr
	c.wire = func() (netip.Addr, error) {
		if err == nil && addr == peer {
			return addr, fmt.Errorf("the responder has %v, and two NICs cannot share an address: choose another with -I", peer)
		}
		return addr, err
	}
}

// routeSource returns the address that this host sends to peer from. It sends nothing.
func routeSource(peer netip.Addr) (netip.Addr, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer, probe.DefaultPort)))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("find a route to the responder: %w", err)
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}

// spareLoopback returns an address that no other NIC is likely to have. All of
// 127.0.0.0/8 is local, but every route there leads from 127.0.0.1.
func spareLoopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + rand.N(254)), byte(rand.N(256)), byte(1 + rand.N(254))})
}

// addressOf returns the address that -I names, or one of its interface that is
// of the same kind as like.
func addressOf(src verbs.Source, like netip.Addr) (netip.Addr, error) {
	if !src.GID.IsZero() {
		return src.GID.Addr().WithZone(src.Interface), nil
	}
	link, err := net.InterfaceByName(src.Interface)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("-I %s: %w", src.Interface, err)
	}
	addrs, err := link.Addrs()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("-I %s: %w", src.Interface, err)
	}
	for _, a := range addrs {
		prefix, err := netip.ParsePrefix(a.String())
		if addr := prefix.Addr(); err == nil && addr.Is4() == like.Is4() && addr.IsLinkLocalUnicast() == like.IsLinkLocalUnicast() {
			if addr.IsLinkLocalUnicast() {
				addr = addr.WithZone(link.Name)
			}
			return addr, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("-I %s: it has no address of the same kind as %v", src.Interface, like)
}

// responderError tells the responder's failure from the other reasons to stop.
type responderError struct{ error }

// startLocal runs a responder on near, or beside it if that is embedded. The
// function that it returns ends the responder.
func (t *pingTarget) startLocal(near device, cfg probe.Config, fail func(error)) (stop func(), err error) {
	far, closeFar := near, func() {}
	if near.embedded() {
		if far, err = openEmbedded(); err != nil {
			return nil, err
		}
		cfg.Source, closeFar = verbs.Source{}, far.close
	}
	r, err := probe.NewResponder(far.Device, cfg)
	if err != nil {
		closeFar()
		return nil, err
	}
	t.listing.Store(r.Listing())
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := r.Serve(ctx); err != nil {
			fail(responderError{err})
		}
	}()
	return func() {
		cancel()
		<-done
		_ = r.Close() // as device.close
		closeFar()
	}, nil
}
