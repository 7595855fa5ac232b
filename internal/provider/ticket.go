package provider

import (
	"iter"
	"sync/atomic"

	"github.com/adverb-rdma/adverb/verbs"
)

// A Ticket is what the kernel's software drivers get in place of a request's ID,
// and give back in its completion: its queue, and its number there.
type Ticket uint64

// NewTicket names request n of a work queue, or of the SRQ that stands in for it.
func NewTicket(side Side, n uint32) Ticket { return Ticket(side)<<32 | Ticket(n) }

// Side returns the request's queue.
func (t Ticket) Side() Side { return Side(t >> 32) }

// Num returns the request's number.
func (t Ticket) Num() uint32 { return uint32(t) }

// Window returns to the poller the number of the oldest outstanding request, and
// how many there are.
func (l *Ledger) Window() (tail, count uint32) { return l.tail, atomic.LoadUint32(&l.head) - l.tail }

// RetireOldest retires receive n if it is the oldest. If it is not, an overrun has
// lost an earlier completion: both must wait for the flush, to stay in order.
func (l *Ledger) RetireOldest(n uint32, wc *verbs.WC) bool { return n == l.tail && l.RetireOne(n, wc) }

// RetireNext retires the oldest receive, for a card that completes them in order.
func (l *Ledger) RetireNext(wc *verbs.WC) bool { return l.RetireOne(l.tail, wc) }

// Shelf holds the IDs of an SRQ's receives, which complete in any order. One poster
// and any number of pollers may use it at once.
type Shelf struct {
	places []shelfPlace // at most half are taken, so a search is short
	next   uint32
	room   atomic.Int32
}

type shelfPlace struct {
	id    uint64
	taken atomic.Bool
}

// NewShelf returns a shelf for up to depth IDs.
func NewShelf(depth int) *Shelf {
	s := &Shelf{places: make([]shelfPlace, CeilPow2(2*depth))}
	s.room.Store(int32(depth))
	return s
}

// Room returns to the poster how many more will fit.
func (s *Shelf) Room() int { return int(s.room.Load()) }

// Put stores id, for which there must be room, and returns the number of its place.
func (s *Shelf) Put(id uint64) uint32 {
	s.room.Add(-1)
	for {
		s.next = (s.next + 1) & uint32(len(s.places)-1)
		if p := &s.places[s.next]; !p.taken.Load() {
			p.id = id
			p.taken.Store(true)
			return s.next
		}
	}
}

// Take frees place n and gives wc its ID. It reports false if the place is empty.
func (s *Shelf) Take(n uint32, wc *verbs.WC) bool {
	if uint64(n) >= uint64(len(s.places)) || !s.places[n].taken.Load() {
		return false
	}
	wc.ID = s.places[n].id
	s.places[n].taken.Store(false)
	s.room.Add(1)
	return true
}

// Pieces yields the SGEs of a request that are not empty.
func Pieces(first verbs.SGE, more []verbs.SGE) iter.Seq[verbs.SGE] {
	return func(yield func(verbs.SGE) bool) {
		for i := -1; i < len(more); i++ {
			s := first
			if i >= 0 {
				s = more[i]
			}
			if s.Len != 0 && !yield(s) {
				return
			}
		}
	}
}

// MaxMessage is the longest message that the software drivers can count.
const MaxMessage = 1<<31 - 1

// ErrLongMessage refuses a send above MaxMessage.
var ErrLongMessage = invalid("a request's pieces must total less than 2 GiB: split it")

// Length returns the total of a request's pieces.
func Length(first verbs.SGE, more []verbs.SGE) uint64 {
	total := uint64(first.Len)
	for i := range more {
		total += uint64(more[i].Len)
	}
	return total
}
