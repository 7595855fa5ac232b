package roce

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/adverb-rdma/adverb/verbs"
)

// The short cuts depend on the lengths of the headers and the payload.
func TestEveryLengthHasThePlainCRC(t *testing.T) {
	payload := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	var sender, receiver Sealer
	for _, addr := range []string{"192.0.2.1", "2001:db8::1"} {
		gid := verbs.GIDFromAddr(netip.MustParseAddr(addr))
		route := Route{Src: gid, Dst: gid, SrcPort: Port, Global: true}
		for _, p := range []Packet{
			{Service: verbs.RC, Kind: Write},
			{Service: verbs.RC, Kind: Write, First: true},
			{Service: DC, Kind: Write, First: true, Last: true, HasImm: true},
		} {
			for n := range len(payload) + 1 {
				p.Payload = payload[:n]
				id := uint16(n % 15)
				want := p.Append(nil)
				body := want[:len(want)-icrcLen]
				masked := slices.Concat(bytes.Repeat([]byte{ones}, 8), sender.beginRoute(&route, id, len(want))[8:],
					body[:4], []byte{ones}, body[5:])
				be.PutUint32(want[len(body):], crc32.ChecksumIEEE(masked))
				slices.Reverse(want[len(body):])
				if got := sender.Append([]byte{7}, &p, &route, id); !bytes.Equal(got[1:], want) {
					t.Fatalf("%s, %d bytes: the datagram ends in %x, want %x", addr, n, got[len(body)+1:], want[len(body):])
				}
				if found, ok := receiver.Check(&route, want); !ok || route.IsIPv4() && found != id {
					t.Fatalf("%s, %d bytes: Check gives ID %d, %v; want %d", addr, n, found, ok, id)
				}
			}
		}
	}
}
