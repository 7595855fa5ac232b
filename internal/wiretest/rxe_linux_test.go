package wiretest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/testenv"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// swap gives the other side of the VM a value, and returns the one that it gives.
func swap[T any](e *end, side, topic string, mine T) (theirs T) {
	path := func(side string) string { return filepath.Join(testenv.Scratch(), topic+"."+side) }
	text, err := json.Marshal(mine)
	check(e.t, err)
	check(e.t, os.WriteFile(path(side), text, 0o600))
	other := map[string]string{"host": "guest", "guest": "host"}[side]
	e.until("the "+other+"'s "+topic, func() bool {
		time.Sleep(10 * time.Millisecond)
		text, err := os.ReadFile(path(other))
		return err == nil && json.Unmarshal(text, &theirs) == nil
	})
	return theirs
}

// meet connects one side to the other, and returns the other's buffer. The guest
// is the responder.
func meet(t *testing.T, side, device, addr string, n int) (*end, *mixed, verbs.RemoteBuf) {
	type card struct {
		Endpoint verbs.Endpoint
		Buffer   verbs.RemoteBuf
	}
	// rxe cannot repeat an empty read, nor any read just after an empty read or
	// write (duplicate_request and read_reply in rxe_resp.c), so none is empty.
	m := newMixed(n, 1)
	e := newEnd(t, device, adverb.QPConfig{Source: verbs.Source{GID: verbs.GIDFromAddr(netip.MustParseAddr(addr))}}, m.size)
	if side == "guest" {
		m.prepare(e)
	}
	peer := swap(e, side, "endpoint", card{e.qp.Endpoint(), e.mr.Remote(0, m.size)})
	check(t, e.qp.Connect(peer.Endpoint, patient))
	swap(e, side, "connected", true)
	return e, m, peer.Buffer
}

// The host mistreats what it sends with all four faults, and its firewall drops
// what rxe sends.
func TestMixedOperationsAgainstRXE(t *testing.T) {
	// Each loss waits for the emulated guest, so 100,000 take over a minute.
	const variable = "ADVERB_TEST_RXE_OPERATIONS"
	n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), "20000"))
	check(t, err)
	nft := testenv.Program(t, "nft", "nftables")
	testenv.VM{Env: []string{fmt.Sprint(variable, "=", n)}, Limit: 8 * time.Minute}.Test(t, func(t *testing.T) {
		e, m, _ := meet(t, "guest", testenv.RXE, testenv.GuestIPv4, n)
		m.respond(e)
		swap(e, "guest", "done", true)
	}, func(t *testing.T) {
		run(t, nft, "table inet lossy { chain in { type filter hook input priority 0; udp dport 4791 numgen random mod 100 < 5 drop; }; }")
		nic := newNIC(t, softnic.Config{Wire: true, Addr: netip.MustParseAddr(testenv.HostIPv4)})
		nic.SetFaults(badNetwork(4))
		e, m, buffer := meet(t, "host", nic.Name(), testenv.HostIPv4, n)
		m.request(e, buffer)
		swap(e, "host", "done", true)
		c := nic.Counters()
		if t.Logf("%+v", c); c.ICRCErrors+c.InvalidRequests+c.AccessErrors != 0 || c.OutOfSequence == 0 {
			t.Errorf("the counters show more than loss, or no loss")
		}
	})
}
