//go:build linux && (amd64 || arm64)

package supervise

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

const (
	listLen = 100
	// A message is short, and some cross the end of a page.
	messageLen = 100
)

// A connection joins two open files of one device, which have a DMA queue each.
type connection struct {
	*testing.T
	near, far *adverb.QP
}

func connect(t *testing.T) *connection {
	newQP := func() *adverb.QP {
		dev := must.Try(adverb.Open(deviceNames[0]))(t)
		t.Cleanup(func() { must.Succeed(t, dev.Close()) })
		cq := must.Try(dev.NewCQ(adverb.CQConfig{Depth: 2 * listLen}))(t)
		cfg := adverb.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: listLen, Access: verbs.RemoteRead | verbs.RemoteWrite}
		return must.Try(must.Try(dev.NewPD())(t).NewQP(cfg))(t)
	}
	c := &connection{t, newQP(), newQP()}
	must.Succeed(t, c.near.Connect(c.far.Endpoint(), nil))
	must.Succeed(t, c.far.Connect(c.near.Endpoint(), nil))
	return c
}

func (c *connection) newMR(qp *adverb.QP) *adverb.MR {
	b := must.Try(unix.Mmap(-1, 0, 1<<16, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))(c)
	return must.Try(qp.PD().RegisterMR(b, verbs.LocalWrite|verbs.RemoteRead|verbs.RemoteWrite))(c)
}

func (c *connection) expect(n int, want verbs.Status) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), time.Minute)
	defer cancel()
	for wcs := make([]verbs.WC, 1); n > 0; n-- {
		must.Try(c.near.Config().SendCQ.Wait(ctx, wcs))(c)
		if wcs[0].Status != want {
			c.Fatalf("request %d has the status %q, want %q", wcs[0].ID, wcs[0].Status, want)
		}
	}
}

func write(from, to *adverb.MR, fromOff, toOff int) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpWrite, Buf: from.SGE(fromOff, messageLen), Remote: to.Remote(toOff, messageLen)}
}

func fill(b []byte, seed int) {
	for i := range b {
		b[i] = byte(1 + (seed+i)%251)
	}
}

// The targets are neighbours, lie apart, or overlap.
func TestListsOfShortWritesLandInOrderWithTheirLatestBytes(t *testing.T) {
	if !supervised(t) {
		return
	}
	c := connect(t)
	from, to := c.newMR(c.near), c.newMR(c.far)
	want := bytes.Clone(to.Bytes())
	for _, stride := range []int{messageLen, 3 * messageLen, 7, 0} {
		fill(from.Bytes(), stride)
		var wrs []verbs.SendWR
		for i := range listLen {
			source := i % 10 * messageLen // Each list reads the same page.
			wrs = append(wrs, write(from, to, source, i*stride))
			copy(want[i*stride:], from.Bytes()[source:][:messageLen])
		}
		must.Try(c.near.PostSend(wrs...))(t)
		c.expect(listLen, verbs.StatusSuccess)
		if !bytes.Equal(to.Bytes(), want) {
			t.Fatalf("with a stride of %d, the wrong bytes landed", stride)
		}
	}
}

func TestFencedWriteSendsWhatAReadBrought(t *testing.T) {
	if !supervised(t) {
		return
	}
	c := connect(t)
	near, far, to := c.newMR(c.near), c.newMR(c.far), c.newMR(c.far)
	fill(far.Bytes(), 0)
	read := verbs.SendWR{Op: verbs.OpRead, Buf: near.SGE(0, messageLen), Remote: far.Remote(0, messageLen)}
	fenced := write(near, to, 0, 0)
	fenced.Flags = verbs.Fence
	// The first write has the page prefetched, and the last keeps the fenced one from being read by itself.
	must.Try(c.near.PostSend(write(near, to, 0, 0), read, fenced, write(near, to, 0, messageLen)))(t)
	c.expect(4, verbs.StatusSuccess)
	if got := to.Bytes()[:messageLen]; !bytes.Equal(got, far.Bytes()[:messageLen]) {
		t.Errorf("the write sent %x", got)
	}
}

// Each list takes the CQ's ring further round, and ends in requests that have no CQE to take others along.
func TestCompletionsOfOneAcknowledgementAllComeInOrder(t *testing.T) {
	if !supervised(t) {
		return
	}
	c := connect(t)
	from, to := c.newMR(c.near), c.newMR(c.far)
	for list := range 8 {
		var wrs []verbs.SendWR
		var want, got []uint64
		for i := range listLen - 10 {
			wr := write(from, to, 0, 0)
			wr.ID = uint64(i)
			if i%10 < list || i >= listLen-15 {
				wr.Flags = verbs.Unsignaled
			} else {
				want = append(want, wr.ID)
			}
			wrs = append(wrs, wr)
		}
		must.Try(c.near.PostSend(wrs...))(t)
		wcs := make([]verbs.WC, listLen)
		for start := time.Now(); len(got) < len(want) && time.Since(start) < time.Minute; {
			for _, wc := range wcs[:must.Try(c.near.Config().SendCQ.Poll(wcs))(t)] {
				must.Succeed(t, wc.Err())
				got = append(got, wc.ID)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("list %d completed %v, want %v", list, got, want)
		}
	}
}

func TestWriteToUnmappedMemoryFailsAloneInItsList(t *testing.T) {
	if supervised(t) {
		failOneWrite(t, messageLen)
		failOneWrite(t, 3<<12) // Each is several packets.
	}
}

func failOneWrite(t *testing.T, size int) {
	const bad, hole = 30, 1 << 15
	c := connect(t)
	from, to := c.newMR(c.near), c.newMR(c.far)
	fill(from.Bytes(), 0)
	// A mapping past the end of a file faults, and keeps others from taking the address.
	empty := must.Try(unix.MemfdCreate("empty", 0))(t)
	must.Try(unix.MmapPtr(empty, 0, unsafe.Pointer(&to.Bytes()[hole]), hole, unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED))(t)
	var wrs []verbs.SendWR
	for i := range listLen {
		at := i * messageLen
		wrs = append(wrs, verbs.SendWR{Op: verbs.OpWrite, Buf: from.SGE(at, size), Remote: to.Remote(at, size)})
	}
	wrs[bad].Remote = to.Remote(hole, size)
	must.Try(c.near.PostSend(wrs...))(t)
	c.expect(bad, verbs.StatusSuccess)
	c.expect(1, verbs.StatusRemoteAccess)
	c.expect(listLen-bad-1, verbs.StatusFlushed)
	want := make([]byte, hole)
	copy(want, from.Bytes()[:(bad-1)*messageLen+size])
	if !bytes.Equal(to.Bytes()[:hole], want) {
		t.Error("the bytes that landed are not those of the requests that succeeded")
	}
}
