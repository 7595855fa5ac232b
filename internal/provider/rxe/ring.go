package rxe

import (
	"fmt"
	"sync/atomic"
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/rxe"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/uverbs"
)

// A ring is a queue that the kernel has allocated. Its two indices are stored
// modulo its size, so one slot always stays empty.
type ring struct {
	header  *abi.QueueBuf
	entries []byte
	mask    uint32
	shift   uint32
	mapping *dma.Mapping
}

// mapRing maps a new ring, which must hold depth entries of entrySize bytes.
func mapRing(file uverbs.File, info abi.MmapInfo, depth, entrySize int) (ring, error) {
	m, err := file.Mmap(int64(info.Offset), int(info.Size), true)
	if err != nil {
		return ring{}, fmt.Errorf("map a ring of %v: %w", uverbs.Size(info.Size), err)
	}
	header := dma.View[abi.QueueBuf](m.Bytes)
	r := ring{header, m.Bytes[dma.SizeOf[abi.QueueBuf]():], header.IndexMask, header.Log2ElemSize & 31, m}
	if int(r.mask) < depth || 1<<r.shift < entrySize || (uint64(r.mask)+1)<<r.shift > uint64(len(r.entries)) {
		m.Close()
		return ring{}, fmt.Errorf("the kernel's ring has %d slots of %d bytes in %d, for %d entries of %d: %w",
			r.mask+1, 1<<r.shift, len(r.entries), depth, entrySize, syscall.EPROTO)
	}
	return r, nil
}

// entry returns the slot of an index, which may have run past the ring's size.
func (r *ring) entry(index uint32) []byte {
	return r.entries[int(index&r.mask)<<r.shift:][:1<<r.shift]
}

// produce hands the kernel the entries before index. As a full barrier it follows
// the stores to them, and precedes a look at the consumer's index.
func (r *ring) produce(index uint32) { atomic.StoreUint32(&r.header.ProducerIndex, index&r.mask) }

// unread returns how many entries before index the kernel has not finished with.
func (r *ring) unread(index uint32) uint32 {
	return (index - atomic.LoadUint32(&r.header.ConsumerIndex)) & r.mask
}
