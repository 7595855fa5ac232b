package uverbs

import (
	"bytes"
	"errors"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	abi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// ioctlFile hands each command to a function.
type ioctlFile struct {
	File
	handle func(hdr *abi.IoctlHdr, attrs []abi.Attr) error
}

func (f ioctlFile) Ioctl(cmd []byte) error {
	return f.handle(dma.View[abi.IoctlHdr](cmd), dma.ViewSlice[abi.Attr](cmd[dma.SizeOf[abi.IoctlHdr]():]))
}

func contextFor(t *testing.T, handle func(*abi.IoctlHdr, []abi.Attr) error) *Context {
	t.Helper()
	c := &Context{File: ioctlFile{handle: handle}}
	t.Cleanup(c.Space.ReleaseAll)
	return c
}

//go:noinline
func growStack(depth int) byte {
	var pad [1024]byte
	if depth > 0 {
		pad[depth] = growStack(depth - 1)
	}
	return pad[depth]
}

// The caller's buffers are on a stack that moves in mid-command.
func TestMethodGivesTheKernelOnlyPinnedMemory(t *testing.T) {
	for _, outLen := range []int{4, 3 * dma.PageSize / 4, min(3*dma.PageSize, 65535)} {
		var c *Context
		c = contextFor(t, func(hdr *abi.IoctlHdr, a []abi.Attr) error {
			growStack(200)
			runtime.GC()
			if want := (abi.IoctlHdr{Length: 24 + 5*16, ObjectID: 7, MethodID: 4, NumAttrs: 5, DriverID: 14}); *hdr != want {
				t.Errorf("the header is %+v, want %+v", *hdr, want)
			}
			long, okIn := c.Space.Resolve(a[1].Data, uint64(a[1].Len))
			out, okOut := c.Space.Resolve(a[4].Data, uint64(a[4].Len))
			if string(dma.BytesOf(&a[0].Data)) != "8 inline" || !okIn || string(long) != "9 pointed" || a[2].Len != 0 || a[2].Data != 33 || !okOut {
				t.Errorf("the attributes are %+v", a)
			}
			a[3].Data = 44
			copy(out, bytes.Repeat([]byte{0x55}, len(out)))
			return nil
		})
		c.Driver = abi.RDMA_DRIVER_RXE
		var made uint32
		out := make([]byte, outLen)
		err := c.Method(7, 4, In(0, []byte("8 inline")), In(1, []byte("9 pointed")), Object(2, 33), NewObject(3, &made), Out(4, out))
		if err != nil || made != 44 || bytes.Count(out, []byte{0x55}) != outLen {
			t.Errorf("Method gave %v, handle %d and %d of %d bytes", err, made, bytes.Count(out, []byte{0x55}), outLen)
		}
	}
}

func TestBurstOfCommandsLeavesFewPagesPinned(t *testing.T) {
	var c *Context
	running := 0
	c = contextFor(t, func(*abi.IoctlHdr, []abi.Attr) error {
		running++
		if running < 10*mostScratch {
			return c.Method(7, 4)
		}
		return nil
	})
	before := dma.PinnedBytes()
	if err := c.Method(7, 4); err != nil {
		t.Fatal(err)
	}
	if pages := (dma.PinnedBytes() - before) / dma.PageSize; pages != mostScratch {
		t.Errorf("%d commands at once left %d pages pinned, want %d", running, pages, mostScratch)
	}
}

func TestProbe(t *testing.T) {
	for want, driver := range map[string]uint32{
		"mlx5": abi.RDMA_DRIVER_MLX5, "mthca": abi.RDMA_DRIVER_MTHCA, "rxe": abi.RDMA_DRIVER_RXE, "siw": abi.RDMA_DRIVER_SIW,
		"efa": 17, "number 40": 40, "unknown": 0,
	} {
		c := contextFor(t, func(hdr *abi.IoctlHdr, _ []abi.Attr) error {
			if hdr.DriverID != driver {
				return syscall.EINVAL
			}
			return syscall.ENOSPC
		})
		if err := c.probe(); err != nil || c.DriverName() != want {
			t.Errorf("found %q, %v; want %q", c.DriverName(), err, want)
		}
	}
	for _, errno := range []syscall.Errno{syscall.ENOTTY, syscall.EPROTONOSUPPORT, syscall.EINVAL} {
		c := contextFor(t, func(*abi.IoctlHdr, []abi.Attr) error { return errno })
		if err := c.probe(); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("a kernel that answers %v gave %v", errno, err)
		}
	}
}

func TestTimersRoundUp(t *testing.T) {
	const us = time.Microsecond
	for d, want := range map[time.Duration]uint8{
		0: 12, 1: 1, 10 * us: 1, 11 * us: 2, 30 * us: 3, 41 * us: 5, 80 * us: 6, 640 * us: 12, 61440 * us: 25, 491520 * us: 31, 491521 * us: 0,
	} {
		if got := rnrCode(d); got != want || rnrDelayOf(got) < d {
			t.Errorf("an RNR delay of %v is code %d (%v), want %d", d, got, rnrDelayOf(got), want)
		}
	}
	for d, want := range map[time.Duration]uint8{verbs.NoTimeout: 0, 0: 14, 1: 1, 8192: 1, 8193: 2, time.Second: 18, MaxTimeout: 31} {
		if got := timeoutCode(d); got != want || timeoutOf(got) < d {
			t.Errorf("a timeout of %v is code %d (%v), want %d", d, got, timeoutOf(got), want)
		}
	}
	for r, want := range map[verbs.Retries]uint8{verbs.NoRetries: 0, 0: 6, 3: 3, verbs.MaxRetries: 7} {
		if got := retryCode(r, defaultRetries); got != want || r != 0 && retriesOf(got) != r {
			t.Errorf("%d retries are code %d, want %d", r, got, want)
		}
	}
	for code := uint8(abi.IBV_MTU_256); code <= abi.IBV_MTU_4096; code++ {
		if m := mtuOf(code); !m.Valid() || mtuCode(m) != code {
			t.Errorf("MTU code %d is %d, which is code %d", code, m, mtuCode(m))
		}
	}
}

func TestMemlockErrors(t *testing.T) {
	for _, c := range []struct {
		errno   syscall.Errno
		limit   uint64
		limited bool
		want    string
	}{
		{syscall.ENOMEM, 8 << 20, true, "(this locks 64 MiB of memory, and the memlock limit is 8 MiB for the whole process; raise ulimit -l)"},
		{syscall.EPERM, 0, true, "the memlock limit is 0 bytes"},
		{syscall.ENOMEM, 0, false, "memlock has no limit"},
		{syscall.EPERM, 8 << 20, true, ""},
		{syscall.EINVAL, 0, true, ""},
	} {
		err := explainPin(c.errno, 64<<20, c.limit, c.limited)
		if text := err.Error(); !errors.Is(err, c.errno) || !strings.Contains(text, c.want) || (c.want == "") != (text == c.errno.Error()) {
			t.Errorf("%+v: got %q", c, text)
		}
	}
}
