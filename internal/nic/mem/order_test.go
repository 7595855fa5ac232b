package mem

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/adverb-rdma/adverb/internal/dma"
)

// The race detector sees a wrong order however the two goroutines run.
func TestPublishWritesTheLastWordLast(t *testing.T) {
	ring, entry := dma.AllocPages(1), bytes.Repeat([]byte{1}, 64)
	region := Local(ring)
	var nic sync.WaitGroup
	defer nic.Wait()
	nic.Go(func() { region.Publish(0, entry) })
	for atomic.LoadUint32(dma.View[uint32](ring[60:])) == 0 {
		runtime.Gosched()
	}
	for i, b := range ring[:60] {
		if b != 1 {
			t.Fatalf("byte %d came after the last", i)
		}
	}
}
