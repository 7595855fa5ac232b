package transfer

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
	"github.com/adverb-rdma/adverb/verbs"
)

func FuzzTicket(f *testing.F) {
	whole := testenv.Golden(f, goldenPath)["ticket"]
	f.Add(whole[:len(whole)-crc32.Size])
	f.Add(must.Try(goldenTicket.MarshalText())(f))
	f.Fuzz(func(t *testing.T, b []byte) {
		var fromText, fromBinary Ticket
		if fromText.UnmarshalText(b) == nil && !bytes.HasSuffix(bytes.Join(bytes.Fields(b), nil), must.Try(fromText.MarshalText())(t)) {
			t.Errorf("%q is taken for another ticket", b)
		}
		// The fuzzer would not get past the checksum by itself.
		b = binary.BigEndian.AppendUint32(slices.Clip(b), crc32.ChecksumIEEE(b))
		if fromBinary.UnmarshalBinary(b) == nil && (!bytes.Equal(must.Try(fromBinary.MarshalBinary())(t), b) || fromBinary.String() == "") {
			t.Errorf("%x is taken for another ticket", b)
		}
	})
}

func FuzzTable(f *testing.F) {
	f.Add(testenv.Golden(f, goldenPath)["table"], uint64(page))
	f.Add(testenv.Golden(f, goldenPath)["windows"], uint64(0))
	f.Fuzz(func(t *testing.T, b []byte, at uint64) {
		table, ok := decodeTable(b)
		if !ok {
			return
		}
		off := int64(at % uint64(table.size()))
		if x := table.extents[table.find(off, 0)]; off < x.start || off >= x.end || !bytes.Equal(table.encode(), b) {
			t.Errorf("%x is read as %+v, with offset %d in %+v", b, table, off, x)
		}
	})
}

// FuzzHandshake gives two messages to both engines, in the middle of an Open and of a first transfer.
// They get the IDs that only the other engine could know, and so may make those calls fail. But nothing
// may panic or hang, memory that was not granted stays as it is, and the owner still serves others.
func FuzzHandshake(f *testing.F) {
	golden := testenv.Golden(f, goldenPath)
	for _, m := range golden {
		f.Add(m, golden["connect"], uint8(4))
		f.Add(m, golden["bind"], uint8(25))
	}
	f.Fuzz(func(t *testing.T, first, second []byte, delay uint8) {
		simulate(t, func(w *world) {
			w.nic.Latency = 10 * time.Microsecond
			p := w.pair(1, page)
			p.grant = p.owner.grantOf(false, remoteAccess, slices.Repeat([]Span{p.far.all()}, 1+int(delay%2)*minWindowSpans)...)
			p.remote = p.open(p.grant)
			private := p.owner.memory(page, 7)
			ctx, cancel := context.WithTimeout(w.ctx, 200*time.Millisecond)
			defer cancel()
			opened := start(func() error { return must.Err(p.user.Open(ctx, p.grant.Ticket())) })
			moved := start(func() error { return p.remote.Do(ctx, p.near.pages(true)) })
			for _, b := range [][]byte{first, second} {
				time.Sleep(time.Duration(delay) * time.Microsecond)
				if m, ok := decodeMessage(b); ok {
					p.inject(*m, p.owner, p.user)
					p.inject(*m, p.user, p.owner)
				}
			}
			_, _ = opened(), moved()
			must.OK(p.grant.Revoke())
			must.Match("the private memory", private.bytes, noise(page, 7))
			w.pairOf(p.owner, w.host(1, Config{}), page).mustMove(false)
		})
	})
}

// inject sends m as if it were from a host's engine. Its small numbers pick among the live ones.
func (p *pair) inject(m message, from, to *host) {
	p.user.lock()
	m.Owner, m.Peer, m.Secret = p.owner.id, p.remote.peer.id, bytesOf(p.remote.ticket.secret)
	m.Session = p.remote.session + m.Session%4 - 1
	m.Call = p.user.lastID - m.Call%8
	m.Object = p.user.lastID + 1 - m.Object%8
	m.Path %= 3
	p.user.unlock()
	from.lock()
	defer from.unlock()
	route{from.nics[0], to.nics[0].address}.send(&m)
}

func TestSocketOutlastsADatagramThatIsTooLong(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.pair(1, 2*page)
		p.user.lock()
		s, to := p.user.nics[0].device.socket, p.owner.nics[0].address
		must.Get(s.qp.PostSend(verbs.SendWR{
			ID: uint64(s.free[0]), Op: verbs.OpSend, Buf: s.mr.SGE(0, page), Dest: s.ahs[to.place].ah.Dest(to.qpn, verbs.DefaultQKey),
		}))
		s.free = s.free[1:]
		p.user.unlock()
		p.mustMove(false)
	})
}
