package connectx

import (
	"cmp"
	"syscall"

	"github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/nic/card"
	"github.com/adverb-rdma/adverb/internal/nic/card/rings"
	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// NoUserIndex is the user index of a QP whose CQEs have version 0.
const NoUserIndex = mask24

// QPContext describes a queue pair.
type QPContext struct {
	// A QP that has only one of its two queues may leave the other's CQ zero. An XRC target needs neither.
	card.QPContext
	UAR uint32 // A QP without a send ring may leave it zero, and then has no doorbell.
	// UserIndex is echoed in each CQE. With NoUserIndex, that field names the SRQ instead.
	UserIndex uint32

	// RecvWQEs and SendBlocks must each be zero or a power of two. A receive WQE has
	// 1<<RecvShift bytes, and a block has 64.
	RecvWQEs, RecvShift, SendBlocks uint32
	// Rings holds the receive ring and then the send ring, RingsLen bytes in all.
	Rings    mem.Region
	Record   rings.Record
	SendRing *mem.Region // If it is set, Rings holds only the receive ring.

	// ScatterReceives puts a short message in its CQE, and not in the receive's buffers.
	// ScatterResponses does the same for what a read or an atomic brings back.
	ScatterReceives, ScatterResponses bool
	// Stamped says that somebody may read the timestamps of CQEs. Without it the card
	// saves the time that reading the clock takes.
	Stamped bool
	// RealTime asks for stamps in seconds and nanoseconds, and not in cycles.
	RealTime bool

	// Signed says that each WQE of the receive ring begins with a signature segment. The card
	// skips it unchecked.
	Signed bool
	// SweepAlways is for a driver whose polls the engine cannot see. The card then looks for
	// receives on a failed QP even while its CQ is not armed.
	SweepAlways bool
	// Management makes a UD QP the port's QP 1.
	Management bool
	// UMR says which keys the QP's WQEs may change.
	UMR UMRRights

	Domain     uint32 // It is the transport domain of an Ethernet send queue.
	XRCD       uint32 // It is the domain of an XRC target.
	DCKey      uint64 // It is the key of a DC target.
	LogStreams uint8  // A DC initiator has 1<<LogStreams streams, up to engine.MaxLogStreams.
}

// RingsLen returns the size of the QP's rings, or EINVAL if the card cannot have such
// rings. It needs no lock.
func (qc *QPContext) RingsLen() (uint64, error) {
	if !isRingSize(qc.SendBlocks, MaxWQEs) || !isRingSize(qc.RecvWQEs, MaxWQEs) {
		return 0, syscall.EINVAL
	}
	if qc.RecvWQEs != 0 && !isRecvShift(qc.RecvShift) {
		return 0, syscall.EINVAL
	}
	return uint64(qc.RecvWQEs)<<qc.RecvShift + uint64(qc.SendBlocks)*block, nil
}

func isRecvShift(shift uint32) bool {
	size := uint32(1) << shift
	return size >= segment && size <= MaxRecvWQELen
}

// QP is a queue pair.
type QP struct {
	card.QP
	card           *Card
	sendCQ, recvCQ *CQ
	srq            *SRQ // It may be nil.
	uar            *UAR
	uarIndex       int // This is the QP's place in uar.qps, or -1 if it has no doorbell.
	xrcd           uint32

	userIndex         uint32
	stamped, realTime bool
	sweepAlways       bool
	umrRights         UMRRights

	recvRing, sendRing mem.Region
	record             rings.Record

	recvWQEs, recvShift uint32
	recvSkip            uint32 // So many bytes of a WQE come before its data segments.
	recvTaken           uint16
	recvPosted          uint16 // This is the record's receive counter, as last read.

	sendOffset uint64
	sendBlocks uint32
	sendTaken  uint16 // It counts blocks.
	sendRung   uint16 // This is the record's send counter at the last doorbell.
	signalNOP  bool   // The BlueFlame copy of the next NOP asked for a CQE.
}

// CreateQP makes a queue pair in RESET.
func (c *Card) CreateQP(qc QPContext) (*QP, error) {
	if _, err := qc.RingsLen(); err != nil {
		return nil, err
	}
	q := &QP{
		QP:   card.QP{QPContext: qc.QPContext},
		card: c, srq: c.srqs[qc.SRQ], uar: c.uar(qc.UAR), uarIndex: -1, xrcd: qc.XRCD,
		sendCQ: c.cqs[cmp.Or(qc.SendCQ, qc.RecvCQ)], recvCQ: c.cqs[cmp.Or(qc.RecvCQ, qc.SendCQ)],
		userIndex: qc.UserIndex, stamped: qc.Stamped, realTime: qc.RealTime, sweepAlways: qc.SweepAlways, umrRights: qc.UMR,
		record: qc.Record, recvRing: qc.Rings, recvWQEs: qc.RecvWQEs, recvShift: qc.RecvShift,
		sendRing: qc.Rings, sendOffset: uint64(qc.RecvWQEs) << qc.RecvShift, sendBlocks: qc.SendBlocks,
	}
	if qc.Service == engine.XRCTarget {
		return c.addTarget(q), nil
	}
	hasDoorbell := qc.UAR != 0 || qc.SendBlocks != 0
	if !hasDoorbell && q.recvCQ != nil {
		q.uar = q.recvCQ.uar
	}
	switch {
	case q.sendCQ == nil, q.recvCQ == nil, q.uar == nil, !qc.Record.Aligned(), qc.LogStreams > engine.MaxLogStreams,
		q.srq == nil && (qc.SRQ != 0 || qc.Service == engine.DCTarget):
		return nil, syscall.EINVAL
	case qc.Management && c.qps[engine.ManagementQPN] != nil:
		return nil, syscall.EBUSY
	}
	if qc.SendRing != nil {
		q.sendRing = *qc.SendRing
		q.sendOffset = 0
	}
	if qc.Signed {
		q.recvSkip = segment
	}
	c.Attach(&q.QP, q, q.engineConfig(&qc), &q.sendCQ.CQ, &q.recvCQ.CQ)
	c.qps[q.Num()] = q
	if hasDoorbell {
		q.uar.addQP(q)
	}
	return q, nil
}

func (q *QP) engineConfig(qc *QPContext) engine.QPConfig {
	cfg := engine.QPConfig{
		DMA: q.uar.polled.DMA, Stamped: qc.Stamped, Management: qc.Management,
		Domain: qc.Domain, DCKey: qc.DCKey, LogStreams: qc.LogStreams,
	}
	if q.srq != nil {
		cfg.SRQPD = q.srq.PD
	}
	if qc.ScatterReceives {
		cfg.InlineLimit = int(q.recvCQ.entryLen / 2)
	}
	if qc.ScatterResponses {
		cfg.ResponseInlineLimit = CQELen / 2
	}
	return cfg
}

// Destroy destroys the QP.
func (q *QP) Destroy() {
	q.Detach()
	delete(q.card.qps, q.Num())
	delete(q.card.targets, q)
	if q.uarIndex >= 0 {
		q.uar.removeQP(q)
	}
}

// Reset implements card.Rings.
func (q *QP) Reset() {
	q.recvTaken = 0
	q.recvPosted = 0
	q.sendTaken = 0
	q.sendRung = 0
	q.signalNOP = false
}

// Awaited implements engine.Queues.
func (q *QP) Awaited() bool { return q.sweepAlways || q.recvCQ != nil && q.recvCQ.Armed }

// sendDoorbell reads from the record how far the send ring is filled.
func (q *QP) sendDoorbell() {
	if q.Engine.State() == verbs.StateReset {
		return
	}
	counter, ok := q.record.Load(mlx5.MLX5_SND_DBR)
	if !ok || uint32(uint16(counter)-q.sendTaken) > q.sendBlocks {
		q.Engine.Abort(verbs.EventQPFatal)
		return
	}
	if uint16(counter) != q.sendRung {
		q.sendRung = uint16(counter)
		q.Engine.UserDoorbell()
	}
}
