package engine

import (
	"encoding/binary"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// receiveResponse is the requester's handling of what the peer answers.
func (rc *reliable) receiveResponse(p *roce.Packet) {
	counters := &rc.device.counters
	at := rc.acked + sequence(roce.Distance(p.PSN, uint32(rc.acked)))
	isAck := p.Kind == roce.Ack && p.Syndrome&roce.SyndromeClass == 0
	if p.Kind == roce.Ack && p.Syndrome == roce.NakSequence && at == rc.highest {
		// The peer has had all that was sent, and then a stray packet. Its NAK may have
		// replaced the acknowledgement.
		at--
		isAck = true
	}
	end := at + sequence(p.Count())
	switch {
	case end <= rc.acked:
		counters.Duplicates += uint64(p.Count())
		rc.onDuplicateACK()
		return
	case end > rc.highest: // It answers nothing that was sent.
		counters.Misdirected += uint64(p.Count())
		return
	}
	before := rc.acked
	if isAck {
		at = end
	}
	// Every response acknowledges what precedes it. But it cannot stand in for the
	// data of a read or an atomic, which must then have been lost.
	inOrder := rc.acknowledge(at)
	mustRetry := false
	if inOrder && p.Kind != roce.Ack {
		mustRetry = rc.storeResponse(p, int(rc.acked-at))
	}
	if rc.acked > before {
		rc.onProgress(int(rc.acked - before))
	}
	switch {
	case rc.state == verbs.StateError:
	case mustRetry:
		rc.backOff(pageFaultDelay)
	case !inOrder:
		counters.OutOfSequence++
		rc.Counters.add(ImpliedNAKs, 1)
		rc.onLoss()
	case p.Kind == roce.Ack && !isAck:
		rc.onNAK(p.Syndrome)
	}
}

// acknowledge completes the sends and writes before limit. It stops at a read or an atomic,
// and reports whether it met none.
func (rc *reliable) acknowledge(limit sequence) bool {
	if rc.cfg.DMA != nil {
		rc.markRun(limit)
	}
	for rc.acked < limit {
		r := rc.pending.at(0)
		if r.Kind.WantsResponse() {
			return false
		}
		rc.acked = min(r.end, limit)
		if rc.acked == r.end {
			rc.retireAcknowledged(nil)
		}
	}
	return true
}

// markRun sets more in each request that acknowledge will complete, if a later one is signalled too.
func (rc *reliable) markRun(limit sequence) {
	var before *Request
	for i := range rc.pending.n {
		r := rc.pending.at(i)
		if r.end > limit || !r.sends() || r.Kind.WantsResponse() {
			return
		}
		if !r.Signaled {
			continue
		}
		if before != nil {
			before.more = true
		}
		before = r
	}
}

func (rc *reliable) retireAcknowledged(inline []byte) {
	rc.cursor = max(rc.cursor-1, 0)
	rc.retire(rc.stamp(), inline)
}

// storeResponse stores the response to the oldest request, less the first skip packets of
// the burst, which it has already. It reports whether the memory asked for a retry.
func (rc *reliable) storeResponse(p *roce.Packet, skip int) (mustRetry bool) {
	r := rc.pending.at(0)
	n := p.Count() - skip
	off := uint32(rc.acked-r.first) * uint32(rc.MTU)
	data := p.Payload[skip*p.MTU:]
	if p.Kind == roce.AtomicAck {
		data = binary.NativeEndian.AppendUint64(rc.turns.word[:0], p.Value)
	}
	rightKind := r.Kind.WantsResponse() && (r.Kind == roce.ReadRequest) == (p.Kind == roce.ReadResponse)
	if !rightKind || n > int(r.end-rc.acked) || len(data) != min(int(r.length-off), n*rc.MTU) {
		rc.fail(verbs.StatusBadResponse)
		return false
	}
	// Data that goes in the CQE is stored too, for a fenced request to find.
	switch rc.device.scatter(rc.cfg.PD, r.SGEs, off, data) {
	case mem.Retry:
		return true
	case mem.Denied:
		rc.fail(verbs.StatusLocalProtection)
		return false
	}
	rc.acked += sequence(n)
	if int(r.length) > rc.cfg.ResponseInlineLimit {
		data = nil
	}
	if rc.acked == r.end {
		rc.retireAcknowledged(data)
	}
	return false
}

func (rc *reliable) onNAK(syndrome uint8) {
	switch {
	case syndrome&roce.SyndromeClass == roce.SyndromeRNR:
		rc.Counters.add(RNRNAKsReceived, 1)
		rc.onRNR(syndrome &^ roce.SyndromeClass)
	case syndrome == roce.NakSequence:
		rc.Counters.add(SequenceNAKsReceived, 1)
		rc.device.gaps.Add(1)
		rc.onLoss()
	case syndrome == roce.NakInvalidRequest:
		rc.fail(verbs.StatusRemoteInvalidRequest)
	case syndrome == roce.NakAccess:
		rc.fail(verbs.StatusRemoteAccess)
	case syndrome == roce.NakOperation:
		rc.fail(verbs.StatusRemoteOp)
	default:
		rc.fail(verbs.StatusBadResponse)
	}
}
