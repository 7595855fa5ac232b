package top

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/console"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
)

func TestRatesOfEachDriver(t *testing.T) {
	type counters = map[string]uint64
	for name, c := range map[string]struct {
		old, now counters
		want     string
	}{
		"mlx5": {
			counters{"port_xmit_data": 1 << 60, "port_rcv_packets": 7, "packet_seq_err": 1, "roce_adp_retrans": 0, "rp_cnp_handled": 5, "out_of_buffer": 9, "np_cnp_sent": 0},
			counters{"port_xmit_data": 1<<60 + 6.25e9, "port_rcv_packets": 2006, "packet_seq_err": 5, "roce_adp_retrans": 1, "rp_cnp_handled": 5, "out_of_buffer": 9, "np_cnp_sent": 3e6},
			"100G - - 1k 2.5 0 0 packet_seq_err=2 roce_adp_retrans=0.5 np_cnp_sent=1.5M",
		},
		"rxe":   {counters{"sent_pkts": 0, "send_err": 0}, counters{"sent_pkts": 246, "send_err": 2}, "- - 123 - - - 1 send_err=1"},
		"reset": {counters{"port_xmit_packets": 1e9}, counters{"port_xmit_packets": 8}, "- - 4 - - - -"},
		"new":   {nil, counters{"port_xmit_packets": 1e9}, "- - - - - - -"},
	} {
		start := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
		line := reading{start.Add(2 * time.Second), c.now}.since(reading{start, c.old})
		line.Device, line.Port, line.State = "a\x1b[2J\n", 1, "active"
		var text strings.Builder
		must.Succeed(t, show(&console.Console{Stdout: &text}, []Line{line}, false))
		if got, want := strings.Join(strings.Fields(text.String()), " "), `12:00:02 a\x1b[2J\x0a/1 active `+c.want; got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
}

func TestPrometheusRulesHaveTheSameSums(t *testing.T) {
	rules := string(must.Try(os.ReadFile("../../../../deploy/rules.yml"))(t))
	for _, names := range [][]string{retransmissions, marks, errorCounters} {
		if pattern := `name=~"` + strings.Join(names, "|") + `"`; !strings.Contains(rules, pattern) {
			t.Errorf("no rule has %s", pattern)
		}
	}
}

func TestFollowsTrafficFaultsAndUnplugging(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nic := must.Try(softnic.New(softnic.Config{}))(t)
		dev := must.Try(adverb.Open(nic.Name()))(t)
		defer dev.Close()
		prober := must.Try(probe.NewProber(dev, probe.Config{}))(t)
		defer prober.Close()
		send := func(n int) {
			for range n {
				must.Succeed(t, prober.Send(t.Context(), probe.Request{Target: prober.Endpoint(), Size: 1000}, func(probe.Result) {}))
			}
		}
		var text strings.Builder
		done := make(chan error)
		go func() {
			done <- Run(context.Background(), &console.Console{Stdout: &text, JSON: true}, Options{nic.Name(), 2 * time.Second, 3})
		}()
		time.Sleep(time.Second)
		send(10)
		time.Sleep(2 * time.Second)
		nic.SetFaults(softnic.Faults{Loss: 1})
		send(6)
		time.Sleep(2 * time.Second)
		must.Succeed(t, nic.Close())
		must.Succeed(t, <-done)

		var l [3]Line
		lines := json.NewDecoder(strings.NewReader(text.String()))
		for i := range l {
			must.Succeed(t, lines.Decode(&l[i]))
		}
		if *l[0].SentBits != 40_000 || *l[0].ReceivedPackets != 5 || *l[0].Errors != 0 || l[0].Rising != nil ||
			*l[1].ReceivedBits != 0 || *l[1].Errors != 3 || l[1].Rising[0] != (rising{"port_xmit_discards", 3}) ||
			l[2].State != "gone" || l[2].SentBits != nil {
			t.Errorf("got %s", &text)
		}
	})
}

func TestWhatRisesIsHighlighted(t *testing.T) {
	t.Setenv("NO_COLOR", "")
	screen := must.Try(os.CreateTemp(t.TempDir(), "screen"))(t)
	defer screen.Close()
	l := Line{State: "active", Retransmissions: new(7.0), Marks: new(0.0), Errors: new(3.0), Rising: []rising{{"port_xmit_discards", 3}}}
	var p console.Page
	l.addTo(p.Line(), 0, true)
	must.Succeed(t, (&console.Console{Terminal: screen}).Show(&p))
	text := strings.ReplaceAll(string(must.Try(os.ReadFile(screen.Name()))(t)), " ", "")
	for _, want := range []string{"\x1b[33m7", "\x1b[2m0", "\x1b[1;31m3", "\x1b[33mport_xmit_discards=3"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}
