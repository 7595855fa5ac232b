package uverbs

import (
	"bytes"
	"io"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"

	abi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// textDevice has a text for each name in sysfs. A table's rows are all alike.
type textDevice struct {
	Soft
	texts map[string]string
}

func (d textDevice) Attr(name string) (string, error) {
	return d.texts[name] + d.texts[path.Base(path.Dir(name))], nil
}

// A row of the GID table is listed only if sysfs gives an address for it, with a type that
// suits the link.
func FuzzSysfs(f *testing.F) {
	f.Add("fe80:0000:0000:0000:0002:c903:0000:0001\n", "IB/RoCE v1\n", "1: CA\n", "DRIVER=mlx5_core\nPCI_ID=15B3:1017\n", false)
	f.Add("0000:0000:0000:0000:0000:ffff:0a00:0001\n", "RoCE v2\n", "1: CA\n", "X=1\nDRIVER=ib_mthca\n", true)
	f.Add("0242:ac11:0002:0000:0000:0000:0000:0000\n", "", "4: RNIC\n", "", true)
	f.Fuzz(func(t *testing.T, gid, kind, nodeType, uevent string, ethernet bool) {
		n := &Node{Soft: textDevice{texts: map[string]string{"gids": gid, "types": kind, "node_type": nodeType, "device/uevent": uevent}}}
		port := Port{PortInfo: verbs.PortInfo{Port: 1, Link: verbs.LinkInfiniBand}, GIDSlots: 1}
		if ethernet {
			port.Link = verbs.LinkEthernet
		}
		for _, e := range n.sysfsGIDs([]Port{port}) {
			addr, err := netip.ParseAddr(strings.TrimSpace(gid))
			if err != nil || e.GID != addr.As16() || e.GID.IsZero() || (e.Type != verbs.GIDTypeIB) != (ethernet && !n.IsIWARP()) ||
				e.Type == verbs.GIDTypeRoCEv2 && !strings.Contains(kind, "v2") {
				t.Fatalf("got %+v", e)
			}
		}
		if driver := n.BusDriver(); !strings.Contains(uevent, driver) || strings.Contains(driver, "\n") {
			t.Fatalf("the driver is %q", driver)
		}
	})
}

// Whatever the kernel answers, ports and QPs come out with values that package verbs has,
// and events in order, each with its port or its object.
func FuzzAnswers(f *testing.F) {
	event := func(kind uint32, element uint64) []byte {
		return dma.BytesOf(&abi.AsyncEventDesc{EventType: kind, Element: element})
	}
	f.Add(dma.BytesOf(&abi.QueryPortResp{State: 4, ActiveMTU: 3, MaxMTU: 5, GIDTblLen: 2, ActiveWidth: 2, ActiveSpeed: 32}))
	f.Add(dma.BytesOf(&abi.QueryQPResp{QPState: 3, PathMTU: 5, Timeout: 14, RetryCnt: 7, RNRRetry: 7, MinRNRTimer: 12}))
	f.Add(dma.BytesOf(&abi.GIDEntry{GIDType: abi.IB_UVERBS_GID_TYPE_ROCE_V2, PortNum: 1}))
	f.Add(slices.Concat(event(abi.IBV_EVENT_PORT_ERR, 1), event(99, 5), event(abi.IBV_EVENT_CQ_ERR, 7), event(abi.IBV_EVENT_DEVICE_FATAL, 0), []byte{1}))
	f.Fuzz(func(t *testing.T, answer []byte) {
		var c *Context
		c = contextFor(t, func(_ *abi.IoctlHdr, attrs []abi.Attr) error {
			for _, a := range attrs {
				if b, ok := c.Space.Resolve(a.Data, uint64(a.Len)); ok {
					copy(b, answer)
				}
			}
			return nil
		})
		c.Node = &Node{Soft: textDevice{}}
		port, err := c.QueryPort(1)
		if err != nil || port.MTU != 0 && !port.MTU.Valid() || port.MaxMTU < port.MTU || port.Link == verbs.LinkEthernet && !port.NeedsGRH {
			t.Fatalf("QueryPort = %+v, %v", port, err)
		}
		gids, err := c.QueryGIDs([]Port{port})
		if err != nil || len(gids) > max(port.GIDSlots, 1) || slices.ContainsFunc(gids, func(e verbs.GIDEntry) bool { return e.GID.IsZero() || e.Type == 0 }) {
			t.Fatalf("QueryGIDs = %+v, %v", gids, err)
		}
		if a, err := c.QueryQP(0); err != nil || a.MTU != 0 && !a.MTU.Valid() || a.RNRDelay <= 0 || a.Timeout == 0 || a.Retries == 0 {
			t.Fatalf("QueryQP = %+v, %v", a, err)
		}

		c.Async = io.NopCloser(bytes.NewReader(answer))
		for size := dma.SizeOf[abi.AsyncEventDesc](); len(answer) >= size; answer = answer[size:] {
			sent := dma.Decode[abi.AsyncEventDesc](answer)
			if sent.EventType > abi.IBV_EVENT_WQ_FATAL {
				continue
			}
			e, err := c.ReadAsync()
			named := e.Cookie|uint64(e.Port) == sent.Element && (e.Cookie == 0 || e.Port == 0) || e.Type == verbs.EventDeviceFatal
			if err != nil || uint32(e.Type-verbs.EventCQError) != sent.EventType || !named {
				t.Fatalf("%+v was read as %+v, %v", sent, e, err)
			}
		}
		if e, err := c.ReadAsync(); err == nil {
			t.Fatalf("%+v was read from %x", e, answer)
		}
	})
}
