// Package rxe drives Soft-RoCE: it is the user-space half of Linux's rdma_rxe driver.
package rxe

import (
	"errors"
	"fmt"

	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/provider"
	"github.com/adverb-rdma/adverb/internal/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// Device is an open Soft-RoCE device.
type Device struct{ ctx *uverbs.Context }

// Open starts a context on an open device file.
func Open(ctx *uverbs.Context) (provider.Device, error) {
	// The two versions differ only on hosts with 32 bits.
	if v := ctx.Node.ABIVersion; v != 1 && v != 2 {
		return nil, fmt.Errorf("the rxe driver's ABI is version %d, not 1 or 2: %w", v, errors.ErrUnsupported)
	}
	if err := ctx.Start(uverbs.Data{}); err != nil {
		return nil, err
	}
	return &Device{ctx}, nil
}

// Features implements provider.Device.
func (d *Device) Features() verbs.Features {
	f := verbs.FeatureUC | verbs.FeatureUD | verbs.FeatureSRQ | verbs.FeatureImm | verbs.FeatureResize
	if d.ctx.Device.Atomics {
		f |= verbs.FeatureAtomics
	}
	return f
}

// ClockPage implements provider.Device.
func (*Device) ClockPage() *clockpage.Page { return nil }

// Ticks implements provider.Device.
func (*Device) Ticks() (uint64, error) {
	return 0, fmt.Errorf("rxe has no clock of its own: %w", errors.ErrUnsupported)
}

// NewPD implements provider.Device.
func (d *Device) NewPD() (provider.PD, error) {
	handle, err := d.ctx.AllocPD(uverbs.Data{})
	return provider.PD{Handle: handle}, err
}

// RegisterMR implements provider.Device.
func (d *Device) RegisterMR(pd provider.PD, buf *dma.Buffer, access verbs.Access) (uverbs.MR, error) {
	return d.ctx.RegMR(pd.Handle, buf, buf.Addr(), access, uverbs.Data{})
}

// Close implements provider.Device. Each mapping belongs to a queue.
func (*Device) Close() {}
