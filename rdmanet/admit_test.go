package rdmanet

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
)

// A crowd is a listener that is a millisecond from each of its clients.
type crowd struct {
	*testing.T
	fabric   *softnic.Fabric
	listener net.Listener
}

func newCrowd(t *testing.T, memlock uint64, lc ListenConfig) *crowd {
	fabric := softnic.NewFabric()
	nic := newNIC(t, softnic.Config{Fabric: fabric, Latency: time.Millisecond, MemlockLimit: memlock})
	n := newNetwork("", nic.Name(), nic.Addr().String())
	lc.Device = nic.Name()
	n.listener = lc
	return &crowd{t, fabric, n.listen(t)}
}

func (c *crowd) newHost() *softnic.NIC { return newNIC(c, softnic.Config{Fabric: c.fabric}) }

func (c *crowd) dial(ctx context.Context, from *softnic.NIC) (net.Conn, error) {
	return (&Dialer{Device: from.Name(), BufferSize: minRing}).DialContext(ctx, "rdma", c.listener.Addr().String())
}

func (c *crowd) visit(from *softnic.NIC) error {
	conn, err := c.dial(c.Context(), from)
	if err != nil {
		return err
	}
	return conn.Close()
}

// killHost has a new host die once the listener has its requests.
func (c *crowd) killHost(dials int) *softnic.NIC {
	nic := c.newHost()
	ctx, cancel := context.WithCancel(c.Context())
	var group sync.WaitGroup
	for range dials {
		group.Go(func() { _, _ = c.dial(ctx, nic) })
	}
	synctest.Wait()
	nic.SetLink(false)
	cancel()
	group.Wait()
	return nic
}

// wantServed has a host make several connections at once.
func (c *crowd) wantServed(from *softnic.NIC, limit time.Duration) {
	c.Helper()
	wantWithin(c.T, limit, func() {
		var waits [3]func() error
		for i := range waits {
			waits[i] = start(func() error { return c.visit(from) })
		}
		for _, wait := range waits {
			must.Succeed(c, wait())
		}
	})
}

func TestDeadHostsKeepNoOtherWaiting(t *testing.T) {
	for name, tc := range map[string]struct {
		hosts, dials, backlog int
		memlock               uint64
		limit                 time.Duration
	}{
		"One":         {hosts: 1, dials: 100, limit: 10 * time.Millisecond},
		"FullBacklog": {hosts: 1, dials: 100, backlog: 10, limit: 10 * time.Millisecond},
		"Many":        {hosts: 40, dials: 3, limit: 3 * stallTime},
		"AllMemory":   {hosts: 1, dials: 20, memlock: 2 << 20, limit: 2 * stallTime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, tc.memlock, ListenConfig{Backlog: tc.backlog})
				for range tc.hosts {
					c.killHost(tc.dials)
				}
				c.wantServed(c.newHost(), tc.limit)
			})
		})
	}
}

func TestRestartedHostDoesNotWaitForItsOldRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 0, ListenConfig{Backlog: 20})
		old := c.killHost(100)
		time.Sleep(time.Second)
		must.Succeed(t, old.Close())
		c.wantServed(newNIC(t, softnic.Config{Fabric: c.fabric, Addr: old.Addr()}), 20*time.Millisecond)
	})
}

func TestRequestsOfADeadHostExpireTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 0, ListenConfig{})
		pinned := dma.PinnedBytes()
		c.killHost(200)
		time.Sleep(2*(handshakeGrace+defaultPeerTimeout) + time.Second)
		if held := dma.PinnedBytes() - pinned; held >= baseRing {
			t.Errorf("%d KiB are still pinned", held>>10)
		}
	})
}

// Their handshakes all stall, since each takes longer than stallTime.
func TestDistantClientsAreAllServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 0, ListenConfig{})
		var waits []func() error
		for range 4 {
			nic := newNIC(t, softnic.Config{Fabric: c.fabric, Latency: 2 * stallTime})
			for range 20 {
				waits = append(waits, start(func() error { return c.visit(nic) }))
			}
		}
		var errs []error
		for range waits {
			errs = append(errs, must.Try(c.listener.Accept())(t).Close())
		}
		for _, wait := range waits {
			errs = append(errs, wait())
		}
		must.Succeed(t, errors.Join(errs...))
	})
}

func TestDialsBeyondTheDefaultBacklogWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 0, ListenConfig{BufferSize: minRing})
		l := c.listener.(*Listener)
		l.mu.Lock()
		l.backlog = 2
		l.mu.Unlock()
		nic := c.newHost()
		var waits [2 * ahead]func() error
		for i := range waits {
			waits[i] = start(func() error { return c.visit(nic) })
		}
		time.Sleep(10 * time.Second)
		for range waits {
			must.Succeed(t, must.Try(l.Accept())(t).Close())
		}
		for _, wait := range waits {
			must.Succeed(t, wait())
		}
	})
}

func TestBurstOfDialsWaitsAtTheDialler(t *testing.T) {
	for name, want := range map[string]error{"Alive": nil, "Dead": syscall.ETIMEDOUT} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, 0, ListenConfig{Backlog: mostDials, BufferSize: minRing})
				go func() {
					for conn, err := c.listener.Accept(); err == nil; conn, err = c.listener.Accept() {
						conn.Close()
					}
				}()
				nic := c.newHost()
				if want != nil {
					nic.SetFaults(softnic.Faults{Loss: 1})
				}
				var waits [mostDials + 2*ahead]func() error
				for i := range waits {
					waits[i] = start(func() error { return c.visit(nic) })
				}
				wantWithin(t, dialPatience*5/4, func() {
					for _, wait := range waits {
						if err := wait(); !errors.Is(err, want) {
							t.Errorf("got %v, want %v", err, want)
						}
					}
				})
			})
		})
	}
}

func TestAtMost1024HandshakesAreSetAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 0, ListenConfig{BufferSize: minRing})
		l := c.listener.(*Listener)
		const dead = 40
		l.mu.Lock()
		for range 1024 + 1 - dead { // These stand for earlier dead hosts, whose NICs would take seconds to make.
			l.handshakes = append(l.handshakes, &handshake{client: new(client)})
			l.stalled++
		}
		l.mu.Unlock()
		for range dead {
			c.killHost(1)
		}
		time.Sleep(time.Second)
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(l.handshakes) != 1024 || l.stalled != 1024 || l.waiting.Len() != 1 {
			t.Errorf("%d of %d handshakes have stalled, and %d requests wait", l.stalled, len(l.handshakes), l.waiting.Len())
		}
	})
}
