package scrub

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/adverb-rdma/adverb/verbs"
)

func TestText(t *testing.T) {
	names := map[string]string{"node7": "HOST", "node7.corp.example": "HOST", "lo": "INTERFACE", "": "NOTHING", "\xff": "BYTES"}
	for text, want := range map[string]string{
		"from ::ffff:10.1.2.3 to 10.1.2.4:18515":                   "from ADDRESS to ADDRESS:18515",
		"[2001:DB8::7]:9, fe80::1%eth0.5 and ::1":                  "[ADDRESS]:9, ADDRESS and ADDRESS",
		"fe80:0000:0000:0000:0002:c903:0000:0001":                  "ADDRESS",
		"MAC 02:00:00:00:00:01, GUID 02ad:0000:0000:0001":          "MAC ADDRESS, GUID ADDRESS",
		"to LID 17 {NodeGUID:192810359 SLID:0x1f}":                 "to LID N {NodeGUID:N SLID:N}",
		"on NODE7.corp.example, node7 and lo: local":               "on HOST, HOST and INTERFACE: local",
		"main.f()\n\t/home/a name/adverb/qp.go:12 +0x1d":           "main.f()\n\tqp.go:12 +0x1d",
		"send.go:12 > rig.go:140: byte 3 is 0x1f, in 1.5s (valid)": "send.go:12 > rig.go:140: byte 3 is 0x1f, in 1.5s (valid)",
	} {
		if got := Text(text, names); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

// FuzzAddresses prints an address in each way that an error might.
func FuzzAddresses(f *testing.F) {
	for _, s := range []string{"10.0.0.1", "::", "a::", "fe80::1", "1:2:3:4:5:6:7:8", "abcd:ef::ffff"} {
		gid := verbs.GIDFromAddr(netip.MustParseAddr(s))
		f.Add(gid[:])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var gid verbs.GID
		copy(gid[:], b)
		text := fmt.Sprintf("%v %v %+v %v", gid, gid.Addr(), struct{ g verbs.GID }{gid}, netip.AddrFrom16(gid).StringExpanded())
		if got := Text(text, nil); got != "ADDRESS ADDRESS {g:ADDRESS} ADDRESS" {
			t.Errorf("%q became %q", text, got)
		}
	})
}
