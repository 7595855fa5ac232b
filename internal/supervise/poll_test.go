//go:build linux && (amd64 || arm64)

package supervise

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/kernel"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
)

func TestNICsAreSpreadOverTheCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	for nics, want := range map[int][]int{1: {1}, 2: {1, 1}, 7: {3, 2, 2}} {
		var shares []int
		for _, p := range must.Try(newPollers(make([]*kernel.Device, nics), must.Try(newAlarm())(t)))(t) {
			shares = append(shares, len(p.devices))
			closeFD(int(p.alarm))
		}
		if !slices.Equal(shares, want) {
			t.Errorf("on three cores, the pollers of %d NICs have %v, want %v", nics, shares, want)
		}
	}
}

func TestPauseGrowsWithTheSilence(t *testing.T) {
	const ms = time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		p := pace{start: time.Now()}
		for silence, want := range map[time.Duration]time.Duration{0: 0, 8 * ms: ms, time.Second: 10 * ms, 1500 * ms: 15 * ms, time.Hour: 20 * ms} {
			p.active()
			time.Sleep(silence)
			if got := p.pause(); got != want {
				t.Errorf("after %v of silence the pause is %v, want %v", silence, got, want)
			}
		}
	})
}
