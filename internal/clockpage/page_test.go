package clockpage

import (
	"encoding/binary"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// generation returns a snapshot whose every changing field tells n.
func generation(n uint64) verbs.Clock {
	return verbs.Clock{Nsec: n, Cycles: 3 * n, Frac: 5 * n, Mult: uint32(n) + 1, Mask: counterMask, Shift: 29}
}

func TestNoTornSnapshotUnderAConstantWriter(t *testing.T) {
	var (
		page            Page
		stop            atomic.Bool
		writer, readers sync.WaitGroup
	)
	page.Init(generation(0))
	writer.Go(func() {
		for n := uint64(1); !stop.Load(); n++ {
			page.Begin()
			page.Commit(generation(n))
			if n%64 == 0 {
				runtime.Gosched() // with one CPU, the readers need a turn
			}
		}
	})
	for range 2 {
		readers.Go(func() {
			var last uint64
			// On a busy machine the writer gets few turns, so reads are bounded too.
			for changes, reads := 0, 0; changes < 20_000 && (reads < 1_000_000 || changes < 100); reads++ {
				if reads%64 == 0 {
					runtime.Gosched()
				}
				c, seq, ok := page.Read()
				if !ok {
					continue
				}
				if c != generation(c.Nsec) || seq != uint32(2*c.Nsec) || c.Nsec < last {
					t.Errorf("read %+v with sequence %d, after generation %d", c, seq, last)
					return
				}
				if c.Nsec != last {
					last = c.Nsec
					changes++
				}
			}
		})
	}
	readers.Wait()
	stop.Store(true)
	writer.Wait()
}

func TestReadGivesUpMidUpdate(t *testing.T) {
	var page Page
	page.Init(generation(1))
	page.Sign = math.MaxUint32 - 1 // the sequence number wraps
	page.Begin()
	if c, _, ok := page.Read(); ok {
		t.Errorf("read %+v in mid-update", c)
	}
	page.Commit(generation(2))
	if c, seq, ok := page.Read(); !ok || c != generation(2) || seq != 0 {
		t.Errorf("got %+v, sequence %d, %v", c, seq, ok)
	}
}

func TestPageHasTheKernelsLayout(t *testing.T) {
	b := dma.AllocPages(1)
	page := At(b)
	page.Init(verbs.Clock{Mask: counterMask, Mult: 1 << 31, Shift: 31})
	page.Begin()
	page.Commit(verbs.Clock{Nsec: 11, Cycles: 12, Frac: 13, Mult: 14})
	for off, want := range map[int]uint32{0: 2, 32: 14, 36: 31} {
		if got := binary.NativeEndian.Uint32(b[off:]); got != want {
			t.Errorf("byte %d: got %d, want %d", off, got, want)
		}
	}
	for off, want := range map[int]uint64{8: 11, 16: 12, 24: 13, 40: 1<<41 - 1, 48: 1073} {
		if got := binary.NativeEndian.Uint64(b[off:]); got != want {
			t.Errorf("byte %d: got %d, want %d", off, got, want)
		}
	}
}

func TestOverflowPeriodIsInJiffies(t *testing.T) {
	for _, tt := range []struct {
		mult, shift uint32
		jiffies     uint64
	}{
		{2147483648, 31, 1073}, {3435973837, 29, 4294}, {3435973837, 28, 8589}, {53687091, 23, 274877}, {8388608, 23, 183251},
	} {
		var page Page
		page.Init(verbs.Clock{Mask: counterMask, Mult: tt.mult, Shift: tt.shift})
		if page.OverflowPeriod != tt.jiffies {
			t.Errorf("mult %d, shift %d: got %d, want %d", tt.mult, tt.shift, page.OverflowPeriod, tt.jiffies)
		}
	}
}
