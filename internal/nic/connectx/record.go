package connectx

import (
	"syscall"

	"github.com/adverb-rdma/adverb/internal/nic/driver"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
)

// record is a doorbell record: two big-endian words that the client writes.
type record struct {
	page      mem.Region
	addr, off uint64 // of the page, and of the record in it
}

// pinRecord pins a record's whole page, as the kernel does.
func pinRecord(c *driver.Call, addr uint64) (r record, err error) {
	if addr%8 != 0 {
		return r, syscall.EINVAL
	}
	r.off = addr % mem.PageSize
	r.addr = addr - r.off
	r.page, err = c.Pin(r.addr, mem.PageSize, false)
	return r, err
}

func (r *record) load(word uint64) (uint32, bool) { return r.page.Counter(r.off + 4*word) }

func (r *record) release() { r.page.Release() }
