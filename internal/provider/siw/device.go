// Package siw drives software iWARP: it is the user-space half of Linux's siw driver.
//
// The kernel's rings have no shared indices. A producer sets an entry's valid flag
// last, and the consumer clears it.
package siw

import (
	"errors"
	"fmt"
	"math/rand/v2"

	abi "github.com/adverb-rdma/adverb/internal/abi/siw"
	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/route"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// Device is an open software iWARP device.
type Device struct {
	ctx        *uverbs.Context
	tellsState bool // the kernel's answer to a query holds the QP's state
}

// Open starts a context on an open device file.
func Open(ctx *uverbs.Context) (provider.Device, error) {
	if v := ctx.Node.ABIVersion; v != abi.SIW_ABI_VERSION {
		return nil, fmt.Errorf("the siw driver's ABI is version %d, not %d: %w", v, abi.SIW_ABI_VERSION, errors.ErrUnsupported)
	}
	if err := ctx.Start(uverbs.Data{Out: dma.BytesOf(new(abi.AllocCtxResp))}); err != nil {
		return nil, err
	}
	d := &Device{ctx: ctx}
	if err := d.probe(); err != nil {
		return nil, fmt.Errorf("try a QP: %w", err)
	}
	return d, nil
}

// probe sets tellsState. In place of the state, Linux 6.1 gives whatever was in its
// buffer, which is often the last state that was asked for.
func (d *Device) probe() (err error) {
	pd, err := d.NewPD()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.ctx.DeallocPD(pd.Handle)) }()
	cq, err := d.NewCQ(provider.CQSpec{Depth: 1, Channel: -1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cq.Destroy()) }()
	qp, err := d.NewQP(provider.QPSpec{PD: pd, SendCQ: cq, RecvCQ: cq, QPCaps: uverbs.QPCaps{SendDepth: 1, RecvDepth: 1, MaxSGE: 1}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, qp.Destroy()) }()

	// A QP that has failed ignores the move to RTR.
	before, errBefore := d.ctx.QPState(qp.Handle())
	errMove := errors.Join(d.ctx.SetQPState(qp.Handle(), verbs.StateError), d.ctx.SetQPState(qp.Handle(), verbs.StateRTR))
	after, errAfter := d.ctx.QPState(qp.Handle())
	d.tellsState = before == verbs.StateInit && after == verbs.StateError
	return errors.Join(errBefore, errMove, errAfter)
}

// Features implements provider.Device.
func (*Device) Features() verbs.Features { return verbs.FeatureSRQ }

// ClockPage implements provider.Device.
func (*Device) ClockPage() *clockpage.Page { return nil }

// Ticks implements provider.Device.
func (*Device) Ticks() (uint64, error) {
	return 0, fmt.Errorf("siw has no clock of its own: %w", errors.ErrUnsupported)
}

// NewPD implements provider.Device.
func (d *Device) NewPD() (provider.PD, error) {
	handle, err := d.ctx.AllocPD(uverbs.Data{})
	return provider.PD{Handle: handle}, err
}

// RegisterMR implements provider.Device.
func (d *Device) RegisterMR(pd provider.PD, buf *dma.Buffer, access verbs.Access) (uverbs.MR, error) {
	req := abi.RegMR{STagKey: uint8(rand.Uint32())} // the low byte of both keys
	return d.ctx.RegMR(pd.Handle, buf, buf.Addr(), access, uverbs.Data{In: dma.BytesOf(&req), Out: dma.BytesOf(new(abi.RegMRResp))})
}

// NewAH implements provider.Device.
func (*Device) NewAH(provider.PD, *uverbs.Path, *route.Vector) (provider.Object, error) {
	return nil, fmt.Errorf("iWARP has no datagrams: %w", errors.ErrUnsupported)
}

// Close implements provider.Device. Each mapping belongs to a queue.
func (*Device) Close() {}
