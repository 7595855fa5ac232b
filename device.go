package adverb

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// Locks are taken in this order, and never held while user code runs:
//
//	Device.life, handle.ctl, Device.qpNumbers, a CQ's guard, a work queue's guard
//
// Device.mu, and the locks of the event queue and the region table, are leaves.

// Device is an open RDMA device (ibv_context). It is safe for concurrent use.
// It runs two goroutines, which are parked unless there is an event.
type Device struct {
	id      uint64
	info    DeviceInfo
	ctx     *uverbs.Context
	prov    provider.Device
	channel uverbs.Channel
	loops   sync.WaitGroup

	// life is read-locked by every control operation, and locked by Close.
	life  sync.RWMutex
	state atomic.Uint32 // state holds the bits isGone and isDeviceClosed.
	// qpNumbers keeps a new QP from joining a CQ that still knows a destroyed one,
	// whose number the kernel may have given it.
	qpNumbers sync.Mutex

	mu      sync.Mutex
	handles map[uint64]*handle // handles has every open handle, by its id.
	lastID  uint64

	addresses addressCache
	regions   regionTable
	paging    pagingProbe
	events    eventQueue
	spareQPs  provider.Stock[*QP]
}

var lastDeviceID atomic.Uint64

func newDevice(info DeviceInfo, ctx *uverbs.Context, prov provider.Device, channel uverbs.Channel) *Device {
	d := &Device{
		id: lastDeviceID.Add(1), info: info, ctx: ctx, prov: prov, channel: channel, handles: make(map[uint64]*handle),
	}
	d.loops.Go(d.readAsyncEvents)
	d.loops.Go(d.readCompletionEvents)
	return d
}

// Info returns what the device said of itself when it was opened.
func (d *Device) Info() DeviceInfo { return d.info }

// Close closes the device and every handle on it, and wakes every waiter
// (ibv_close_device). DMA has stopped when it returns. It may be repeated, and
// is still needed after the device is removed.
func (d *Device) Close() error {
	d.life.Lock()
	defer d.life.Unlock()
	if d.state.Load()&isDeviceClosed != 0 {
		return nil
	}
	d.raise(isDeviceClosed)
	d.events.discard()

	// Closing the file would free them all, but not at once if a child process
	// that is about to exec holds it too. Go from the newest handle to the oldest,
	// since each is newer than those that it uses. Only a window may be bound to a newer MR or QP.
	var errs []error
	d.mu.Lock()
	handles := maps.Clone(d.handles)
	d.mu.Unlock()
	for id, h := range handles {
		if _, isWindow := h.owner.(*MW); isWindow {
			errs = append(errs, h.destroy())
			delete(handles, id)
		}
	}
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(handles))) {
		errs = append(errs, handles[id].destroy())
	}

	// These files are only read, so a failure to close them loses nothing.
	_ = d.channel.Close()
	_ = d.ctx.Async.Close()
	d.loops.Wait()
	d.prov.Close()
	return d.wrap("close", errors.Join(append(errs, d.ctx.Close())...))
}

// raise sets a flag on the device and on all its queues, and wakes the waiters.
// It takes no queue's lock and touches no ring, so any goroutine may call it.
func (d *Device) raise(flag uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state.Or(flag)
	// Posts must stop before a poll sees the flag and flushes their queues.
	for _, h := range d.handles {
		for _, g := range h.gates {
			g.flags.Or(flag)
		}
	}
	for _, h := range d.handles {
		if cq, ok := h.owner.(*CQ); ok {
			cq.alert(flag)
		}
	}
}

// do runs a control operation, unless the device is closed or gone.
func (d *Device) do(op string, f func() error) error {
	d.life.RLock()
	defer d.life.RUnlock()
	err := errorOf(d.state.Load())
	if err == nil {
		err = f()
	}
	return d.wrap(op, err)
}

// wrap names the operation and the device in an error, which may be nil.
func (d *Device) wrap(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, verbs.ErrDeviceGone): // Drop the hints of the layers below, which guessed another cause.
		err = verbs.ErrDeviceGone
	case errors.Is(err, syscall.EPROTONOSUPPORT):
		err = fmt.Errorf("the kernel or the driver lacks the command (%w): %w", err, errors.ErrUnsupported)
	}
	return fmt.Errorf("%s on %s: %w", op, d.info.Name, err)
}

// need returns an error unless the device has the feature.
func (d *Device) need(f verbs.Features) error {
	if d.info.Features.Has(f) {
		return nil
	}
	return fmt.Errorf("the device lacks the feature %v: %w", f&^d.info.Features, errors.ErrUnsupported)
}

// invalid returns an error that wraps EINVAL.
func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), syscall.EINVAL)
}

// inRange returns an error unless low <= v <= high.
func inRange[T ~int | ~uint8 | ~uint32](name string, v, low, high T) error {
	if v < low || v > high {
		return invalid("%s is %d, but must be from %d to %d", name, v, low, high)
	}
	return nil
}

// closed returns the error for the use of a closed handle by another.
func closed(what string) error { return fmt.Errorf("the %s is closed: %w", what, os.ErrClosed) }
