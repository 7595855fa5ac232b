package wire

import (
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/nic/engine"
	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

func TestWindowIsWhatTheBufferHoldsUpTo512(t *testing.T) {
	const defaultRmemMax = 212992
	for rmemMax, want := range map[int]int{defaultRmemMax: 48, 2176<<10 - 1: 511, 2176 << 10: 512, 1 << 29: 512} {
		// Linux cuts the request to rmem_max, and doubles it (sk_setsockopt).
		if got := windowOf(2 * min(bufferSize, rmemMax)); got != want {
			t.Errorf("with an rmem_max of %d the window is %d, want %d", rmemMax, got, want)
		}
	}
	l, _, _ := pair(t)
	size := must.Try(unix.GetsockoptInt(l.fd, unix.SOL_SOCKET, unix.SO_RCVBUF))(t)
	if got := l.Window(); got != windowOf(size) {
		t.Errorf("a socket of %d bytes has a window of %d", size, got)
	}
}

// unreadFor has a user poll busily for a time, and then stop. It returns how much longer the watcher
// leaves the socket alone, up to 10 ms. The user sends a batch in each period throughout, unless that is zero.
func unreadFor(t *testing.T, polling, period time.Duration) time.Duration {
	const step = 50 * time.Microsecond
	l, _, route := pair(t)
	device := must.Try(engine.New(engine.Config{Fabric: fabric.New(), MTU: 4096}))(t)
	defer func() {
		device.Lock()
		defer device.Unlock()
		device.Close()
	}()
	resumed := make(chan time.Time, 1)
	go func() {
		(&watch{link: l, device: device}).standBy()
		resumed <- time.Now()
	}()
	burst := roce.Packet{Route: route, Service: verbs.RC, Kind: roce.Send, Payload: make([]byte, 8192), MTU: 4096}
	stopped := time.Now().Add(polling)
	for now := step; now <= polling+10*time.Millisecond; now += step {
		time.Sleep(step)
		synctest.Wait()
		if len(resumed) > 0 {
			return (<-resumed).Sub(stopped)
		}
		if period != 0 && now%period == 0 {
			l.Send(&fabric.Frame{Packet: &burst})
			l.Flush()
		}
		if now <= polling {
			l.Receive(true)
			for range 8 {
				device.Progress()
			}
		}
	}
	return time.Since(stopped)
}

// A user that goes on sending puts off the watcher's look, and the polls before it then count for one more check.
func TestPacketsWaitOnlyBrieflyAfterTheLastPoll(t *testing.T) {
	const us, ms = time.Microsecond, time.Millisecond
	for period, limit := range map[time.Duration]time.Duration{0: 2 * ms, 100 * us: 5 * ms, 300 * us: 5 * ms, 500 * us: 5 * ms} {
		for polling := 5 * ms; polling < 6*ms; polling += 100 * us {
			synctest.Test(t, func(t *testing.T) {
				if wait := unreadFor(t, polling, period); wait <= 0 || wait > limit {
					t.Errorf("after %v of polls, with a batch sent every %v, packets wait %v, want up to %v", polling, period, wait, limit)
				}
			})
		}
	}
}
