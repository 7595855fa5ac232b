package limits

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/rdmacm"
	"github.com/adverb-rdma/adverb/rdmanet"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

func TestConnections(t *testing.T) {
	checkTable(t, "Connections", map[string]check{
		"Private data":                   mostPrivateData,
		"Requests that wait":             inBubble(longestBacklog),
		"Local ports":                    localPorts,
		"Connections, listeners":         mostIDs,
		"rdmanet's BufferSize":           largestBuffer,
		"Connections that rdmanet makes": inBubble(connectionsAhead),
	})
}

func mostPrivateData(w *world, limit int) {
	l := w.cmLink(0)
	route := must.Get(rdmacm.Resolve(w.ctx, l.listener.Addr().String(), &l.config))
	must.OK(l.listener.Close())
	refuse(must.Err(route.Connect(w.ctx, nil, make([]byte, limit+1))), syscall.EINVAL, limit+1, limit)
	must.Be(must.Err(route.Connect(w.ctx, nil, make([]byte, limit))), syscall.ECONNREFUSED)
}

// dialAll starts n dials, one at a time, and returns the outcomes of those that have ended.
func dialAll(w *world, n int, dial func(context.Context) error) (outcomes []error) {
	ctx, cancel := context.WithCancel(w.ctx)
	ended := make(chan error, n)
	for range n {
		go func() { ended <- dial(ctx) }()
		synctest.Wait()
	}
	outcomes = makeAll(len(ended), func(int) error { return <-ended })
	cancel()
	synctest.Wait()
	return outcomes
}

func longestBacklog(w *world, limit int) {
	skipIfShort(w.tb)
	l := w.cmLink(0)
	outcomes := dialAll(w, limit+1, func(ctx context.Context) error {
		return must.Err(rdmacm.Dial(ctx, l.listener.Addr().String(), &l.config))
	})
	must.Equal("the dials that ended", len(outcomes), 1)
	refuse(outcomes[0], syscall.ECONNREFUSED, "backlog")
}

// localPorts takes the ports with listeners, which are cheaper than connections.
func localPorts(w *world, limit int) {
	skipIfShort(w.tb)
	l := w.cmLink(0)
	holders := makeAll(limit, func(int) *rdmacm.Listener { return must.Get(rdmacm.Listen(w.ctx, ":0", &l.config)) })
	refuse(must.Err(rdmacm.Dial(w.ctx, l.listener.Addr().String(), &l.config)), syscall.EADDRNOTAVAIL, "port")
	must.OK(holders[0].Close())
	clients, servers := l.connect(1)
	closeAll(append(clients, servers...))
	closeAll(holders)
}

// mostIDs fills a NIC with listeners, on as many addresses as their ports need.
func mostIDs(w *world, limit int) {
	skipIfShort(w.tb)
	const firstPort, ports = 1024, 1 << 15
	nic := w.nic(softnic.Config{})
	addrs := sequence(netip.MustParseAddr("192.0.2.1"), limit/ports+1)
	must.OK(nic.SetAddrs(addrs...))
	listen := func(i int) (*rdmacm.Listener, error) {
		at := netip.AddrPortFrom(addrs[i/ports], uint16(firstPort+i%ports))
		return rdmacm.Listen(w.ctx, at.String(), &rdmacm.Config{Device: nic.Name()})
	}
	listeners := makeAll(limit, func(i int) *rdmacm.Listener { return must.Get(listen(i)) })
	defer closeAll(listeners)
	must.Be(must.Err(listen(limit)), syscall.ENOMEM)
	must.OK(listeners[0].Close())
	must.OK(closing(listen(limit)))
}

func largestBuffer(w *world, limit int) {
	nic := w.nic(softnic.Config{})
	listen := func(size int) error {
		return closing((&rdmanet.ListenConfig{Device: nic.Name(), BufferSize: size}).Listen(w.ctx, "rdma", anyPort(nic)))
	}
	refuse(listen(limit+1), syscall.EINVAL, limit+1, uverbs.Size(limit))
	must.OK(listen(limit))
}

func connectionsAhead(w *world, limit int) {
	nic := w.nic(softnic.Config{})
	l := must.Get((&rdmanet.ListenConfig{Device: nic.Name()}).Listen(w.ctx, "rdma", anyPort(nic)))
	defer l.Close()
	outcomes := dialAll(w, limit+1, func(ctx context.Context) error {
		c, err := (&rdmanet.Dialer{Device: nic.Name()}).DialContext(ctx, "rdma", l.Addr().String())
		if err == nil {
			context.AfterFunc(ctx, func() { _ = c.Close() })
		}
		return err
	})
	must.Equal("the dials that ended", len(outcomes), limit)
	must.OK(errors.Join(outcomes...))
}

// The NIC sends only so many packets at a time, and must not leave with some unsent.
func TestUnplugDisconnectsThousandsOfPeers(t *testing.T) {
	skipIfShort(t)
	inWorld(t, softnic.ConnectX, func(w *world) {
		l := w.cmLink(0)
		clients, servers := l.connect(2500)
		must.OK(l.server.Close())
		patience, cancel := context.WithTimeout(w.ctx, 30*time.Second)
		defer cancel()
		for i, c := range clients {
			select {
			case <-c.Done():
				must.Be(c.Err(), rdmacm.ErrDisconnected)
			case <-patience.Done():
				must.Fail("connection %d was not told", i)
			}
		}
		closeAll(append(clients, servers...))
	})
}

// Each DREQ ends a connection that the restarted server has forgotten.
func TestAtMost16DREQsIn10msAskForARestartedPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inWorld(t, softnic.ConnectX, func(w *world) {
			const gap = 250 * time.Microsecond
			l := w.cmLink(0)
			clients, servers := l.connect(64)
			defer closeAll(servers)
			defer closeAll(clients)
			l.server.SetLink(false)
			must.OK(l.server.Close())
			w.nic(softnic.Config{Addr: l.server.Addr()})

			began := time.Now()
			ended := make(chan time.Duration, len(clients))
			for _, c := range clients {
				must.Get(c.QP().PostSend(verbs.SendWR{Op: verbs.OpSend}))
				go func() {
					<-c.Done()
					ended <- time.Since(began)
				}()
				time.Sleep(gap)
			}
			times := makeAll(33, func(int) time.Duration { return <-ended })
			for _, first := range []int{0, 16} {
				must.Hold(times[first+15]-times[first] < 5*time.Millisecond, "connections ended at %v", times)
				late := times[first+16] - times[first] - 10*time.Millisecond
				must.Hold(late >= 0 && late <= gap, "connections ended at %v", times)
			}
		})
	})
}

func anyPort(nic *softnic.NIC) string { return netip.AddrPortFrom(nic.Addr(), 0).String() }

// A cmLink is a listener, and a NIC that dials it.
type cmLink struct {
	*world
	client, server *softnic.NIC
	config         rdmacm.Config // It is the client's.
	listener       *rdmacm.Listener
}

func (w *world) cmLink(backlog int) *cmLink {
	l := &cmLink{world: w, client: w.nic(softnic.Config{}), server: w.nic(softnic.Config{})}
	small := adverb.QPConfig{SendDepth: 1, RecvDepth: 1}
	l.config = rdmacm.Config{Device: l.client.Name(), QP: small}
	l.listener = must.Get(rdmacm.Listen(w.ctx, anyPort(l.server), &rdmacm.Config{Device: l.server.Name(), QP: small, Backlog: backlog}))
	w.cleanup(func() { must.OK(l.listener.Close()) })
	return l
}

// connect returns the two ends of n connections.
func (l *cmLink) connect(n int) (clients, servers []*rdmacm.Conn) {
	accepted := make(chan error, 1)
	go func() {
		accepted <- must.Catch(func() {
			servers = makeAll(n, func(int) *rdmacm.Conn { return must.Get(must.Get(l.listener.Next(l.ctx)).Accept(l.ctx, nil, nil)) })
		})
	}()
	clients = makeAll(n, func(int) *rdmacm.Conn { return must.Get(rdmacm.Dial(l.ctx, l.listener.Addr().String(), &l.config)) })
	must.OK(<-accepted)
	return clients, servers
}

// streams returns a function that makes both ends of an rdmanet connection.
func (w *world) streams(bufferSize int) func() [2]*rdmanet.Conn {
	client, server := w.nic(softnic.Config{}), w.nic(softnic.Config{})
	l := must.Get((&rdmanet.ListenConfig{Device: server.Name(), BufferSize: bufferSize}).Listen(w.ctx, "rdma", anyPort(server)))
	w.cleanup(func() { must.OK(l.Close()) })
	dialer := rdmanet.Dialer{Device: client.Name(), BufferSize: bufferSize}
	return func() (pair [2]*rdmanet.Conn) {
		for i, c := range [...]net.Conn{must.Get(dialer.DialContext(w.ctx, "rdma", l.Addr().String())), must.Get(l.Accept())} {
			pair[i], _ = c.(*rdmanet.Conn)
		}
		return pair
	}
}
