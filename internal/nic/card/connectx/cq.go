package connectx

import (
	"slices"
	"syscall"

	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/card"
	"github.com/adverb-rdma/adverb/internal/nic/card/rings"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
)

// CQELen is the size of a CQE. An entry of twice that size has the CQE in its second half.
const CQELen = 64

// indexMask keeps the bits of a CQ's indices that the record and the doorbell carry.
const indexMask = 1<<24 - 1

// The words of a CQ's doorbell record.
const (
	consumerWord = 0
	armWord      = 1
)

// CQContext describes a completion queue.
type CQContext struct {
	Entries  uint32 // It must be a power of two.
	EntryLen uint32 // It must be 64 or 128.
	// Ring holds Entries entries. It must start at a multiple of 64 bytes.
	Ring   mem.Region
	Record rings.Record
	UAR    uint32
	Events card.Events
	// Silent says that nobody waits for completion events, so a polled card need not
	// look whether the CQ has been armed.
	Silent        bool
	IgnoreOverrun bool
	// Padded has all 128 bytes of an entry written, which spares the host a partial cache line.
	Padded bool
}

// CQ is a completion queue.
type CQ struct {
	card.CQ
	card                          *Card
	uar                           *UAR
	silent, ignoreOverrun, padded bool

	ring              mem.Region
	record            rings.Record
	entries, entryLen uint32

	produced uint32
	consumed uint32 // This is the record's consumer index, as last read.

	entry [2 * CQELen]byte // This holds the entry that is being written.
	// held has CQEs that are counted as produced, and that the next entry takes along.
	held []mem.Piece
}

func isCQSize(entries uint32) bool { return entries != 0 && isRingSize(entries, MaxCQEntries) }

// CreateCQ makes a completion queue.
func (c *Card) CreateCQ(cc CQContext) (*CQ, error) {
	uar := c.uar(cc.UAR)
	switch {
	case uar == nil, !cc.Record.Aligned(), !isCQSize(cc.Entries), cc.EntryLen != CQELen && cc.EntryLen != 2*CQELen:
		return nil, syscall.EINVAL
	case uar.polled.Registers != nil && !markNeverArmed(&cc.Record):
		return nil, syscall.EFAULT
	}
	num, err := card.NextNum(&c.lastNum, mask24, c.cqs)
	if err != nil {
		return nil, err
	}
	q := &CQ{
		CQ:   card.CQ{Num: num, Events: cc.Events},
		card: c, uar: uar, silent: cc.Silent, ignoreOverrun: cc.IgnoreOverrun,
		padded: cc.Padded && cc.EntryLen > CQELen,
		ring:   cc.Ring, record: cc.Record, entries: cc.Entries, entryLen: cc.EntryLen,
	}
	c.cqs[num] = q
	uar.cqs[q] = struct{}{}
	return q, nil
}

// Destroy destroys the CQ. The driver has destroyed its QPs.
func (q *CQ) Destroy() {
	q.DropHeldEvent()
	delete(q.card.cqs, q.Num)
	delete(q.uar.cqs, q)
}

// Resize ends the old ring with a marker, and goes on in the new one. The card copies
// nothing and initialises nothing. It refuses if either ring lacks room for the marker
// and the entries that the user has yet to consume.
func (q *CQ) Resize(entries uint32, ring mem.Region) error {
	if q.card.Options.NoResize || !isCQSize(entries) || q.Failed || q.outstanding() >= min(entries, q.entries) {
		return syscall.EINVAL
	}
	q.begin().OpOwn = mlx5.MLX5_CQE_RESIZE_CQ << 4
	q.publish(false)
	q.ring = ring
	q.entries = entries
	return nil
}

// outstanding returns how many entries the user has yet to consume.
func (q *CQ) outstanding() uint32 {
	if consumed, ok := q.record.Load(consumerWord); ok {
		q.consumed = consumed
	}
	return (q.produced - q.consumed) & indexMask
}

// begin returns an empty CQE, for the caller to fill and then push.
func (q *CQ) begin() *mlx5.CQE64 {
	cqe := dma.View[mlx5.CQE64](q.entry[CQELen:])
	*cqe = mlx5.CQE64{}
	return cqe
}

// push adds the CQE to the ring, with the 64 bytes before it if wide is set.
func (q *CQ) push(wide, solicited bool) {
	if q.Failed {
		return
	}
	// The record is read only when its last reading leaves no room.
	full := (q.produced-q.consumed)&indexMask >= q.entries && q.outstanding() >= q.entries
	if full && !q.ignoreOverrun {
		q.writeHeld()
		q.Fail()
		return
	}
	if ring := q.ring.Bytes(); ring != nil && !wide && !q.padded {
		mem.PublishBlock((*[CQELen]byte)(ring[q.advance()-CQELen:]), (*[CQELen]byte)(q.entry[CQELen:]))
	} else if !q.publish(wide) {
		q.Fail()
		return
	}
	q.Produced(q.produced, solicited)
}

// hold is push for a CQE that another follows at once, where each write is a system call. It reports
// false, and does nothing, if the CQE should be pushed.
func (q *CQ) hold() bool {
	const most = 64
	crowded := (q.produced-q.consumed)&indexMask >= q.entries
	if q.Failed || q.Armed || q.padded || crowded || len(q.held) == most || !q.ring.Scatters() {
		return false
	}
	q.addHeld(q.advance())
	return true
}

func (q *CQ) addHeld(end uint64) {
	q.held = slices.Grow(q.held, 1)[:len(q.held)+1]
	p := &q.held[len(q.held)-1] // Its previous user left bytes to reuse.
	p.Off = end - CQELen
	p.Data = append(p.Data[:0], q.entry[CQELen:]...)
}

func (q *CQ) writeHeld() bool {
	_, result := q.ring.Scatter(q.held)
	q.held = q.held[:0]
	return result == mem.OK
}

// advance gives the CQE its owner bit and its entry, and returns where that ends in the ring.
func (q *CQ) advance() uint64 {
	if q.produced&q.entries != 0 {
		q.entry[2*CQELen-1] |= mlx5.MLX5_CQE_OWNER_MASK
	}
	end := uint64(q.produced&(q.entries-1)+1) * uint64(q.entryLen)
	q.produced++
	return end
}

func (q *CQ) publish(wide bool) bool {
	end := q.advance()
	if q.padded && !wide {
		clear(q.entry[:CQELen])
		wide = true
	}
	// A ring need only start on 64 bytes, so the two halves may be on two pages.
	if wide && q.ring.Write(end-2*CQELen, q.entry[:CQELen]) != mem.OK {
		return false
	}
	if len(q.held) > 0 {
		q.addHeld(end)
		return q.writeHeld()
	}
	return q.ring.Publish(end-CQELen, q.entry[CQELen:]) == mem.OK
}

// armDoorbell acts on a word that holds a sequence number, a flag and a consumer index.
func (q *CQ) armDoorbell(word uint32) {
	if word>>28&3 != q.ArmSequence&3 {
		return // The user has yet to read the last event.
	}
	if q.Arm(word&mlx5.MLX5_CQ_DB_REQ_NOT_SOL != 0, q.produced, (q.produced-word)&indexMask) {
		q.card.Engine.Armed()
	}
}
