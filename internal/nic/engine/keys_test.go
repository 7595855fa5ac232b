package engine

import (
	"math"
	"testing"

	"github.com/adverb-rdma/adverb/internal/nic/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

func TestKeyGrantsItsOwnBytesAndNoMore(t *testing.T) {
	const iova, length = 4096, 64
	e, k := newEnd(t, Config{Fabric: NewFabric()}), &Key{PD: 1, Access: verbs.RemoteRead, IOVA: iova, Len: length}
	e.do(func() {
		e.port.AddKey(k)
		for name, c := range map[string]struct {
			pd, num uint32
			addr, n uint64
			need    verbs.Access
			granted bool
		}{
			"all of it":            {1, k.num, iova, length, verbs.RemoteRead, true},
			"another tag":          {1, k.num ^ 1, iova, 1, 0, false},
			"another PD":           {2, k.num, iova, 1, 0, false},
			"part of the access":   {1, k.num, iova, 1, verbs.RemoteRead | verbs.RemoteWrite, false},
			"a byte before":        {1, k.num, iova - 1, 2, 0, false},
			"a byte too many":      {1, k.num, iova + 1, length, 0, false},
			"a byte after its end": {1, k.num, iova + length + 1, 1, 0, false},
			"a length that wraps":  {1, k.num, iova + 2, math.MaxUint64, 0, false},
		} {
			if got := e.port.lookup(c.pd, c.num, c.addr, c.n, c.need) != nil; got != c.granted {
				t.Errorf("%s: granted is %v", name, got)
			}
		}
	})
}

// arrive gives the end a request of one packet, and returns how many packets it sent in answer.
func (e *end) arrive(p roce.Packet) (answers uint64) {
	p.Service, p.DestQP, p.PKey = e.service, e.num, roce.DefaultPKey
	e.do(func() {
		answers = e.port.counters.PacketsSent
		e.port.Arrive(&p)
	})
	e.do(func() { answers = e.port.counters.PacketsSent - answers })
	return answers
}

// A read that is asked for again is carried out again, and so is checked again.
func TestRepeatedReadNeedsItsAccessStill(t *testing.T) {
	for name, revoke := range map[string]func(*end){
		"of the QP":  func(e *end) { e.Access = 0 },
		"of the key": func(e *end) { e.key.Access = 0 },
	} {
		e := newEnd(t, Config{Fabric: NewFabric()})
		read := roce.Packet{Kind: roce.ReadRequest, First: true, Last: true, RKey: e.key.Num(), Length: 8}
		if n := e.arrive(read) + e.arrive(read); n != 2 {
			t.Fatalf("a read and its copy got %d answers", n)
		}
		if e.do(func() { revoke(e) }); e.arrive(read) != 0 {
			t.Errorf("the read is answered without the access %s", name)
		}
	}
}
