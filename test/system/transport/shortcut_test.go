package transport

import (
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// A lone short message within the process skips the link, unless a capture must see it. So one
// program, run with and without a capture, compares the two ways.
func TestShortcutChangesNothing(t *testing.T) {
	for seed := range uint64(300) {
		var short, long []string
		synctest.Test(t, func(t *testing.T) { short = playShortMessages(t, seed, nil) })
		synctest.Test(t, func(t *testing.T) { long = playShortMessages(t, seed, io.Discard) })
		for i := range long {
			if short[i] != long[i] {
				t.Fatalf("seed %d, step %d:\n%s\nand with a capture:\n%s", seed, i/2, short[i], long[i])
			}
		}
	}
}

type talker struct {
	nic *softnic.NIC
	cq  *adverb.CQ
	qp  *adverb.QP
	mr  *adverb.MR
}

func newTalker(t *testing.T, config softnic.Config) *talker {
	k := &talker{nic: must.Try(softnic.New(config))(t)}
	dev := must.Try(adverb.Open(k.nic.Name()))(t)
	t.Cleanup(func() {
		must.Succeed(t, dev.Close())
		must.Succeed(t, k.nic.Close())
	})
	pd := must.Try(dev.NewPD())(t)
	k.cq = must.Try(dev.NewCQ(adverb.CQConfig{Timestamps: adverb.RawTicks}))(t)
	k.qp = must.Try(pd.NewQP(adverb.QPConfig{SendCQ: k.cq, RecvCQ: k.cq, MaxInline: 64, Access: verbs.RemoteWrite}))(t)
	k.mr = must.Try(pd.AllocMR(8192, verbs.LocalWrite|verbs.RemoteWrite))(t)
	return k
}

// observe returns all that a program can learn of one end.
func (k *talker) observe(t *testing.T) string {
	wcs := make([]verbs.WC, 256)
	wcs = wcs[:must.Try(k.cq.Poll(wcs))(t)]
	for i := range wcs {
		wcs[i].QPN = 0 // It is random.
	}
	return fmt.Sprintf("%+v %+v %x", wcs, k.nic.Counters(), crc32.ChecksumIEEE(k.mr.Bytes()))
}

func playShortMessages(t *testing.T, seed uint64, capture io.Writer) (observed []string) {
	rng := rand.New(rand.NewPCG(seed, 0))
	config := softnic.Config{Fabric: softnic.NewFabric(), Capture: capture}
	a := newTalker(t, config)
	time.Sleep(time.Second) // The two NICs count from different times.
	b := newTalker(t, config)
	b.nic.AdvanceClock(time.Millisecond)
	must.Succeed(t, a.qp.Connect(b.qp.Endpoint(), nil))
	must.Succeed(t, b.qp.Connect(a.qp.Endpoint(), nil))
	for step := range uint64(60) {
		if rng.IntN(3) == 0 {
			a, b = b, a
		}
		switch n := rng.IntN(40); n {
		case 0:
			a.nic.SetLink(false)
		case 1:
			a.nic.SetFaults(softnic.Faults{Loss: 0.5, Seed: seed})
		case 2:
			must.Succeed(t, config.Fabric.SetPath(a.nic, b.nic, softnic.Path{Latency: time.Millisecond}))
		case 3, 4, 5, 6, 7, 8:
			a.nic.SetLink(true)
			a.nic.SetFaults(softnic.Faults{})
			must.Succeed(t, config.Fabric.SetPath(a.nic, b.nic, softnic.Path{}))
		default:
			if n > 10 {
				must.Try(b.qp.PostRecv(verbs.RecvWR{ID: step, Buf: b.mr.SGE(0, 4090)}))(t)
			}
			must.Try(a.qp.PostSend(shortMessage(rng, step, a, b)))(t)
		}
		time.Sleep(time.Duration(rng.IntN(3)) * time.Millisecond)
		synctest.Wait()
		observed = append(observed, a.observe(t), b.observe(t))
	}
	return observed
}

// shortMessage returns a request that is now and then too long for one packet or for its receive, or has a bad key.
func shortMessage(rng *rand.Rand, id uint64, from, to *talker) verbs.SendWR {
	size := []int{0, 1, 32, 64, 1000}[rng.IntN(5)]
	if rng.IntN(40) == 0 {
		size = 4089 + rng.IntN(10)
	}
	for i := range size {
		from.mr.Bytes()[i] = byte(rng.Uint32())
	}
	wr := verbs.SendWR{
		ID: id, Op: []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm}[rng.IntN(4)],
		Imm: rng.Uint32(), Buf: from.mr.SGE(0, size), Remote: to.mr.Remote(4000, size),
	}
	switch n := rng.IntN(150); {
	case n == 0:
		wr.Buf.LKey++
	case n == 1:
		wr.Remote.RKey++
	case n < 20:
		wr.Flags = verbs.Unsignaled
	case n < 50 && size <= 64:
		wr.Buf = verbs.SGE{}
		wr.Inline = from.mr.Bytes()[:size]
	}
	return wr
}
