package doctor

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/adverb-rdma/adverb/verbs"
)

// No device that a test can make has these faults, so the checks get plain values.
func TestFaultsOfOtherFabrics(t *testing.T) {
	infiniBand := func(s verbs.PortState) func(exam) {
		return func(e exam) { e.state(verbs.PortInfo{Link: verbs.LinkInfiniBand, State: s}, nil) }
	}
	v1 := verbs.GIDEntry{GID: verbs.GIDFromAddr(netip.MustParseAddr("192.0.2.7")), Type: verbs.GIDTypeRoCEv1}
	for cure, check := range map[string]func(exam){
		"cable": infiniBand(verbs.PortDown), "opensm": infiniBand(verbs.PortInit), "RoCEv2": func(e exam) { e.gid(v1) },
	} {
		var got []Finding
		check(exam{report: func(f Finding) { got = append(got, f) }})
		if len(got) != 1 || got[0].Level == OK || !strings.Contains(got[0].Cure, cure) {
			t.Errorf("got %+v, want a cure with %q", got, cure)
		}
	}
}
