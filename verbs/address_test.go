package verbs_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/adverb-rdma/adverb/verbs"
)

// Both headers are from packets of Linux rxe.
const (
	ipv4Header = "45000044ce1140004011e891c0000203c0000202"
	ipv6Header = "6000000004181140" + "20010db8000000000000000000000003" + "20010db8000000000000000000000002"
)

func unhex(tb testing.TB, s string) []byte {
	tb.Helper()
	b, err := hex.DecodeString(s)
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

func TestParseGRH(t *testing.T) {
	var (
		zeros, stale = strings.Repeat("00", 20), ipv6Header[:40]
		noChecksum   = strings.Replace(ipv4Header, "e891", "0000", 1)
		v4           = verbs.GRH{Src: gid("192.0.2.3"), Dst: gid("192.0.2.2"), Type: verbs.GIDTypeRoCEv2, HopLimit: 64}
		v6           = verbs.GRH{Src: gid("2001:db8::3"), Dst: gid("2001:db8::2"), Type: verbs.GIDTypeRoCEv2, HopLimit: 64}
	)
	marked4, marked6, lookalike := v4, v6, v6
	marked4.TrafficClass = 0x6a
	marked6.Type, marked6.TrafficClass, marked6.FlowLabel = verbs.GIDTypeIB, 0xab, 0xcdef1
	lookalike.Src = gid("2001:db8::4500:3")
	for _, tt := range []struct {
		name, header string
		want         verbs.GRH
	}{
		{"IPv4 at byte 20", zeros + ipv4Header, v4},
		{"IPv4 and a payload", zeros + ipv4Header + "ffff", v4},
		{"IPv4 with no checksum", zeros + noChecksum, v4},
		{"IPv4 over a stale IPv6 header", stale + ipv4Header, v4},
		{"IPv4 with no checksum over a stale IPv6 header", stale + noChecksum, v4},
		{"IPv4 with a traffic class", zeros + "456a" + noChecksum[4:], marked4},
		{"IPv6", ipv6Header, v6},
		{"IPv6 with 0x45 at byte 20", stale + "45" + ipv6Header[42:], lookalike},
		{"InfiniBand", "6abcdef104181b40" + ipv6Header[16:], marked6},
	} {
		if got, err := verbs.ParseGRH(unhex(t, tt.header)); err != nil || got != tt.want {
			t.Errorf("%s: got %+v, %v\nwant %+v", tt.name, got, err, tt.want)
		}
	}
	for header, want := range map[string]string{ipv4Header: "got 20 bytes", zeros + zeros: "WCGRH", ipv4Header + zeros: "neither"} {
		if _, err := verbs.ParseGRH(unhex(t, header)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", header, err, want)
		}
	}
}

func FuzzParseGRH(f *testing.F) {
	f.Add(unhex(f, ipv6Header))
	f.Add(unhex(f, ipv6Header[:40]+ipv4Header))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := verbs.ParseGRH(b)
		if err != nil {
			return
		}
		if alone, err := verbs.ParseGRH(b[:verbs.GRHLen]); err != nil || alone != h || h.FlowLabel >= 1<<20 {
			t.Fatalf("got %+v, and without the payload %+v, %v", h, alone, err)
		}
	})
}

func TestFlowLabels(t *testing.T) {
	for label := range uint32(1 << 20) {
		if got, want := verbs.FlowLabelPort(label), uint16(0xc000|(label&0x3fff^label>>14)); got != want {
			t.Fatalf("label %#x gives port %d, want %d", label, got, want)
		}
	}
	for port := range 1 << 16 {
		label, ok := verbs.PortFlowLabel(uint16(port))
		if ok != (port >= 49152) || ok && (label == 0 || label >= 1<<20 || int(verbs.FlowLabelPort(label)) != port) {
			t.Fatalf("port %d gives label %#x, %v", port, label, ok)
		}
	}
}

func TestGIDText(t *testing.T) {
	for _, tt := range []struct{ in, text, addr string }{
		{"10.0.0.1", "::ffff:10.0.0.1", "10.0.0.1"},
		{"\ufeff::FFFF:A00:1\r\n\r\n", "::ffff:10.0.0.1", "10.0.0.1"},
		{" ::ffff:10.0.0.1\n", "::ffff:10.0.0.1", "10.0.0.1"},
		{"fe80:0000:0000:0000:0002:c903:0001:0002", "fe80::2:c903:1:2", "fe80::2:c903:1:2"},
	} {
		var g verbs.GID
		if err := g.UnmarshalText([]byte(tt.in)); err != nil {
			t.Fatal(err)
		}
		if text, _ := g.MarshalText(); string(text) != tt.text || g.Addr().String() != tt.addr || g.IsZero() {
			t.Errorf("%q: text %s and address %v, want %s and %s", tt.in, text, g.Addr(), tt.text, tt.addr)
		}
	}
	var g verbs.GID
	if err := g.UnmarshalText([]byte("mlx5_0")); err == nil || !strings.Contains(err.Error(), "mlx5_0") || !g.IsZero() {
		t.Errorf("got %v and %v, want an error that quotes the text", g, err)
	}
}

func TestEntrySourceOmitsTheIndex(t *testing.T) {
	e := verbs.GIDEntry{Port: 2, Index: 3, GID: gid("fd00::1"), Type: verbs.GIDTypeRoCEv2, Interface: "eth1"}
	if got, want := e.Source(), (verbs.Source{Port: 2, GID: e.GID, Type: e.Type, Interface: "eth1"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
