//go:build linux && (amd64 || arm64)

package supervise

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/nic/kernel"
)

// pace decides how often to look at the doorbells, which ring without waking
// anyone. The pause grows with the silence, so it delays a program by a small
// part of the time that the program itself let pass.
type pace struct {
	start      time.Time
	lastActive atomic.Int64 // It is a time.Duration since start.
}

const (
	spinFor   = 50 * time.Microsecond
	longPause = 10 * time.Millisecond
	// After a second of silence the pause grows again, and reaches this at two. That halves the cost of an idle program.
	longestPause = 20 * time.Millisecond
)

// active ends the silence, and returns how long that was.
func (p *pace) active() time.Duration {
	now := time.Since(p.start)
	return now - time.Duration(p.lastActive.Swap(int64(now)))
}

func (p *pace) pause() time.Duration {
	idle := time.Since(p.start) - time.Duration(p.lastActive.Load())
	if idle < spinFor {
		return 0
	}
	return max(min(idle/8, longPause), min(idle/100, longestPause))
}

// A poller is one goroutine's share of the devices. The first is the server's own.
type poller struct {
	devices []*kernel.Device
	alarm   alarm
	// turn is odd during a poll. Whoever makes it even again does the poller's work from then on.
	turn atomic.Uint64
}

// newPollers deals the devices out to as many pollers as there are cores.
func newPollers(devices []*kernel.Device, first alarm) ([]*poller, error) {
	pollers := []*poller{{alarm: first}}
	for len(pollers) < min(len(devices), runtime.GOMAXPROCS(0)) {
		a, err := newAlarm()
		if err != nil {
			return nil, err
		}
		pollers = append(pollers, &poller{alarm: a})
	}
	for i, d := range devices {
		p := pollers[i%len(pollers)]
		p.devices = append(p.devices, d)
	}
	return pollers, nil
}

// active notes that a program has used a device. Work on one device soon brings work on
// another, so it also ends any long pause.
func (s *server) active() {
	const worthWaking = time.Millisecond
	if s.pace.active() > worthWaking && len(s.pollers) > 1 {
		s.wakePollers()
	}
	s.sysfs.markStale()
}

func (s *server) wakePollers() {
	for _, p := range s.pollers {
		p.alarm.ring()
	}
}

// work does a poller's work until the server stops, or another goroutine takes over.
func (s *server) work(p *poller) {
	run := s.runPoller
	if p == s.pollers[0] {
		run = s.serve
	}
	if stopped := run(p); stopped {
		s.polling.Done()
	}
}

// replacePollers gives a new goroutine to each poller that is in a poll, since a program's memory
// may have blocked it.
func (s *server) replacePollers() {
	for _, p := range s.pollers {
		if turn := p.turn.Load(); turn%2 == 1 && p.turn.CompareAndSwap(turn, turn+1) {
			go s.work(p)
		}
	}
}

// runPoller polls a share of the devices, and reports whether it ended because the server has.
func (s *server) runPoller(p *poller) (stopped bool) {
	fds := []unix.PollFd{{Fd: int32(p.alarm), Events: unix.POLLIN}}
	for !s.stopping.Load() {
		if n, _ := unix.Ppoll(fds, s.pollTimeout(), nil); n > 0 {
			p.alarm.clear()
		}
		if !s.poll(p, p.devices, 1) {
			return false
		}
	}
	return true
}

// roundTrip is enough passes over the devices for a request and its answer, whichever comes first in the list.
const roundTrip = 2

// poll polls devices up to that many times, while they have work. It reports false if another
// goroutine has taken over p meanwhile.
func (s *server) poll(p *poller, devices []*kernel.Device, passes int) bool {
	if s.contexts.Load() == 0 {
		return true
	}
	turn := p.turn.Add(1)
	for busy := true; busy && passes > 0; passes-- {
		busy = false
		for _, d := range devices {
			busy = d.Port.Poll() || busy
		}
		if busy {
			s.active()
		}
	}
	return p.turn.CompareAndSwap(turn, turn+1)
}

// pollTimeout returns how long to wait before the next poll, or nil if no device is open.
func (s *server) pollTimeout() *unix.Timespec {
	if s.contexts.Load() == 0 {
		return nil
	}
	return new(unix.NsecToTimespec(int64(s.pace.pause())))
}
