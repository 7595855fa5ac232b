package transfer

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

// The software NIC takes a memfd for a dma-buf.
func TestDMABufOutlivesItsDescriptor(t *testing.T) {
	bothKinds(t, func(w *world, trusted bool) {
		p := w.pair(2, page)
		file := os.NewFile(uintptr(must.Get(unix.MemfdCreate("gpu", unix.MFD_CLOEXEC))), "gpu")
		content := noise(4*page, 9)
		must.Get(file.Write(content))
		region := must.Get(p.owner.RegisterDMABuf(int(file.Fd()), page, 3*page, verbs.RemoteRead))
		must.OK(file.Close())
		g := p.owner.grantOf(trusted, verbs.RemoteRead, region.Span(100, page))
		must.OK(p.open(g).Do(w.ctx, []Op{{Local: p.near.all()}}))
		must.Match("the bytes", p.near.bytes, content[page+100:][:page])
		must.OK(g.Revoke())
		must.OK(region.Close())
		must.Be(must.Err(p.owner.RegisterDMABuf(-1, 0, 1, 0)), unix.EBADF)
	})
}

func TestRegionPrefersNICsOnItsNode(t *testing.T) {
	node := numaNodeOf(noise(page, 0))
	if node < 0 {
		t.Skip("this host does not tell a page's NUMA node")
	}
	simulate(t, func(w *world) {
		h := w.host(3, Config{})
		must.Equal("the near NICs, if none has a node", h.memory(page, 0).near, allNICs)
		b := noise(page, 0)
		h.lock()
		h.nics[0].numaNode = numaNodeOf(b) + 1
		h.nics[1].numaNode = numaNodeOf(b)
		h.unlock()
		must.Equal("the near NICs", must.Get(h.Register(b, 0)).near, 1<<1)
	})
}
