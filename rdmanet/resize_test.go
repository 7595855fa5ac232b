package rdmanet

import (
	"cmp"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
)

// stream sends data while the other end reads it.
func stream(t *testing.T, from, to *Conn, data []byte) {
	t.Helper()
	wait := start(func() error { return must.Err(from.Write(data)) })
	got := make([]byte, len(data))
	must.Try(io.ReadFull(to, got))(t)
	must.Succeed(t, wait())
	wantBytes(t, got, data)
}

// window returns the size of the ring that c reads.
func (c *Conn) window() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.in.current().size()
}

func wantWindow(t *testing.T, c *Conn, want uint64) {
	t.Helper()
	synctest.Wait()
	if got := c.window(); got != want {
		t.Fatalf("the window is %d KiB, want %d", got>>10, want>>10)
	}
}

// It shrinks the rings under traffic, which idleness would do only in a rare race.
func testRingsGrowAndShrink(t *testing.T, n *network) {
	client, server := n.pair(t)
	data := noise(7, 300<<10)
	for range 3 {
		for _, c := range []*Conn{client, server} {
			c.mu.Lock()
			c.shrinkIn()
			c.shrinkOut()
			c.push()
			c.mu.Unlock()
		}
		stream(t, client, server, data)
		stream(t, server, client, data)
	}
	if got := server.window(); got < baseRing {
		t.Errorf("the window has stayed at %d bytes", got)
	}
}

func TestWindowGrowsWithThePath(t *testing.T) {
	for name, tc := range map[string]struct {
		path softnic.Path
		want uint64
	}{
		"Short":       {softnic.Path{Latency: 5 * time.Microsecond, Rate: 10e9}, smoothRing},
		"LongAndFast": {softnic.Path{Latency: time.Millisecond, Rate: 8e9}, 4 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fabric := softnic.NewFabric()
				from, to := newNIC(t, softnic.Config{Fabric: fabric}), newNIC(t, softnic.Config{Fabric: fabric})
				must.Succeed(t, cmp.Or(fabric.SetPath(from, to, tc.path), fabric.SetPath(to, from, tc.path)))
				client, server := newNetwork(from.Name(), to.Name(), to.Addr().String()).pair(t)
				data := noise(8, 16<<20)
				stream(t, client, server, data)
				began := time.Now()
				stream(t, client, server, data)
				if rate := 8 * float64(len(data)) / time.Since(began).Seconds(); rate < 0.85*float64(tc.path.Rate) {
					t.Errorf("the stream reached %.1f Gb/s", rate/1e9)
				}
				wantWindow(t, server, tc.want)
				wantWindow(t, client, baseRing)
			})
		})
	}
}

// A software NIC has at most 4 MiB under way on a QP, so the test plays what a reader sees on a longer path.
func TestWindowGrowsTo16MiBAndNoFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := softNetwork(t, softnic.Config{}).pair(t)
		for _, want := range []uint64{256 << 10, 1 << 20, 4 << 20, 16 << 20, 16 << 20} {
			server.mu.Lock()
			server.roundTrip = time.Second
			server.startLap(server.read - server.in.current().size())
			server.starved = true
			server.onPeerBlocked()
			server.push()
			server.mu.Unlock()
			for range 2 { // The first brings the offer, and the second follows the move.
				must.Succeed(t, exchange(client, server, []byte("ping")))
			}
			wantWindow(t, server, want)
		}
	})
}

func TestSendBufferFollowsALargerPeerOnlyTo16MiB(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{})
		n.listener.BufferSize = 16<<20 + 1
		client, server := n.pair(t)
		stream(t, client, server, noise(16, 2*baseRing))
		client.mu.Lock()
		defer client.mu.Unlock()
		if got := client.out.current().size(); got != 16<<20 {
			t.Errorf("the writer has %d bytes", got)
		}
	})
}

func TestBuffersGrowOnlyWithinAQuarterOfMemlock(t *testing.T) {
	for name, tc := range map[string]struct{ memlock, quarter int64 }{
		"Limited":     {usableMemlock(8<<20, true), 2 << 20},
		"Above1GiB":   {usableMemlock(2<<30, true), 256 << 20},
		"Unlimited":   {usableMemlock(8<<20, false), 256 << 20},
		"SoftwareNIC": {0, 256 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			for excess, want := range []uint64{256 << 10, 64 << 10} {
				synctest.Test(t, func(t *testing.T) {
					n := softNetwork(t, softnic.Config{Latency: time.Microsecond})
					n.dialer.BufferSize = 256 << 10 // Only the ring that the server reads can grow.
					client, server := n.pair(t)
					server.mu.Lock()
					server.link.memlock = cmp.Or(tc.memlock, server.link.memlock)
					server.mu.Unlock()
					// Other connections leave just the room for the next ring, or a byte less.
					others := tc.quarter - pinned.Load() - 256<<10 + int64(excess)
					pinned.Add(others)
					defer pinned.Add(-others)
					stream(t, client, server, noise(17, 1<<20))
					wantWindow(t, server, want)
				})
			}
		})
	}
}

func TestWindowStaysSmallForASlowReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := softNetwork(t, softnic.Config{}).pair(t)
		wait := start(func() error { return must.Err(client.Write(make([]byte, 4<<20))) })
		for range 256 {
			time.Sleep(time.Millisecond)
			must.Try(io.CopyN(io.Discard, server, 16<<10))(t)
		}
		must.Succeed(t, wait())
		wantWindow(t, server, baseRing)
	})
}

func TestBufferSizeIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{})
		n.listener.BufferSize = 10_000
		client, server := n.pair(t)
		stream(t, client, server, noise(9, 1<<20))
		wantWindow(t, server, 10_000)
		time.Sleep(time.Minute)
		wantWindow(t, server, 10_000)
		wantWindow(t, client, idleRing)
	})
}

func TestIdleConnectionStillTakesAWriteThatNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := softNetwork(t, softnic.Config{}).withDefaults().pair(t)
		time.Sleep(defaultKeepAlive + 2*time.Second)
		wantWindow(t, server, idleRing)
		data := noise(10, baseRing)
		wantWithin(t, 0, func() { must.Succeed(t, cmp.Or(must.Err(client.Write(data)), client.Close())) })
		wantBytes(t, must.Try(io.ReadAll(server))(t), data)
	})
}

func TestTrickleLetsTheWindowShrink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := softNetwork(t, softnic.Config{}).withDefaults().pair(t)
		stream(t, client, server, noise(11, 4<<20))
		for range 2 * (idleTime/time.Second + 2) {
			time.Sleep(time.Second / 2)
			must.Succeed(t, exchange(client, server, []byte("ping")))
		}
		wantWindow(t, server, idleRing)
	})
}

func TestShrinkingDoesNotNoticeAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := softNetwork(t, softnic.Config{}).withDefaults()
		n.dialer.KeepAlive, n.listener.KeepAlive = time.Minute, -1
		client, server := n.pair(t)
		stream(t, client, server, noise(12, 1<<20))
		n.serverNIC.SetLink(false)
		time.Sleep(50 * time.Second)
		n.serverNIC.SetLink(true)
		must.Succeed(t, exchange(client, server, []byte("still there")))
	})
}

func TestStreamGoesOnIfNothingMoreCanBePinned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := softNetwork(t, softnic.Config{MemlockLimit: 256 << 10}).withDefaults().pair(t)
		stream(t, client, server, noise(13, 1<<20))
		wantWindow(t, server, baseRing)

		time.Sleep(time.Minute)
		var ballast []*Region
		for _, c := range []*Conn{client, server} {
			for r, err := c.Register(dma.AllocPages(1), 0); err == nil; r, err = c.Register(dma.AllocPages(1), 0) {
				ballast = append(ballast, r)
			}
		}
		stream(t, client, server, noise(14, 100<<10))
		wantWindow(t, server, idleRing)

		wait := start(func() error { return must.Err(client.Write(make([]byte, baseRing))) })
		synctest.Wait()
		for _, r := range ballast {
			must.Succeed(t, r.Close())
		}
		must.Succeed(t, wait())
	})
}

func TestLargeRingsYieldToOtherConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := softNetwork(t, softnic.Config{Latency: time.Microsecond}).pair(t)
		data := noise(15, 4<<20)
		stream(t, client, server, data)
		if got := server.window(); got <= baseRing {
			t.Fatalf("the window has stayed at %d bytes", got)
		}
		for _, c := range []*Conn{client, server} {
			c.mu.Lock()
			c.link.memlock = baseRing // The process now pins more than half of this.
			c.mu.Unlock()
		}
		stream(t, client, server, data)
		wantWindow(t, server, baseRing)
		client.mu.Lock()
		defer client.mu.Unlock()
		if got := client.out.current().size(); got > baseRing {
			t.Errorf("the writer keeps %d bytes", got)
		}
	})
}

// talk writes data in bursts of any size, while the other end reads it in the same manner. Both pause for
// about as long as it takes a ring to shrink, so that traffic meets each step of that.
func talk(from, to *Conn, data []byte, seed uint64) error {
	inBursts := func(stream uint64, p []byte, move func([]byte) (int, error)) error {
		dice := rand.New(rand.NewPCG(seed, stream))
		pauses := []time.Duration{0, 0, 0, 0, time.Microsecond, time.Millisecond, time.Second, idleTime + time.Second, 16 * time.Second}
		for len(p) > 0 {
			n, err := move(p[:min(len(p), 1+dice.IntN(1<<dice.IntN(21)))])
			if err != nil {
				return err
			}
			p = p[n:]
			time.Sleep(pauses[dice.IntN(len(pauses))])
		}
		return nil
	}
	wait := start(func() error { return inBursts(0, data, from.Write) })
	got := make([]byte, len(data))
	err := inBursts(1, got, func(p []byte) (int, error) { return io.ReadFull(to, p) })
	return cmp.Or(err, wait(), compareBytes(got, data))
}

func TestAnyTrafficArrivesAndLeavesSmallRings(t *testing.T) {
	for seed := range uint64(24) {
		synctest.Test(t, func(t *testing.T) {
			latency := []time.Duration{0, time.Microsecond, time.Millisecond, 20 * time.Millisecond}[seed%4]
			n := softNetwork(t, softnic.Config{Latency: latency}).withDefaults()
			client, server := n.pair(t)
			wait := start(func() error { return talk(server, client, noise(1, 1<<(10+seed%12)), ^seed) })
			if err := cmp.Or(talk(client, server, noise(2, 2<<20), seed), wait()); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			time.Sleep(defaultKeepAlive + 5*time.Second)
			for _, c := range []*Conn{client, server} {
				c.link.mu.Lock()
				if len(c.link.ringMRs) != 1 {
					t.Errorf("seed %d: an idle end pins %d rings", seed, len(c.link.ringMRs))
				}
				c.link.mu.Unlock()
			}
		})
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// The heap includes what the software NIC keeps in a card's place.
func TestIdleConnectionHoldsAtMost32KiB(t *testing.T) {
	if dma.PageSize != 4096 {
		t.Skip("the figure is for pages of 4 KiB")
	}
	synctest.Test(t, func(t *testing.T) {
		const pairs = 400
		n := softNetwork(t, softnic.Config{}).withDefaults()
		l := n.listen(t)
		n.pair(t) // opens the devices
		time.Sleep(time.Minute)
		data := make([]byte, baseRing)
		heap, pinned := liveHeap(), dma.PinnedBytes()
		for range pairs {
			client, server, err := n.connect(l)
			must.Succeed(t, err)
			defer client.Close()
			defer server.Close()
			must.Succeed(t, exchange(client, server, data))
			time.Sleep(time.Millisecond) // Timers that all rang at once would leave their goroutines on the heap.
		}
		time.Sleep(defaultKeepAlive + 5*time.Second)
		heap, pinned = (liveHeap()-heap)/(2*pairs), (dma.PinnedBytes()-pinned)/(2*pairs)
		t.Logf("each end holds %d bytes of heap, and pins %d of them", heap, pinned)
		if heap > 32<<10 {
			t.Error("that is more than 32 KiB")
		}
	})
}
