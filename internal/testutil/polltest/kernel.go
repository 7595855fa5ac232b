package polltest

import (
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
)

// A Kernel stands in for a software driver. It grants every command, gives each QP the number 0,
// and does no work.
type Kernel struct {
	// The driver's part of the answers that make a CQ, a QP and an SRQ.
	CQ, QP, SRQ []byte
	Header      []byte   // Header is what each ring begins with.
	Commands    []uint64 // Commands lists the numbers of the commands so far, if it is not nil.

	uverbs.File
	ctx    uverbs.Context
	mapped []byte // mapped is the ring that was mapped last.
}

// Open opens a provider on k, until the test ends.
func (k *Kernel) Open(tb testing.TB, open func(*uverbs.Context) (provider.Device, error)) provider.Device {
	tb.Helper()
	k.ctx.File = k
	k.ctx.Node = &uverbs.Node{ABIVersion: 1}
	tb.Cleanup(k.ctx.Space.ReleaseAll)
	return must.Try(open(&k.ctx))(tb)
}

// Audit makes queues of that depth on d, and starts their audit. It also returns the CQ's ring.
func (k *Kernel) Audit(tb testing.TB, d provider.Device, depth int, shared bool) (*Audit, []byte) {
	tb.Helper()
	cq := must.Try(d.NewCQ(provider.CQSpec{Depth: depth}))(tb)
	ring := k.mapped
	caps := uverbs.QPCaps{SendDepth: depth, RecvDepth: depth, MaxSGE: 1}
	spec := provider.QPSpec{SendCQ: cq, RecvCQ: cq, QPCaps: caps}
	if shared {
		spec.RecvDepth = 0
		spec.SRQ = must.Try(d.NewSRQ(spec.PD, 0, depth, 1))(tb)
	}
	qp := must.Try(d.NewQP(spec))(tb)
	cq.Attach(qp)
	return New(tb, cq.(CQ), qp.(QP), spec.SRQ), ring
}

// Ioctl implements uverbs.File.
func (k *Kernel) Ioctl(cmd []byte) error {
	attrs := dma.ViewSlice[abi.Attr](cmd[dma.SizeOf[abi.IoctlHdr]():])
	command := attrs[0].Data &^ abi.IB_USER_VERBS_CMD_FLAG_EXTENDED
	if k.Commands != nil {
		k.Commands = append(k.Commands, command)
	}
	if last := attrs[len(attrs)-1]; last.AttrID == abi.UVERBS_ATTR_UHW_OUT {
		out, _ := k.ctx.Space.Resolve(last.Data, uint64(last.Len))
		switch command {
		case abi.IB_USER_VERBS_CMD_CREATE_CQ:
			copy(out, k.CQ)
		case abi.IB_USER_VERBS_CMD_CREATE_QP:
			copy(out, k.QP)
		case abi.IB_USER_VERBS_CMD_CREATE_SRQ:
			copy(out, k.SRQ)
		}
	}
	return nil
}

// Mmap implements uverbs.File.
func (k *Kernel) Mmap(_ int64, size int, _ bool) (*dma.Mapping, error) {
	k.mapped = make([]byte, size)
	copy(k.mapped, k.Header)
	return &dma.Mapping{Bytes: k.mapped}, nil
}

// Events implements uverbs.File.
func (*Kernel) Events(int) (uverbs.EventFile, error) { return nil, nil }
