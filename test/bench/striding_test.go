package bench

import (
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/capture"
	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
)

// This file asks whether package capture would gain by a striding RQ, which packs frames into a few long
// buffers. Each kind of ring has a bare reader. Neither rewrites a WQE, so a repost is one store.

const (
	ringFrames = 4096     // It is capture's default depth.
	slotSize   = 157 * 64 // It is the size of capture's buffers.
	strideSize = 64
	wqeSize    = 1 << 20 // A striding RQ's buffers have so many bytes.
)

// A frameRing is a receive queue and its CQ. The byte count of a striding CQE has the strides that the
// frame took above its length, and the counter is the first of them.
type frameRing struct {
	striding bool
	cqes     []abi.CQE64
	memory   []byte
	wqe      int // The next striding CQE is about this WQE.
	record   uint32
}

// fill plays the card.
func (r *frameRing) fill(frame []byte) {
	strides := (len(frame) + strideSize - 1) / strideSize
	at := 0
	for i := range r.cqes {
		e := &r.cqes[i]
		count := len(frame)
		next := at + slotSize
		if r.striding {
			next = at + strides*strideSize
			if left := wqeSize - next%wqeSize; left < strides*strideSize {
				next += left // This spares the reader the filler CQE that a card would write.
			}
			count |= (next - at) / strideSize << 16
			e.WQECounter = mellanox.BE16(uint16(at % wqeSize / strideSize))
		}
		e.ByteCnt = mellanox.BE32(uint32(count))
		e.Timestamp = mellanox.BE64(uint64(i))
		copy(r.memory[at:], frame)
		at = next
	}
	r.wqe = 0
}

func (r *frameRing) read(first int, packets []capture.Packet) {
	cqes := r.cqes[first:][:len(packets)]
	if r.striding {
		for i := range cqes {
			count := int(mellanox.BE32(cqes[i].ByteCnt))
			stride := int(mellanox.BE16(cqes[i].WQECounter))
			lend(&packets[i], &cqes[i], r.memory[r.wqe*wqeSize+stride*strideSize:][:count&0xffff])
			if stride+count>>16 == wqeSize/strideSize {
				r.wqe++
				dma.Publish(&r.record, mellanox.BE32(uint32(r.wqe)))
			}
		}
		return
	}
	for i := range cqes {
		lend(&packets[i], &cqes[i], r.memory[(first+i)*slotSize:][:mellanox.BE32(cqes[i].ByteCnt)])
	}
	dma.Publish(&r.record, mellanox.BE32(uint32(first)))
}

func lend(p *capture.Packet, e *abi.CQE64, frame []byte) {
	p.Data = frame
	p.Length = len(frame)
	p.Time = time.Unix(1e9, int64(uint16(mellanox.BE64(e.Timestamp))))
}

// compareRings gives use each batch of both kinds of ring, and calls reset before each filling.
func compareRings(b *testing.B, size int, reset func(), use func([]capture.Packet)) {
	frame := make([]byte, size)
	packets := make([]capture.Packet, 64)
	best := map[*frameRing]time.Duration{}
	newRing := func(striding bool) *frameRing {
		r := &frameRing{striding: striding, cqes: make([]abi.CQE64, ringFrames), memory: dma.AllocPages(ringFrames * slotSize)}
		best[r] = math.MaxInt64
		return r
	}
	plain, striding := newRing(false), newRing(true)
	for b.Loop() {
		for _, r := range []*frameRing{plain, striding} {
			reset()
			r.fill(frame)
			start := time.Now()
			for first := 0; first < ringFrames; first += len(packets) {
				r.read(first, packets)
				use(packets)
			}
			best[r] = min(best[r], time.Since(start))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(best[plain])/ringFrames, "ns/plain")
	b.ReportMetric(float64(best[striding])/float64(best[plain]), "striding-time/plain")
}

func BenchmarkStriding(b *testing.B) {
	for _, size := range []int{64, 1500} {
		b.Run(fmt.Sprint("Read/", size), func(b *testing.B) {
			compareRings(b, size, func() {}, func([]capture.Packet) {})
		})
		b.Run(fmt.Sprint("ReadAndWrite/", size), func(b *testing.B) {
			file := must.Try(os.Create(filepath.Join(b.TempDir(), "frames.pcapng")))(b)
			defer file.Close()
			w := must.Try(capture.NewWriter(file, capture.FileHeader{}))(b)
			empty := func() {
				must.Succeed(b, file.Truncate(0))
				must.Try(file.Seek(0, io.SeekStart))(b)
			}
			compareRings(b, size, empty, func(packets []capture.Packet) { must.Succeed(b, w.Write(packets)) })
		})
	}
}
