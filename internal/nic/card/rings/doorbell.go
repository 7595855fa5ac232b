package rings

import "github.com/adverb-rdma/adverb/internal/nic/mem"

// RecordLen is the size and the alignment of a doorbell record.
const RecordLen = 8

// Record is a doorbell record: two big-endian words in host memory that the user writes.
type Record struct {
	// Page is the whole page of mem.PageSize bytes that holds the record.
	Page mem.Region
	// Addr is the record's address. Records of one UAR that have the same page address
	// must lie in the same page.
	Addr uint64
}

// Offset returns where the record lies in its page.
func (r *Record) Offset() uint64 { return r.Addr % mem.PageSize }

// Aligned reports whether a card can use the record.
func (r *Record) Aligned() bool { return r.Addr%RecordLen == 0 }

// Load returns word 0 or 1, or false if the page cannot be read.
func (r *Record) Load(word uint64) (uint32, bool) {
	value, result := r.Page.Counter(r.Addr%mem.PageSize + 4*word) // With a call of Offset, Load would not be inlined.
	return value, result == mem.OK
}

// Words returns the two halves of what was written to a doorbell register.
func Words(value uint64) (first, second uint32) {
	both := Get64(&value)
	return uint32(both >> 32), uint32(both)
}
