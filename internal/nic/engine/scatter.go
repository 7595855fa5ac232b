package engine

import (
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

func totalLen(sges []verbs.SGE) uint64 {
	var n uint64
	for _, sge := range sges {
		n += uint64(sge.Len)
	}
	return n
}

// scratch returns the buffer for a payload that cannot be borrowed.
func (t *turns) scratch(n uint32) []byte {
	if t.payload == nil || int(n) > len(t.payload.bytes) {
		t.payload = newBuffer(int(n))
	}
	return t.payload.bytes[:n]
}

// covers reports whether the NIC may read all of sges.
func (d *Device) covers(pd uint32, sges []verbs.SGE) bool {
	for _, sge := range sges {
		if region, _ := d.Local(pd, sge, 0); region == nil {
			return false
		}
	}
	return true
}

// writable reports whether the NIC may write the first n bytes of sges.
func (d *Device) writable(pd uint32, sges []verbs.SGE, n int) bool {
	for i := 0; n > 0; i++ {
		if region, _ := d.Local(pd, sges[i], verbs.LocalWrite); region == nil {
			return false
		}
		n -= int(sges[i].Len)
	}
	return true
}

// gather returns n bytes of a request from off. Keys are checked at each use,
// since a region may be closed between two bursts.
func (q *QP) gather(r *Request, off, n uint32) ([]byte, mem.Result) {
	if len(r.SGEs) == 0 {
		return r.Inline[off : off+n], mem.OK
	}
	if len(r.SGEs) == 1 && len(r.Inline) == 0 {
		if region, at := q.device.Local(q.cfg.PD, r.SGEs[0], 0); region != nil && region.Bytes() != nil {
			return region.Bytes()[at+uint64(off):][:n], mem.OK
		}
	}
	payload := q.turns.scratch(n)
	rest := payload
	if len(r.Inline) > 0 {
		inline := min(off, uint32(len(r.Inline)))
		rest = rest[copy(rest, r.Inline[inline:]):]
		off -= inline
	}
	for i := 0; len(rest) > 0; i++ {
		sge := r.SGEs[i]
		if off >= sge.Len {
			off -= sge.Len
			continue
		}
		region, at := q.device.Local(q.cfg.PD, sge, 0)
		if region == nil {
			return nil, mem.Denied
		}
		size := min(sge.Len-off, uint32(len(rest)))
		if size == n && (q.cfg.DMA == nil || r.Newest) {
			payload, result := region.Peek(at+uint64(off), payload)
			if result == mem.Retry {
				region.FaultAhead(at+uint64(off), sge.Len-off)
			}
			return payload, result
		}
		if result := region.Fetch(at+uint64(off), rest[:size]); result != mem.OK {
			region.FaultAhead(at+uint64(off), sge.Len-off)
			return nil, result
		}
		rest = rest[size:]
		off = 0
	}
	return payload, mem.OK
}

// scatter stores data at off in sges, which the caller knows to be long enough.
func (d *Device) scatter(pd uint32, sges []verbs.SGE, off uint32, data []byte) mem.Result {
	for i := 0; len(data) > 0; i++ {
		sge := sges[i]
		if off >= sge.Len {
			off -= sge.Len
			continue
		}
		region, at := d.Local(pd, sge, verbs.LocalWrite)
		if region == nil {
			return mem.Denied
		}
		size := min(sge.Len-off, uint32(len(data)))
		if memory := region.Bytes(); memory != nil {
			copy(memory[at+uint64(off):], data[:size])
		} else if result := region.Write(at+uint64(off), data[:size]); result != mem.OK {
			region.FaultAhead(at+uint64(off), sge.Len-off)
			return result
		}
		data = data[size:]
		off = 0
	}
	return mem.OK
}
