package adverb

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

// BenchmarkDataPath times each call alone, on cache-hot rings: the NIC works
// between the timed parts. PostSend still pays for the NIC's doorbell trap.
func BenchmarkDataPath(b *testing.B) {
	const items = 256
	for _, batch := range []int{1, 16} {
		for _, call := range []string{"PostRecv", "PostSend", "Poll", "StartPoll"} {
			b.Run(fmt.Sprintf("%s/batch=%d", call, batch), func(b *testing.B) {
				l := newLoop(b, CQConfig{Depth: 2 * items, Timestamps: WallClock})
				recvs := slices.Repeat([]verbs.RecvWR{{Buf: l.mr.SGE(0, 8)}}, batch)
				sends := slices.Repeat([]verbs.SendWR{{Op: verbs.OpSend, Buf: l.mr.SGE(8, 8)}}, batch)
				wcs := make([]verbs.WC, batch)
				best := time.Hour
				phase := func(name string, f func() int) {
					start := time.Now()
					n := f()
					if took := time.Since(start); name == call {
						best = min(best, took)
					}
					if n != items {
						b.Fatalf("%s handled %d items of %d", name, n, items)
					}
				}
				for b.Loop() {
					phase("PostRecv", func() (total int) {
						for range items / batch {
							n, _ := l.qp.PostRecv(recvs...)
							total += n
						}
						return total
					})
					phase("PostSend", func() (total int) {
						for range items / batch {
							n, _ := l.qp.PostSend(sends...)
							total += n
						}
						return total
					})
					l.run()
					phase("Poll", func() (total int) {
						for range items / batch {
							n, _ := l.cq.Poll(wcs)
							total += n
						}
						return total
					})
					phase("StartPoll", func() int { return countBatches(l.cq, items/batch, batch) })
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(best)/items, "best-ns/item")
			})
		}
	}
}

// countBatches polls batches of size completions, and counts those with a time.
func countBatches(cq *CQ, batches, size int) (total int) {
	for range batches {
		if wc, _ := cq.StartPoll(); wc.Stamp.UnixNano != 0 {
			total++
		}
		for range size - 1 {
			if wc, _ := cq.NextPoll(); wc.Stamp.UnixNano != 0 {
				total++
			}
		}
		cq.EndPoll()
	}
	return total
}
