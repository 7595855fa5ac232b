package softnic

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb"
)

func TestBadConfigNamesTheCause(t *testing.T) {
	fabric := NewFabric()
	first, err := New(Config{Fabric: fabric})
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	for word, c := range map[string]struct {
		cfg   Config
		errno syscall.Errno
	}{
		"already open":   {Config{Name: first.Name()}, syscall.EEXIST},
		"another NIC":    {Config{Addr: first.Addr(), Fabric: fabric}, syscall.EADDRINUSE},
		"slash":          {Config{Name: "a/b"}, syscall.EINVAL},
		"model":          {Config{Model: 99}, syscall.EINVAL},
		"MTU 1500":       {Config{MTU: 1500}, syscall.EINVAL},
		"negative":       {Config{Latency: -time.Second}, syscall.EINVAL},
		"at most a day":  {Config{Latency: math.MaxInt64}, syscall.EINVAL},
		"single host":    {Config{Addr: netip.IPv4Unspecified()}, syscall.EINVAL},
		"clock mode":     {Config{Clock: ClockConfig{Mode: 9}}, syscall.EINVAL},
		"kHz":            {Config{Clock: ClockConfig{Hz: 1_000_001}}, syscall.EINVAL},
		"no clock":       {Config{Model: Tavor, Clock: ClockConfig{Mode: RealTime}}, syscall.EINVAL},
		"above the 2048": {Config{Model: Arbel, MTU: 4096}, syscall.EINVAL},
		"InfiniBand":     {Config{Model: Arbel, Capture: new(strings.Builder)}, syscall.EINVAL},
	} {
		if _, err := New(c.cfg); !errors.Is(err, c.errno) || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want %v and the words %q", err, c.errno, word)
		}
	}
}

func TestCloseFreesNameAndAddress(t *testing.T) {
	cfg := Config{Name: "again", Addr: netip.MustParseAddr("192.0.2.1"), Fabric: NewFabric()}
	for range 2 {
		n, err := New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(n.Close(), n.Close()); err != nil {
			t.Fatal(err)
		}
		// The controls of a NIC that has gone do nothing.
		n.HoldClock()()
		n.AdvanceClock(time.Hour)
		n.SetLink(false)
		if n.Step() || n.SetAddrs(cfg.Addr) == nil {
			t.Error("a closed NIC still works")
		}
	}
}

func TestDefaultNameAvoidsOneThatIsTaken(t *testing.T) {
	first, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	number, _ := strconv.Atoi(strings.TrimPrefix(first.Name(), "soft"))
	squatter, err := New(Config{Name: "soft" + strconv.Itoa(number+2)})
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	n, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	n.Close()
}

func TestTimeDoesNotWrap(t *testing.T) {
	// A timer that is always overdue would keep the bubble's time from passing.
	synctest.Test(t, func(t *testing.T) {
		n, err := New(Config{Fabric: NewFabric()})
		if err != nil {
			t.Fatal(err)
		}
		defer n.Close()
		dev, err := adverb.Open(n.Name())
		if err != nil {
			t.Fatal(err)
		}
		defer dev.Close()
		last := time.Now()
		for range 3 {
			n.AdvanceClock(math.MaxInt64)
			time.Sleep(time.Minute)
			clock, err := dev.Clock()
			now := clock.Time(clock.Cycles)
			if err != nil || !now.After(last) {
				t.Fatalf("the clock went from %v to %v, %v", last, now, err)
			}
			last = now
		}
	})
}

func TestClockModeNames(t *testing.T) {
	if got := fmt.Sprint(FreeRunning, RealTime, NoClockPage, ClockMode(3)); got != "FreeRunning RealTime NoClockPage ClockMode(3)" {
		t.Errorf("got %s", got)
	}
}
