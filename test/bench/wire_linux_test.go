package bench

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
	"github.com/adverb-rdma/adverb/rdmanet"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// roundTrips sends 64 bytes to the second process and waits for 64 back, n times.
func (r *remote) roundTrips(n int) {
	qp := r.qps[0]
	for i := range n {
		wr := verbs.SendWR{Op: verbs.OpSendImm, Imm: echoAgain, Buf: r.mr.SGE(0, 64)}
		if i == n-1 {
			wr.Imm = echoLast
		}
		r.receive(qp, 64)
		r.send(qp, wr)
		for r.poll(1)[0].Op != verbs.OpRecv {
		}
	}
}

func BenchmarkWireLatency64(b *testing.B) {
	r := newRemote(b, 1, order{Size: 64, Reply: 64})
	ns := compare(b, 200, contender{"ns/round-trip", r.roundTrips}, contender{"ns/tcp-round-trip", roundTrips(b, r.tcp, 64)})
	b.ReportMetric(ns[0]/ns[1], "time/tcp")
}

// writes does n writes of size bytes, with depth of them in flight on each QP.
// It adds each QP's number of them to done.
func (r *remote) writes(n, size, depth int, done []int) {
	post := func(qp int) {
		r.send(r.qps[qp], verbs.SendWR{ID: uint64(qp), Op: verbs.OpWrite, Buf: r.mr.SGE(0, size), Remote: r.buffer})
	}
	posted := 0
	for ; posted < depth*len(r.qps); posted++ {
		post(posted % len(r.qps))
	}
	for left := n; left > 0; {
		got, err := r.cq.Wait(r.tb.Context(), r.wcs[:])
		must.Succeed(r.tb, err)
		for _, wc := range r.wcs[:got] {
			must.Succeed(r.tb, wc.Err())
			left--
			if posted < n {
				posted++
				done[wc.ID]++
				post(int(wc.ID))
			}
		}
	}
}

// throughput compares rounds of total MiB, in writes of size bytes, with TCP.
func throughput(b *testing.B, qps, total, size, depth int, loss float64) (done []int) {
	r := newRemote(b, qps, order{Loss: loss, Size: mib, Reply: 1})
	done = make([]int, qps)
	contenders := []contender{{"ns/MiB", func(n int) { r.writes(n*mib/size, size, depth, done) }},
		{"ns/tcp-MiB", func(n int) {
			for range n {
				_, err := r.tcp.Write(r.mr.Bytes())
				must.Succeed(b, err)
			}
			_, err := io.ReadFull(r.tcp, make([]byte, n))
			must.Succeed(b, err)
		}}}
	if qps == 1 && loss == 0 {
		contenders = append(contenders, contender{"ns/bare-MiB", r.bare.write(b)})
	}
	ns := compare(b, total, contenders...)
	for _, bare := range ns[2:] {
		b.ReportMetric(ns[1]/bare, "bare-speed/tcp")
	}
	b.ReportMetric(ns[1]/ns[0], "speed/tcp")
	c := r.nic.Counters()
	b.ReportMetric(100*float64(c.Retransmits)/float64(c.PacketsSent), "%resent")
	return done
}

func BenchmarkWireWrite1MiB(b *testing.B) { throughput(b, 1, 30, mib, 4, 0) }

func BenchmarkWireWrite1MiBWithLoss(b *testing.B) { throughput(b, 1, 32, mib, 4, 0.01) }

// Each QP posts again as soon as it can, so only the NIC decides its share.
func BenchmarkWire1000QPs(b *testing.B) {
	done := throughput(b, 1000, 1250, 64<<10, 2, 0)
	b.ReportMetric(float64(slices.Min(done))/float64(slices.Max(done)), "least/most")
}

const echoLen = 64 << 10

// connectMany makes n connections between two NICs of this process. It returns the client's NIC, and a
// function in which all the connections echo at once. None may fail.
func connectMany(tb testing.TB, n int) (client *softnic.NIC, echoAll func()) {
	server := newNIC(tb, softnic.Config{Wire: true, Addr: testenv.LoopbackAddr(tb)})
	client = newNIC(tb, softnic.Config{Wire: true, Addr: server.Addr().Next()})
	address := netip.AddrPortFrom(server.Addr(), 7).String()
	l := must.Try((&rdmanet.ListenConfig{Device: server.Name()}).Listen(tb.Context(), "rdma", address))(tb)
	defer l.Close()
	conns, accepted := make([]net.Conn, n), make([]net.Conn, n)
	tb.Cleanup(func() { // One for each would add half a KiB to its heap.
		for i := 0; i < n && accepted[i] != nil; i++ {
			accepted[i].Close()
			conns[i].Close()
		}
	})
	for i := range conns {
		conns[i] = must.Try((&rdmanet.Dialer{Device: client.Name()}).Dial("rdma", address))(tb)
		accepted[i] = must.Try(l.Accept())(tb)
	}
	// Connections that stay idle must not be charged for the echoes' buffers.
	startEchoes := sync.OnceFunc(func() {
		for _, conn := range accepted {
			go echo(conn, echoLen, echoLen)
		}
	})
	message := bytes.Repeat([]byte("echo"), echoLen/4)
	exchange := func(conn net.Conn) {
		_ = conn.SetDeadline(time.Now().Add(5 * time.Minute)) // A dead connection fails the Write too.
		got := make([]byte, echoLen)
		_, err := conn.Write(message)
		if err == nil {
			_, err = io.ReadFull(conn, got)
		}
		if err != nil || !bytes.Equal(got, message) {
			tb.Errorf("the echo failed or differs: %v", err)
		}
	}
	return client, func() {
		startEchoes()
		var all sync.WaitGroup
		for _, conn := range conns {
			all.Go(func() { exchange(conn) })
		}
		all.Wait()
	}
}

func TestWireHoldsThousandsOfBusyConnections(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds and a gigabyte")
	}
	_, echoAll := connectMany(t, 2000)
	echoAll()
}

// These two come last, since their heaps would disturb the others.
func BenchmarkWire10000Connections(b *testing.B) {
	const connections = 10_000
	client, echoAll := connectMany(b, connections)
	b.SetBytes(2 * connections * echoLen)
	for b.Loop() {
		echoAll()
	}
	c := client.Counters()
	b.ReportMetric(100*float64(c.Retransmits)/float64(c.PacketsSent), "%resent")
}

func cpuTime(b *testing.B) time.Duration {
	var usage unix.Rusage
	must.Succeed(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// Both ends of each connection are in this process. An iteration is one period of their probes.
func BenchmarkWire10000IdleConnections(b *testing.B) {
	const connections, probePeriod = 10_000, 15 * time.Second
	heap := liveHeap()
	connectMany(b, connections)
	time.Sleep(probePeriod + 4*time.Second) // The first probes shrink the buffers.
	heap = liveHeap() - heap
	debug.FreeOSMemory() // The runtime would do that during the measurement.
	before := cpuTime(b)
	for b.Loop() {
		time.Sleep(probePeriod)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(cpuTime(b)-before)/float64(b.Elapsed()), "cores")
	b.ReportMetric(heap/(2*connections)/1024, "KiB/end")
}
