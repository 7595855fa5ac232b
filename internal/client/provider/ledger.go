package provider

import (
	"sync/atomic"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// Request holds the fields of a completion that the NIC does not report.
type Request struct {
	ID uint64
	Op verbs.Op
	// Place is where it starts in its ring, for a card whose completions name it by that.
	Place uint16
}

// A Ledger holds the requests of one work queue that are posted and not yet
// retired. They are numbered from 0, and the numbers wrap. One poster and one
// poller may use it at once.
type Ledger struct {
	mask  uint32
	depth uint32
	head  uint32 // head numbers the next request to post. Only the poster stores it.
	tail  uint32 // tail numbers the oldest outstanding request. Only the poller stores it.
	// requests holds request n at n modulo its length, which is a power of two.
	requests []Request
}

// NewLedger returns a ledger for up to depth requests, in slots slots.
func NewLedger(depth, slots int) Ledger { return LedgerIn(make([]Request, slots), depth) }

// LedgerIn is NewLedger in the caller's memory. Every Op starts as OpRecv, so a receive queue need
// only write IDs.
func LedgerIn(slots []Request, depth int) Ledger {
	l := Ledger{requests: slots, mask: uint32(len(slots) - 1), depth: uint32(depth)}
	for i := range l.requests {
		l.requests[i].Op = verbs.OpRecv
	}
	return l
}

// Room returns to the poster the next request's number, and how many will fit.
func (l *Ledger) Room() (head uint32, room int) {
	return l.head, int(l.depth - (l.head - atomic.LoadUint32(&l.tail)))
}

// Commit makes the requests before head outstanding. It must precede the doorbell.
func (l *Ledger) Commit(head uint32) { dma.Publish(&l.head, head) }

// At returns request n.
func (l *Ledger) At(n uint32) *Request { return dma.Index(l.requests, n&l.mask) }

// Slots returns the memory of all requests, for a poster's loop that has its own mask.
func (l *Ledger) Slots() []Request { return l.requests }

// The poller loads head before it reads a request. A card's completion already proves that
// the request was written, but the race detector cannot see that order without the load.

// RetireOne frees the room of one receive, and gives wc the ID of request n. It
// reports false if none is outstanding.
func (l *Ledger) RetireOne(n uint32, wc *verbs.WC) bool {
	tail := l.tail
	if atomic.LoadUint32(&l.head) == tail {
		return false
	}
	wc.ID = l.At(n).ID
	dma.Publish(&l.tail, tail+1)
	return true
}

// Window returns to the poller the number of the oldest outstanding request, and
// how many there are.
func (l *Ledger) Window() (tail, count uint32) { return l.tail, atomic.LoadUint32(&l.head) - l.tail }

// Run returns to the poller the number of the oldest outstanding request, and the outstanding
// requests from there to the end of the slots.
func (l *Ledger) Run() (tail uint32, requests []Request) {
	tail, count := l.Window()
	requests = l.requests[tail&l.mask:]
	return tail, requests[:min(len(requests), int(count))]
}

// RetireRun retires the first n requests of a Run.
func (l *Ledger) RetireRun(n int) { dma.Publish(&l.tail, l.tail+uint32(n)) }

// RetireOldest retires receive n if it is the oldest. If it is not, an overrun has
// lost an earlier completion: both must wait for the flush, to stay in order.
func (l *Ledger) RetireOldest(n uint32, wc *verbs.WC) bool { return n == l.tail && l.RetireOne(n, wc) }

// RetireNext retires the oldest receive, for a card that completes them in order.
func (l *Ledger) RetireNext(wc *verbs.WC) bool { return l.RetireOne(l.tail, wc) }

// RetireThrough retires request *n and all before it, and gives wc its ID and Op.
// It reports false if that request is not outstanding.
func (l *Ledger) RetireThrough(n *uint32, wc *verbs.WC) bool {
	if atomic.LoadUint32(&l.head)-l.tail <= *n-l.tail {
		return false
	}
	r := dma.Index(l.requests, *n&l.mask)
	wc.ID = r.ID
	wc.Op = r.Op
	dma.Publish(&l.tail, *n+1)
	return true
}

// RetireAt is RetireThrough for the request with that Place. The search passes only requests
// that it retires, which costs less than a table's cache miss.
func (l *Ledger) RetireAt(place uint16, wc *verbs.WC) bool {
	for n := l.tail; n != atomic.LoadUint32(&l.head); n++ {
		if r := l.At(n); r.Place == place {
			wc.ID = r.ID
			wc.Op = r.Op
			dma.Publish(&l.tail, n+1)
			return true
		}
	}
	return false
}

// Flush retires all requests, and appends a flushed completion for each.
func (l *Ledger) Flush(qpn uint32, to []verbs.WC) []verbs.WC {
	head := atomic.LoadUint32(&l.head)
	for n := l.tail; n != head; n++ {
		to = append(to, verbs.WC{ID: l.At(n).ID, Op: l.At(n).Op, QPN: qpn, Status: verbs.StatusFlushed})
	}
	dma.Publish(&l.tail, head)
	return to
}

// Rewind numbers the requests from 0 again. None may be outstanding.
func (l *Ledger) Rewind() {
	l.Commit(0)
	dma.Publish(&l.tail, 0)
}
