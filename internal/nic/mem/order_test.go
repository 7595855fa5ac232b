package mem

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/adverb-rdma/adverb/internal/dma"
)

// The race detector sees a wrong order however the two goroutines run.
func TestPublishWritesTheLastWordLast(t *testing.T) {
	for name, publish := range map[string]func(ring, entry []byte){
		"Publish":      func(ring, entry []byte) { new(Local(ring)).Publish(0, entry) },
		"PublishBlock": func(ring, entry []byte) { PublishBlock((*[64]byte)(ring), (*[64]byte)(entry)) },
	} {
		ring, entry := dma.AllocPages(1), bytes.Repeat([]byte{1}, 64)
		var nic sync.WaitGroup
		nic.Go(func() { publish(ring, entry) })
		for atomic.LoadUint32(dma.View[uint32](ring[60:])) == 0 {
			runtime.Gosched()
		}
		if i := slices.Index(ring[:60], 0); i >= 0 {
			t.Errorf("%s wrote byte %d after the last", name, i)
		}
		nic.Wait()
	}
}
