// Package mlx5 drives ConnectX cards, from ConnectX-4 on: it is the user-space
// half of Linux's mlx5_ib driver.
package mlx5

import (
	"errors"
	"fmt"
	"time"

	abi "github.com/adverb-rdma/adverb/internal/abi/mlx5"
	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/provider/mellanox"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/internal/clockpage"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

const mask24 = 1<<24 - 1

// Device is an open card.
type Device struct {
	ctx      *uverbs.Context
	caps     abi.AllocUcontextResp
	features verbs.Features

	uars    uarPool
	records recordPool
	memory  provider.Stock[[]byte] // It gives each QP its rings and ledgers.
	indexes indexPool

	// Each of these is nil if the kernel does not offer it.
	clockInfo *dma.Mapping
	counter   *dma.Mapping
}

// Open starts a context on an open device file.
func Open(ctx *uverbs.Context) (provider.Device, error) {
	if v := ctx.Node.ABIVersion; v != abi.MLX5_IB_UVERBS_ABI_VERSION {
		return nil, fmt.Errorf("the mlx5 driver's ABI is version %d, not %d: %w", v, abi.MLX5_IB_UVERBS_ABI_VERSION,
			errors.ErrUnsupported)
	}
	d := &Device{ctx: ctx}
	req := abi.AllocUcontextReqV2{
		// With dynamic UARs, mlx5_ib_alloc_ucontext checks these two and then ignores them.
		TotalNumBfregs:      uint32(max(maxRegisters, dma.PageSize/uarSize*abi.MLX5_NON_FP_BFREGS_PER_UAR)),
		NumLowLatencyBfregs: 4,
		MaxCQEVersion:       1,
		LibCaps:             abi.MLX5_LIB_CAP_4K_UAR | abi.MLX5_LIB_CAP_DYN_UAR,
	}
	ctx.FlowData = make([]byte, 8) // This is a struct mlx5_ib_create_flow without counters.
	var attr abi.QueryDeviceResp
	ctx.QueryData = dma.BytesOf(&attr)
	if err := ctx.Start(uverbs.Data{In: dma.BytesOf(&req), Out: dma.BytesOf(&d.caps)}); err != nil {
		return nil, err
	}
	if d.caps.CQEVersion > 1 {
		return nil, fmt.Errorf("the card's CQE format is version %d: %w", d.caps.CQEVersion, errors.ErrUnsupported)
	}
	if log := attr.DCIStreamsCaps.MaxLogNumConcurent; log != 0 {
		ctx.Device.Limits.MaxStreams = 1 << min(log, 16) // A request names its stream in 16 bits.
	}
	d.records.init(&ctx.Space, d.cacheLine())
	if err := d.uars.init(ctx, &d.caps); err != nil {
		d.Close()
		return nil, err
	}
	d.mapClocks()
	d.features = d.findFeatures()
	return d, nil
}

// mapClocks maps what the card offers. It is usable without either page.
func (d *Device) mapClocks() {
	if d.caps.ClockInfoVersions&(1<<abi.MLX5_IB_CLOCK_INFO_V1) != 0 {
		offset := pageOffset(abi.MLX5_IB_MMAP_CLOCK_INFO, abi.MLX5_IB_CLOCK_INFO_V1)
		d.clockInfo, _ = d.ctx.Mmap(offset, dma.PageSize, false)
	}
	if d.caps.CompMask&abi.MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET != 0 {
		d.counter, _ = d.ctx.Mmap(pageOffset(abi.MLX5_IB_MMAP_CORE_CLOCK, 0), dma.PageSize, false)
	}
}

func (d *Device) findFeatures() verbs.Features {
	f := provider.BasicFeatures | verbs.FeatureUC | verbs.FeatureUD | verbs.FeatureImm | verbs.FeatureResize
	attr := &d.ctx.Device
	f |= attr.Offers
	if d.caps.CQEVersion == 0 || !f.Has(verbs.FeatureRaw) { // A frame's CQE names its queue only by the user index.
		f &^= verbs.FeatureRaw | verbs.FeatureRSS
	}
	if attr.Limits.MaxSRQ > 0 {
		f |= verbs.FeatureSRQ | verbs.FeatureDC
	}
	if attr.Atomics {
		f |= verbs.FeatureAtomics
	}
	if attr.ClockHz != 0 {
		f |= verbs.FeatureRawTicks
	}
	if d.clockInfo != nil {
		f |= verbs.FeatureWallClock
	}
	if d.caps.CompMask&abi.MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_REAL_TIME_TS != 0 {
		f |= verbs.FeatureWallClock | verbs.FeatureRealTime
	}
	return f
}

// pageOffset returns the mmap offset that asks the driver for a kind of page.
func pageOffset(command, index int) int64 { return int64(command<<8|index) * int64(dma.PageSize) }

// cacheLine is the size of a CQE and the spacing of doorbell records.
func (d *Device) cacheLine() int {
	if d.caps.CacheLineSize >= 128 {
		return 128
	}
	return 64
}

// copiedHeader returns how many bytes of each frame the card needs in its request.
func (d *Device) copiedHeader() int {
	const none = 1 // This is MLX5_USER_INLINE_MODE_NONE. An old kernel leaves 0.
	if d.caps.EthMinInline == none {
		return 0
	}
	return copiedHeader
}

// userIndex is what a new QP must give as its uidx, unless it is raw. CQEs of version 1
// repeat it, but those of both versions carry the QP's number, and the poller goes by that.
func (d *Device) userIndex() uint32 {
	if d.caps.CQEVersion == 0 {
		return mask24 // All ones means no index.
	}
	return 0
}

// Features implements provider.Device.
func (d *Device) Features() verbs.Features { return d.features }

// ClockPage implements provider.Device.
func (d *Device) ClockPage() *clockpage.Page {
	if d.clockInfo == nil {
		return nil
	}
	return clockpage.At(d.clockInfo.Bytes)
}

// Ticks implements provider.Device.
func (d *Device) Ticks() (uint64, error) { return d.readTimer(0) }

// RealTime implements provider.RealTimeClock.
func (d *Device) RealTime() (time.Time, error) {
	const afterCounter = 0x40 // In struct mlx5_init_seg, real_time_h lies this far after internal_timer_h.
	both, err := d.readTimer(afterCounter)
	return time.Unix(int64(both>>32), int64(uint32(both))), err
}

// readTimer reads the pair of registers that lies so many bytes after the counter's.
func (d *Device) readTimer(after int) (uint64, error) {
	if d.counter == nil {
		return 0, fmt.Errorf("the driver does not map the counter, as on a host with pages above 4 KiB: %w",
			errors.ErrUnsupported)
	}
	off := int(d.caps.HCACoreClockOffset%uint64(dma.PageSize)) + after
	high := d.counter.Read32(off)
	for {
		low := d.counter.Read32(off + 4)
		again := d.counter.Read32(off)
		if again == high { // The low half did not wrap between the two reads.
			return uint64(mellanox.BE32(high))<<32 | uint64(mellanox.BE32(low)), nil
		}
		high = again
	}
}

// NewPD implements provider.Device.
func (d *Device) NewPD() (provider.PD, error) {
	var resp abi.AllocPDResp
	handle, err := d.ctx.AllocPD(uverbs.Data{Out: dma.BytesOf(&resp)})
	return provider.PD{Handle: handle, Num: resp.PDN}, err
}

// RegisterMR implements provider.Device.
func (d *Device) RegisterMR(pd provider.PD, buf *dma.Buffer, access verbs.Access) (uverbs.MR, error) {
	return d.ctx.RegMR(pd.Handle, buf, buf.IOVA, access, uverbs.Data{})
}

// Close implements provider.Device.
func (d *Device) Close() {
	d.uars.close()
	d.clockInfo.Close()
	d.counter.Close()
}
