package limits

import (
	"math"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

func TestLibrary(t *testing.T) {
	checkTable(t, "The library and the software NIC", map[string]check{
		"One SGE":                     longestSGE,
		"AllocMR":                     largestAlloc,
		"RegisterMR":                  largestMapping,
		"Events":                      inBubble(eventsKept),
		"Addresses of a NIC":          mostAddresses,
		"NICs with a default address": mostDefaultAddresses,
		"InfiniHosts":                 mostLIDs,
		"Latency":                     longestLatency,
		"Packets under way":           packetsUnderWay,
		"Packets that wait":           packetsAwaitingStep,
	})
}

func longestSGE(w *world, limit int) {
	qp := w.host(softnic.Config{}).loop(adverb.QPConfig{})
	refuse(must.Err(qp.PostRecv(verbs.RecvWR{Buf: verbs.SGE{Len: uint32(limit) + 1}})), syscall.EINVAL, uverbs.Size(limit+1))
	must.Get(qp.PostRecv(verbs.RecvWR{Buf: verbs.SGE{Len: uint32(limit)}}))
}

func largestAlloc(w *world, limit int) {
	pd := w.host(softnic.Config{}).pd
	refuse(must.Err(pd.AllocMR(limit+1, 0)), syscall.ENOMEM, limit+1, uverbs.Size(limit))
	refuse(must.Err(pd.AllocMR(math.MaxInt, 0)), syscall.ENOMEM, math.MaxInt, uverbs.Size(limit))
}

func eventsKept(w *world, limit int) {
	h := w.host(softnic.Config{})
	for dropped := range 2 {
		for range limit + dropped {
			must.OK(h.nic.SetAddrs(h.nic.Addr()))
		}
		synctest.Wait()
		must.Equal("Dropped", must.Get(h.dev.NextEvent(w.ctx)).Dropped, dropped)
		for range limit - 1 {
			must.Get(h.dev.NextEvent(w.ctx))
		}
	}
}

func mostAddresses(w *world, limit int) {
	h := w.host(softnic.Config{})
	addrs := sequence(netip.MustParseAddr("192.0.2.1"), limit+1)
	refuse(h.nic.SetAddrs(addrs...), syscall.ENOSPC, limit+1, limit)
	must.OK(h.nic.SetAddrs(addrs[:limit]...))
	must.Equal("GIDs", len(must.Get(h.dev.GIDs(1))), limit)
}

// mostDefaultAddresses takes all the default addresses but the last. It gives each NIC as many
// as it can have, which needs far fewer NICs.
func mostDefaultAddresses(w *world, limit int) {
	skipIfShort(w.tb)
	const perNIC = 16
	addrs := sequence(netip.MustParseAddr("198.18.0.1"), limit)
	for taken := range slices.Chunk(addrs[:limit-1], perNIC) {
		must.OK(w.nic(softnic.Config{Addr: taken[0]}).SetAddrs(taken...))
	}
	last := w.nic(softnic.Config{})
	must.Equal("the last default address", last.Addr(), addrs[limit-1])
	refuse(must.Err(softnic.New(softnic.Config{Fabric: w.fabric})), syscall.EADDRNOTAVAIL, limit, "Addr")
	must.OK(last.Close())
	w.nic(softnic.Config{})
}

func mostLIDs(w *world, limit int) {
	skipIfShort(w.tb)
	w.model = softnic.Tavor
	nics := makeAll(limit, func(int) *softnic.NIC { return w.nic(softnic.Config{}) })
	refuse(must.Err(softnic.New(softnic.Config{Fabric: w.fabric, Model: w.model})), syscall.EADDRNOTAVAIL, "LID")
	must.OK(nics[0].Close())
	w.nic(softnic.Config{})
}

func longestLatency(w *world, hours int) {
	limit := time.Duration(hours) * time.Hour
	refuse(must.Err(softnic.New(softnic.Config{Latency: limit + 1})), syscall.EINVAL, limit+1, "a day")
	w.nic(softnic.Config{Latency: limit})
}

// flood posts unreliable writes from one host to another, which no window holds back. They
// total a quarter more than limit, and it returns their number.
func flood(from, to *host, limit int) (writes int) {
	const size = 4 << 20
	config := adverb.QPConfig{Type: verbs.UC, Access: verbs.RemoteWrite}
	a, b := must.Get(from.newQP(config)), must.Get(to.newQP(config))
	must.OK(a.Connect(b.Endpoint(), nil))
	must.OK(b.Connect(a.Endpoint(), nil))
	source, sink := must.Get(from.pd.AllocMR(size, 0)), must.Get(to.pd.AllocMR(size, anyAccess))
	for writes = 0; writes*size < limit+limit/4; writes++ {
		must.Get(a.PostSend(verbs.SendWR{Op: verbs.OpWrite, Buf: source.SGE(0, size), Remote: sink.Remote(0, size)}))
	}
	return writes
}

// isNear allows for the headers of packets, and for the last burst.
func isNear(what string, got uint64, limit int) {
	must.Hold(math.Abs(float64(got)/float64(limit)-1) < 0.01, "%s: %d bytes, want about %d", what, got, limit)
}

func packetsUnderWay(w *world, limit int) {
	skipIfShort(w.tb)
	from, to := w.host(softnic.Config{Latency: time.Hour, Manual: true}), w.host(softnic.Config{})
	writes := flood(from, to, limit)
	work := func() {
		for from.nic.Step() {
		}
	}
	work()
	isNear("under way", from.nic.Counters().BytesSent, limit)
	for range 2 {
		from.nic.AdvanceClock(time.Hour)
		work()
	}
	w.reap(from.cq, writes, verbs.StatusSuccess)
	must.Equal("the bytes received", to.nic.Counters().BytesReceived, uint64(limit+limit/4))
	readResponsesUnderWay(w, limit)
}

// readResponsesUnderWay asks for more than the limit, and needs the rest to wait as sends do.
func readResponsesUnderWay(w *world, limit int) {
	const size = 4 << 20 // One QP asks for this much at a time.
	reader := w.host(softnic.Config{})
	server := w.host(softnic.Config{Latency: time.Hour, Manual: true})
	sink := must.Get(reader.pd.AllocMR(size, anyAccess))
	source := must.Get(server.pd.AllocMR(size, anyAccess))
	for range limit/size + 8 {
		a := must.Get(reader.newQP(adverb.QPConfig{}))
		b := must.Get(server.newQP(adverb.QPConfig{Access: anyAccess}))
		must.OK(a.Connect(b.Endpoint(), &adverb.ConnectOptions{Timeout: verbs.NoTimeout}))
		must.OK(b.Connect(a.Endpoint(), nil))
		must.Get(a.PostSend(verbs.SendWR{Op: verbs.OpRead, Buf: sink.SGE(0, size), Remote: source.Remote(0, size)}))
	}
	for server.nic.Step() {
	}
	c := server.nic.Counters()
	isNear("read responses under way", c.BytesSent, limit)
	must.Equal("the packets lost", c.Lost, 0)
}

func packetsAwaitingStep(w *world, limit int) {
	skipIfShort(w.tb)
	from, to := w.host(softnic.Config{}), w.host(softnic.Config{Manual: true})
	w.reap(from.cq, flood(from, to, limit), verbs.StatusSuccess)
	for to.nic.Step() {
	}
	sender, receiver := from.nic.Counters(), to.nic.Counters()
	isNear("received", receiver.BytesReceived, limit)
	must.Equal("the packets lost", sender.Lost, sender.PacketsSent-receiver.PacketsReceived)
}

func TestCQKeepsTheCompletionsOfClosedQPsWithoutLimit(t *testing.T) {
	onEachModel(t, func(w *world) {
		const qps, each = 70, 1000
		h := w.host(softnic.Config{})
		cq := must.Get(h.dev.NewCQ(adverb.CQConfig{Depth: 4}))
		for range qps {
			qp := h.loop(adverb.QPConfig{SendCQ: cq, RecvCQ: cq, RecvDepth: each})
			must.Get(qp.PostSend(h.write(8)))
			h.postRecvs([]*adverb.QP{qp}, each)
			must.OK(qp.Close())
		}
		var wcs [64]verbs.WC
		kept := map[verbs.Status]int{}
		for n := len(wcs); n > 0; {
			n = must.Get(cq.Poll(wcs[:]))
			for _, wc := range wcs[:n] {
				kept[wc.Status]++
			}
		}
		must.Equal("the writes", kept[verbs.StatusSuccess], qps)
		must.Equal("the flushed receives", kept[verbs.StatusFlushed], qps*each)
	})
}

func TestDefaultAddressAvoidsAChosenOne(t *testing.T) {
	inWorld(t, softnic.ConnectX, func(w *world) {
		chosen := w.nic(softnic.Config{}).Addr().Next().Next() // The next NIC but one would get this.
		w.nic(softnic.Config{Addr: chosen})
		must.Equal("the next address", w.nic(softnic.Config{}).Addr(), chosen.Next())
	})
}
