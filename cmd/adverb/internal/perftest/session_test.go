package perftest

import (
	"errors"
	"math"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

// With events nothing spins, so under synctest only the link's delay takes time,
// and every figure is known beforehand.
const delay = 10 * time.Millisecond

func playOnSlowLink(t *testing.T, test Test, prepare func(server, client *side)) (server, client *side) {
	test.Events = true
	synctest.Test(t, func(t *testing.T) {
		server, client = newPair(t, test, softnic.Config{Latency: delay})
		if prepare != nil {
			prepare(server, client)
		}
		play(t, server, client)
	})
	return server, client
}

func mustSucceed(t *testing.T, sides ...*side) {
	t.Helper()
	for _, s := range sides {
		if s.err != nil {
			t.Fatal(s.err)
		}
	}
}

func near(got, want float64) bool { return math.Abs(got-want) <= want/50 }

func TestLatencyOfAKnownLink(t *testing.T) {
	for op, want := range map[verbs.Op]time.Duration{verbs.OpSend: delay, verbs.OpRead: 2 * delay, verbs.OpCompareSwap: 2 * delay} {
		server, client := playOnSlowLink(t, Test{Op: op, Latency: true, Iterations: 20}, nil)
		mustSucceed(t, server, client)
		r := client.results[0]
		if r.Iterations != 20 || !near(float64(r.Latency.Min), float64(want)) || !near(float64(r.Latency.Max), float64(want)) || !near(r.Rate, 50) {
			t.Errorf("%v: %+v, %+v, want %v", op, r, r.Latency, want)
		}
	}
}

func TestTimedLatencyLeavesOutItsMargins(t *testing.T) {
	server, client := playOnSlowLink(t, Test{Op: verbs.OpSend, Latency: true, Duration: 8 * time.Second, Margin: Auto}, nil)
	mustSucceed(t, server, client)
	for _, s := range []*side{server, client} {
		if r := s.results[0]; !near(float64(r.Iterations), 4*50) {
			t.Errorf("got %+v", r)
		}
	}
}

func TestBandwidthOfAKnownLink(t *testing.T) {
	const perQP = 4 * 50 // Each round trip carries a window of four.
	for name, c := range map[string]struct {
		test       Test
		rate       float64
		iterations int64
	}{
		"write":       {Test{Op: verbs.OpWrite, Iterations: 400}, perQP, 400},
		"warm":        {Test{Op: verbs.OpWrite, Iterations: 8, WarmUp: true}, perQP, 8},
		"send":        {Test{Op: verbs.OpSend, Iterations: 400, RecvPostList: 7}, perQP, 400},
		"QPs":         {Test{Op: verbs.OpRead, Iterations: 400, QPs: 3, PostList: 2}, 3 * perQP, 1200},
		"short list":  {Test{Op: verbs.OpWrite, Iterations: 399, PostList: 4}, perQP, 399},
		"both ways":   {Test{Op: verbs.OpWrite, Iterations: 400, Duplex: true}, 2 * perQP, 400},
		"timed":       {Test{Op: verbs.OpSend, Duration: 4 * time.Second, Margin: Auto}, perQP, 2 * perQP},
		"timed, both": {Test{Op: verbs.OpSend, Duration: 4 * time.Second, Margin: Auto, Duplex: true}, 2 * perQP, 4 * perQP},
	} {
		t.Run(name, func(t *testing.T) {
			c.test.Size, c.test.SendDepth = 1000, 4
			server, client := playOnSlowLink(t, c.test, nil)
			mustSucceed(t, server, client)
			for _, s := range []*side{server, client} {
				r := s.results[0]
				if r.Iterations != c.iterations || !near(r.Rate, c.rate) || !near(r.Average, 1000*c.rate) || r.Peak != 0 && !near(r.Peak, r.Average) {
					t.Errorf("got %+v, want %d messages at %v a second", r, c.iterations, c.rate)
				}
			}
			if timed := c.test.timed(); timed != (client.results[0].Peak == 0) {
				t.Errorf("the peak is %v", client.results[0].Peak)
			}
		})
	}
}

// The target of writes hears nothing over TCP for as long as they last.
func TestTargetOutwaitsALongRun(t *testing.T) {
	server, client := playOnSlowLink(t, Test{Op: verbs.OpWrite, Size: 8, SendDepth: 1, Iterations: 500, Timeout: time.Second}, nil)
	mustSucceed(t, server, client)
}

func TestLostDatagramsAreCounted(t *testing.T) {
	var lost uint64
	server, client := playOnSlowLink(t, Test{Op: verbs.OpSend, Type: verbs.UD, Size: 100}, func(server, client *side) {
		client.nic.SetFaults(softnic.Faults{Loss: 0.1, Seed: 1})
		client.measured = func() { time.Sleep(time.Second); lost = client.nic.Counters().Lost }
	})
	mustSucceed(t, server, client)
	if r := server.results[0]; lost == 0 || r.Lost != int64(lost) || r.Iterations != 1000-r.Lost {
		t.Errorf("the NIC lost %d, and the result is %+v", lost, r)
	}
}

func TestTroubleInARun(t *testing.T) {
	for name, c := range map[string]struct {
		test           Test
		prepare        func(server, client *side)
		server, client string
	}{
		"fewer messages": {
			Test{Op: verbs.OpSend, Size: 8}, func(_, c *side) { c.test.Iterations = 10 },
			"only 10 of 1000 messages came", "hung up",
		},
		"smaller messages": {
			Test{Op: verbs.OpSend, Latency: true, Size: 8}, func(_, c *side) { c.test.Size = 4 },
			"messages of 4 bytes, and this end expects 8", "hung up in the middle",
		},
		"beyond the buffer": {
			Test{Op: verbs.OpWrite, Size: 8}, func(_, c *side) { c.test.Size = 1 << 20 },
			"hung up", "the same -s",
		},
		"other sizes both ways": {
			Test{Op: verbs.OpRead, Size: 8, Duplex: true}, func(_, c *side) { c.test.Size = 16 },
			"messages of 16 bytes, and this end of 8", "messages of 8 bytes, and this end of 16",
		},
		"a lost turn": {
			Test{Op: verbs.OpSend, Latency: true, Type: verbs.UD},
			func(s, c *side) { s.test.Timeout = time.Hour; c.nic.SetFaults(softnic.Faults{Loss: 1}) },
			"hung up in the middle", "or a message was lost",
		},
		"a frozen client": {
			Test{Op: verbs.OpWrite, Size: 8}, func(_, c *side) { c.started = func() { time.Sleep(time.Hour) } },
			"stalled: waited 30s for word that it has finished", "hung up",
		},
		"a frozen server": {
			Test{Op: verbs.OpSend, Latency: true}, func(s, _ *side) { s.started = func() { time.Sleep(time.Hour) } },
			"hung up", "stalled",
		},
		"a pulled cable": {
			Test{Op: verbs.OpRead, Latency: true}, func(s, _ *side) { s.started = func() { s.nic.SetLink(false) } },
			"hung up", verbs.StatusRetryExceeded.String(),
		},
		"an unplugged card": {
			Test{Op: verbs.OpWrite, Size: 8}, func(_, c *side) { c.started = func() { time.AfterFunc(delay, func() { _ = c.nic.Close() }) } },
			"hung up", verbs.ErrDeviceGone.Error(),
		},
		"a datagram above the MTU": {
			Test{Op: verbs.OpSend, Type: verbs.UD, Size: 2048}, func(s, _ *side) { s.test.Path.MTU = 1024 },
			"exceeds the MTU of 1024", "exceeds the MTU of 1024",
		},
		"too much memory": {
			Test{Op: verbs.OpWrite, Size: 1 << 30, QPs: 5}, nil, "lower -q or -s", "lower -q or -s",
		},
		"no time to measure": {
			Test{Op: verbs.OpRead, Size: 8, Duration: delay / 2, Margin: time.Millisecond}, nil,
			"hung up", "raise -D",
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := playOnSlowLink(t, c.test, c.prepare)
			mustSay(t, server.err, nil, c.server)
			mustSay(t, client.err, nil, c.client)
		})
	}
}

func TestNoPeakAbove20000Iterations(t *testing.T) {
	for iterations, want := range map[int]bool{20_000: true, 20_001: false} {
		server, client := playOnSlowLink(t, Test{Op: verbs.OpWrite, Size: 8, Iterations: iterations}, nil)
		mustSucceed(t, server, client)
		if peak := client.results[0].Peak; (peak > 0) != want {
			t.Errorf("the peak of %d iterations is %v", iterations, peak)
		}
	}
}

func TestNoPeakAbove1048576Messages(t *testing.T) {
	for qps, want := range map[int]bool{64: true, 65: false} {
		if test := (Test{Iterations: 16_384, QPs: qps}); test.findsPeak() != want {
			t.Errorf("on %d QPs, whether there is a peak is %v", qps, !want)
		}
	}
}

func TestClientTriesForFiveSeconds(t *testing.T) {
	for listensAfter, want := range map[time.Duration]error{5 * time.Second: nil, 5100 * time.Millisecond: syscall.ECONNREFUSED} {
		synctest.Test(t, func(t *testing.T) {
			test, began := Test{Op: verbs.OpWrite, Timeout: DefaultTimeout}, time.Now()
			err := test.WhileRefused(t.Context(), func() error {
				if time.Since(began) < listensAfter {
					return syscall.ECONNREFUSED
				}
				return nil
			})
			if !errors.Is(err, want) {
				t.Errorf("with a server that listens after %v, got %v, want %v", listensAfter, err, want)
			}
		})
	}
}

func TestPeakIsTheBestStretch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p peakFinder
		var posted, completed int64
		var now time.Duration
		for range rapid.IntRange(1, 40).Draw(t, "turns") {
			p.posts = append(p.posts, tally{posted, now})
			posted += rapid.Int64Range(1, 9).Draw(t, "burst")
			now += time.Duration(rapid.IntRange(1, 1e6).Draw(t, "wait"))
			completed += rapid.Int64Range(1, posted-completed).Draw(t, "done")
			p.completions = append(p.completions, tally{completed, now})
		}
		var want float64
		for _, from := range p.posts {
			for _, to := range p.completions {
				if to.n > from.n {
					want = max(want, float64(to.n-from.n)/(to.at-from.at).Seconds())
				}
			}
		}
		if got := p.rate(); math.Abs(got-want) > want*1e-6 {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestSplit(t *testing.T) {
	const inNIC, inHost = 3 * time.Microsecond, time.Microsecond
	for name, c := range map[string]struct {
		refresh time.Duration // The counter that the host reads moves this often.
		skew    uint64        // The stamps are off by this much.
		trusted bool
	}{
		"a true counter":   {1, 0, true},
		"a stale counter":  {time.Millisecond, 0, false},
		"unrelated stamps": {1, 1 << 30, false},
	} {
		var now time.Duration
		ticksAt := func(d time.Duration) uint64 { return 1<<50 + uint64(float64(d)*0.15627) }
		read := func() (uint64, error) { now += 40; return ticksAt((now - 20).Truncate(c.refresh)), nil }
		s := newSplitter(read, func() time.Duration { return now }, 0, true)
		for range 2 * maxSplitSamples {
			s.add(now, now+inNIC+inHost, ticksAt(now+inNIC)+c.skew)
			now += inNIC + inHost
		}
		got := s.finish(2)
		if (got != nil) != c.trusted {
			t.Fatalf("%s: got %+v", name, got)
		}
		if got != nil && (got.Bound > 20 || (got.NIC.Min-inNIC/2).Abs() > got.Bound || (got.Host.Min-inHost/2).Abs() > got.Bound) {
			t.Errorf("%s: NIC %+v and host %+v, within %v", name, got.NIC, got.Host, got.Bound)
		}
	}
}

// A real clock, so only a floor can be checked: the link's delay is the NIC's time.
func TestSplitGivesTheLinkToTheNIC(t *testing.T) {
	for _, op := range []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
		server, client := newPair(t, Test{Op: op, Latency: true, Iterations: 8, Inline: Auto}, softnic.Config{Latency: time.Millisecond})
		play(t, server, client)
		mustSucceed(t, server, client)
		r := client.results[0]
		if r.Split == nil || r.Split.NIC.Min < time.Millisecond-r.Split.Bound || (r.Split.NIC.Mean+r.Split.Host.Mean-r.Latency.Mean).Abs() > 2 {
			t.Errorf("%v: %+v is split into %+v", op, r.Latency, r.Split)
		}
	}
}

// Each of these asks for more completions than one CQ of the card holds, until depths are
// lowered to the iterations or sends and receives are kept apart.
func TestManyQPsFitTheCQ(t *testing.T) {
	for name, test := range map[string]Test{
		"few iterations": {Op: verbs.OpWrite, QPs: 1026, Iterations: 10},
		"few receives":   {Op: verbs.OpSend, QPs: 300, Iterations: 10, RecvDepth: 1000},
		"two CQs":        {Op: verbs.OpSend, QPs: 4, Iterations: 20000, SendDepth: 20000, RecvDepth: 20000, Duplex: true},
	} {
		t.Run(name, func(t *testing.T) {
			test.Size, test.Events, test.NoPeak = 32, true, true
			server, client := newPair(t, test, softnic.Config{Model: softnic.Tavor})
			play(t, server, client)
			mustSucceed(t, server, client)
			if got, want := client.results[0].Iterations, int64(test.QPs*test.Iterations); got != want {
				t.Errorf("%d messages, want %d", got, want)
			}
		})
	}
}
