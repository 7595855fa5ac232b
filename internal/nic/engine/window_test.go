package engine

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

// A network joins hosts by sockets that drop what does not fit, in simulated time.
type network struct {
	t     *testing.T
	mu    sync.Mutex // It guards the list, and the hosts' buffers.
	hosts []*host
}

// A host is a device, and the goroutine that reads its socket.
type host struct {
	*Device
	net *network
	gid verbs.GID
	key *Key

	perPacket time.Duration // It takes so long to read one.
	reader    chan struct{} // Whoever reads has put a value in it.
	arrived   chan struct{}
	buffer    []fabric.Frame
	dropped   int
}

const (
	bufferPackets = 512
	fast, slow    = time.Microsecond, 50 * time.Microsecond
)

func (n *network) newHost(perPacket time.Duration) *host {
	h := &host{net: n, perPacket: perPacket, reader: make(chan struct{}, 1), arrived: make(chan struct{}, 1)}
	n.mu.Lock()
	h.gid[0] = byte(len(n.hosts))
	n.hosts = append(n.hosts, h)
	n.mu.Unlock()
	h.Device = must.Try(New(Config{Fabric: fabric.New(), GIDs: []verbs.GID{h.gid}, MTU: 256, Wire: socket{h}}))(n.t)
	h.key = &Key{PD: 1, Access: allAccess, Len: endSize, Memory: mem.Local(make([]byte, endSize))}
	h.do(func() { h.AddKey(h.key) })
	go func() {
		for n.t.Context().Err() == nil {
			if !h.ReadWire() {
				select {
				case <-h.arrived:
				case <-n.t.Context().Done():
				}
			}
		}
	}()
	n.t.Cleanup(func() {
		h.do(h.Close)
		time.Sleep(time.Second) // Its readers must end.
	})
	return h
}

const allAccess = verbs.LocalWrite | verbs.RemoteRead | verbs.RemoteWrite

func (h *host) do(f func()) {
	h.Lock()
	defer h.Unlock()
	f()
}

// socket is a host as a Wire.
type socket struct{ *host }

func (s socket) Send(f *fabric.Frame) {
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	if int(f.Packet.Dst[0]) >= len(s.net.hosts) {
		return
	}
	to := s.net.hosts[f.Packet.Dst[0]]
	select {
	case to.arrived <- struct{}{}:
	default:
	}
	for i := range f.Count() {
		var p roce.Packet
		p.SetPart(f.Packet, i, i+1)
		if len(to.buffer) < bufferPackets {
			to.buffer = append(to.buffer, fabric.Frame{Packet: p.Clone()})
		} else {
			to.dropped++
		}
	}
}

func (s socket) Receive(bool) []fabric.Frame {
	s.reader <- struct{}{}
	s.net.mu.Lock()
	batch := s.buffer[:min(8, len(s.buffer))]
	s.buffer = s.buffer[len(batch):]
	s.net.mu.Unlock()
	time.Sleep(time.Duration(len(batch)) * s.perPacket)
	if len(batch) == 0 {
		s.Release()
	}
	return batch
}

func (s socket) Release() { <-s.reader }

func (socket) Full() bool     { return false }
func (socket) Flush() bool    { return false }
func (socket) Lost() uint64   { return 0 }
func (socket) Awaited()       {}
func (socket) Window() int    { return bufferPackets }
func (socket) MTU() verbs.MTU { return 256 }

// qpTimeout and qpTries are those of a QP that connect makes.
const qpTimeout, qpTries = 4096 * time.Nanosecond << 14, 8

func (h *host) newEnd(to *host) *end {
	e := &end{key: h.key}
	h.do(func() {
		e.QP = h.NewQP(QPConfig{PD: 1, Queues: &e.rings})
		e.Attr = Attr{Access: allAccess, MTU: 256, MaxReads: 2, MaxPeerReads: 2, Timeout: 14, Retries: qpTries - 1}
		e.Route = roce.Route{Src: h.gid, Dst: to.gid}
		e.SetState(verbs.StateRTR)
		e.SetState(verbs.StateRTS)
	})
	return e
}

func (h *host) connect(to *host) (near, far *end) {
	near, far = h.newEnd(to), to.newEnd(h)
	near.do(func() { near.DestQPN = far.num })
	far.do(func() { far.DestQPN = near.num })
	return near, far
}

// load makes n connections, each of which posts a request of so many packets.
func (h *host) load(to *host, n int, kind roce.Kind, packets uint32) (ends []*end) {
	for range n {
		e, _ := h.connect(to)
		e.post(Request{Kind: kind, SGEs: e.buf(packets * 256), RKey: to.key.Num()})
		ends = append(ends, e)
	}
	return ends
}

// finish runs until each end has a completion, which must have the status. It returns how long that took.
func (n *network) finish(want verbs.Status, ends ...*end) time.Duration {
	n.t.Helper()
	start := time.Now()
	for _, e := range ends {
		var status verbs.Status
		for !e.takeCompletion(&status) {
			if time.Since(start) > 20*time.Second {
				n.t.Fatal("a request is stranded")
			}
			time.Sleep(100 * time.Microsecond)
		}
		if status != want {
			n.t.Fatalf("after %v a request ends with %v, want %v", time.Since(start), status, want)
		}
	}
	return time.Since(start)
}

func (e *end) takeCompletion(status *verbs.Status) (ok bool) {
	var c Completion
	e.device.Inspect(func() { ok = shift(&e.rings.completed, &c) })
	*status = c.Status
	return ok
}

func onNetwork(t *testing.T, name string, f func(t *testing.T, n *network)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { f(t, &network{t: t}) }) })
}

// The server takes 25 ms to read its buffer, far longer than an early retry waits. The whole job
// takes it longer than a QP's retries last.
func TestLoadSlowsEveryQPAndFailsNone(t *testing.T) {
	for name, c := range map[string]struct {
		clients, qps int
		kind         roce.Kind
		packets      uint32
	}{
		"short writes": {1, 2000, roce.Write, 8},
		"long writes":  {1, 100, roce.Write, 160},
		"many clients": {40, 25, roce.Write, 16},
		"many servers": {40, 25, roce.ReadRequest, 16},
	} {
		onNetwork(t, name, func(t *testing.T, n *network) {
			busy := n.newHost(slow)
			var ends []*end
			for range c.clients {
				from, to := n.newHost(fast), busy
				if c.kind == roce.ReadRequest {
					from, to = to, from
				}
				ends = append(ends, from.load(to, c.qps, c.kind, c.packets)...)
			}
			ideal := time.Duration(len(ends)) * time.Duration(c.packets) * slow
			took := n.finish(verbs.StatusSuccess, ends...)
			if took > 2*ideal || c.clients == 1 && busy.dropped > 0 {
				t.Errorf("it took %v for %v of work, and %d packets were dropped", took, ideal, busy.dropped)
			}
		})
	}
}

func TestDeadPeersDelayNobody(t *testing.T) {
	for name, c := range map[string]struct {
		sameHost      bool
		first, others time.Duration
	}{
		"a dead host":            {false, 3 * time.Millisecond, 3 * time.Millisecond},
		"dead QPs on a live one": {true, 100 * time.Millisecond, 10 * time.Millisecond},
	} {
		onNetwork(t, name, func(t *testing.T, n *network) {
			client, live, dead := n.newHost(fast), n.newHost(fast), &host{gid: verbs.GID{0xff}}
			if c.sameHost {
				dead = live
			}
			start := time.Now()
			var doomed []*end
			for range 600 {
				e := client.newEnd(dead)
				e.post(Request{Kind: roce.Write, SGEs: e.buf(16 * 256)})
				doomed = append(doomed, e)
			}
			e, _ := client.connect(live)
			for limit := c.first; time.Since(start) < 3*qpTimeout; limit = c.others {
				e.post(Request{Kind: roce.Write, SGEs: e.buf(256), RKey: live.key.Num()})
				if took := n.finish(verbs.StatusSuccess, e); took > limit {
					t.Fatalf("a write took %v, want at most %v", took, limit)
				}
			}
			n.finish(verbs.StatusRetryExceeded, doomed...)
			if took := time.Since(start); took < qpTries*qpTimeout || took > (qpTries+3)*qpTimeout {
				t.Errorf("the last request failed after %v, and its retries last %v", took, qpTries*qpTimeout)
			}
			client.do(func() {
				e.Close()
				if len(client.peers) != 0 || client.inFlight != 0 {
					t.Errorf("%d peers and %d packets remain", len(client.peers), client.inFlight)
				}
			})
		})
	}
}

// QPs that close while they wait for the window must strand no others, nor must loss or a pause.
func TestWindowStrandsNoRequest(t *testing.T) {
	onNetwork(t, "", func(t *testing.T, n *network) {
		dice := rand.New(rand.NewPCG(1, 0))
		a, b := n.newHost(fast), n.newHost(fast)
		for i, h := range n.hosts {
			h.do(func() { h.SetFaults(fabric.Faults{Loss: 0.03, Duplicate: 0.03, Reorder: 0.03, Seed: uint64(i)}) })
		}
		for range 40 {
			var ends []*end
			for range 1 + dice.IntN(30) {
				kind := []roce.Kind{roce.Write, roce.ReadRequest}[dice.IntN(2)]
				ends = append(ends, a.load(b, 1, kind, 1+dice.Uint32N(100))...)
			}
			b.reader <- struct{}{}
			time.Sleep(time.Duration(dice.IntN(10_000)) * time.Microsecond)
			<-b.reader
			dice.Shuffle(len(ends), func(i, j int) { ends[i], ends[j] = ends[j], ends[i] })
			closed, others := ends[:len(ends)/3], ends[len(ends)/3:]
			for _, e := range closed {
				time.Sleep(100 * time.Microsecond)
				e.do(e.Close)
			}
			n.finish(verbs.StatusSuccess, others...)
		}
	})
}
