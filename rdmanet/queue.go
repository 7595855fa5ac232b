package rdmanet

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/adverb-rdma/adverb/verbs"
)

// Every method of Conn in this file is called with c.mu locked.

// A request is a signalled work request that has not completed.
type request struct {
	kind     requestKind
	wrs      uint8     // wrs counts a message's work requests: its SEND, and any WRITE before it.
	bytes    uint32    // bytes is how much the request takes from the stream, or from its transfer.
	transfer *transfer // transfer is set for a piece, and is the transfer that it is part of.
}

type requestKind uint8

const (
	messageRequest requestKind = iota
	pieceRequest
	probeRequest
)

// sendQueue mirrors the QP's, which completes in order.
type sendQueue struct {
	requests   *[sendDepth]request // It is nil while the connection is idle.
	head, tail uint32
	streamWRs  uint8
	pieces     uint8
	failed     bool // A request has failed, so later completions do not match the queue.
	message    [messageLen]byte
}

func (q *sendQueue) empty() bool { return q.head == q.tail }

// takes reports whether a kind of request, of which so many are posted, may have n more entries.
func (q *sendQueue) takes(n, posted, most uint8) bool {
	return posted+n <= most && q.streamWRs+q.pieces+n <= sharedDepth
}

func (c *Conn) post(r request, wrs ...verbs.SendWR) {
	q := &c.queue
	if q.requests == nil {
		q.requests = new([sendDepth]request)
	}
	q.requests[q.head%sendDepth] = r
	q.head++
	c.watchdog.resume()
	if _, err := c.link.qp.PostSend(wrs...); err != nil {
		c.stop(postError(err))
	}
	if c.pumping {
		c.expectAnswer()
	}
}

func postError(err error) error {
	if errors.Is(err, verbs.ErrNotReady) { // The peer disconnected as the handshake ended.
		return errReset
	}
	return err
}

// flush posts all that the protocol and the send queue allow.
func (c *Conn) flush() {
	const mostPerStep = 2
	var s step
	for q := &c.queue; c.cause == nil && q.takes(mostPerStep, q.streamWRs, streamDepth) && c.next(&s); {
		r := request{kind: messageRequest, wrs: 1, bytes: uint32(len(s.data))}
		send := verbs.SendWR{Op: verbs.OpSend, Inline: s.message(q.message[:0])}
		if s.placed == 0 {
			c.post(r, send)
		} else {
			r.wrs++
			from := s.from.mr.SGE(s.from.off+s.off, len(s.data))
			c.post(r, verbs.SendWR{Op: verbs.OpWrite, Flags: verbs.Unsignaled, Buf: from, Remote: s.to}, send)
		}
		q.streamWRs += r.wrs
	}
}

func within(b verbs.RemoteBuf, off, n int) verbs.RemoteBuf {
	return verbs.RemoteBuf{Addr: b.Addr + uint64(off), Len: uint32(n), RKey: b.RKey}
}

// probe returns a READ that the peer's NIC answers, after all that was posted before it.
func (c *Conn) probe() verbs.SendWR {
	return verbs.SendWR{
		Op:     verbs.OpRead,
		Buf:    c.link.home.SGE(c.link.size+probeSink, 1),
		Remote: within(c.peerHome, int(c.peerHome.Len)+probeSource, 1),
	}
}

// complete acts on the result of a poll, and wakes the callers that can go on.
func (c *Conn) complete(wcs []verbs.WC, err error) {
	for i := range wcs {
		switch wc := &wcs[i]; {
		case wc.Status != verbs.StatusSuccess:
			c.queue.failed = c.queue.failed || wc.Op != verbs.OpRecv
			c.stop(failureOf(wc))
		case wc.Op == verbs.OpRecv:
			c.received(wc)
		case !c.queue.failed:
			c.retire(wc)
		}
	}
	if err != nil {
		c.stop(err)
	}
	c.flush()
	if c.over() && (c.queue.empty() || c.settled()) {
		c.stop(errPeerClosed)
	}
	if c.reader.sleepers > 0 && c.readable() {
		c.wake(&c.reader.waitQueue)
	}
	if c.writer.sleepers > 0 && c.writable() {
		c.wake(&c.writer.waitQueue)
	}
	c.wake(&c.closer)
}

// received acts on a message from the peer, and posts its receive again.
func (c *Conn) received(wc *verbs.WC) {
	if c.cause != nil && errors.Is(c.cause, syscall.EPROTO) {
		return // The stream has a gap.
	}
	greeting := c.awaitsGreeting
	before := *c.in.current()
	if err := c.receive(c.link.message(wc)); err != nil {
		c.cause = nil // A violation replaces any other cause, as it decides what is read.
		c.stop(err)
		return
	}
	c.resizeAfterMessage(&before)
	c.onAnswer(0)
	c.watchdog.heard = true
	c.watchdog.resume()
	if greeting {
		close(c.greeted)
	}
	if c.cause == nil {
		if err := c.link.postReceive(wc.ID); err != nil {
			c.stop(postError(err))
		}
	}
}

// retire accounts for the oldest request, which has completed.
func (c *Conn) retire(wc *verbs.WC) {
	q, w := &c.queue, &c.watchdog
	slot := &q.requests[q.tail%sendDepth]
	r := *slot
	slot.transfer = nil
	q.tail++
	switch r.kind {
	case messageRequest:
		q.streamWRs -= r.wrs
		c.sent += uint64(r.bytes)
		c.dropSentRings()
	case pieceRequest:
		q.pieces--
		r.transfer.inFlight--
		c.wake(&c.transfers)
	}
	// On iWARP only a READ shows that the peer is there, and has all that came before.
	if !c.link.iwarp || wc.Op == verbs.OpRead {
		c.onAnswer(int(r.bytes))
		if c.sent == c.posted {
			c.unconfirmed = 0
		}
	}
	if r.kind == probeRequest && c.onProbeAnswered() {
		return
	}
	w.heard = w.heard || wc.Op == verbs.OpRead
	// A peer must not hold up a close by making us return credits.
	w.moved = w.moved || c.ending != closed || r.kind != messageRequest || r.bytes > 0
}

func failureOf(wc *verbs.WC) error {
	switch {
	case wc.Status == verbs.StatusFlushed:
		return errReset
	case wc.Status == verbs.StatusRetryExceeded:
		return fmt.Errorf("the peer's NIC does not answer: %w (%w)", syscall.ETIMEDOUT, wc.Status)
	case wc.Status == verbs.StatusLocalLength && wc.Op == verbs.OpRecv:
		return violation("sent a message of more than %d bytes", messageLen)
	}
	return fmt.Errorf("%w: %w", syscall.ECONNABORTED, wc.Err())
}
