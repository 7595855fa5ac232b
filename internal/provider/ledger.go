package provider

import (
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Request is what a completion must say of a request, and the NIC does not.
type Request struct {
	ID uint64
	Op verbs.Op
}

// A Ledger holds the requests of one work queue that are posted and not yet
// retired. They are numbered from 0, and the numbers wrap. One poster and one
// poller may use it at once.
type Ledger struct {
	// Requests holds request n at n modulo its length, which is a power of two.
	Requests []Request
	depth    uint32
	head     uint32 // the next to post; the poster stores it
	tail     uint32 // the oldest outstanding; the poller stores it
}

// NewLedger returns a ledger for up to depth requests, in slots slots. Every Op
// starts as OpRecv, so a receive queue need only write IDs.
func NewLedger(depth, slots int) Ledger {
	l := Ledger{Requests: make([]Request, slots), depth: uint32(depth)}
	for i := range l.Requests {
		l.Requests[i].Op = verbs.OpRecv
	}
	return l
}

// Room returns to the poster the next request's number, and how many will fit.
func (l *Ledger) Room() (head uint32, room int) {
	return l.head, int(l.depth - (l.head - atomic.LoadUint32(&l.tail)))
}

// Commit makes the requests before head outstanding. It must precede the doorbell.
func (l *Ledger) Commit(head uint32) { dma.Publish(&l.head, head) }

// Outstanding returns to the poller the oldest request's number, and the count.
// What the poster wrote before Commit is visible afterwards.
func (l *Ledger) Outstanding() (tail, count uint32) {
	return l.tail, atomic.LoadUint32(&l.head) - l.tail
}

// At returns request n.
func (l *Ledger) At(n uint32) *Request { return &l.Requests[int(n)&(len(l.Requests)-1)] }

// Retire frees the room of every request before tail.
func (l *Ledger) Retire(tail uint32) { dma.Publish(&l.tail, tail) }

// Flush retires all requests, and appends a flushed completion for each.
func (l *Ledger) Flush(qpn uint32, to []verbs.WC) []verbs.WC {
	tail, count := l.Outstanding()
	for i := range count {
		r := l.At(tail + i)
		to = append(to, verbs.WC{ID: r.ID, Op: r.Op, QPN: qpn, Status: verbs.StatusFlushed})
	}
	l.Retire(tail + count)
	return to
}

// Rewind numbers the requests from 0 again. None may be outstanding.
func (l *Ledger) Rewind() {
	l.Commit(0)
	l.Retire(0)
}
