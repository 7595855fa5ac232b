package wire

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/nic/engine"
)

// watcher reads the socket while no user does.
//
// A user's empty poll reads the socket itself. If Go's netpoller watched it too,
// each packet would also wake a thread to no purpose. So the netpoller watches an
// epoll file instead, in which the socket is armed only while nobody polls.
type watcher struct {
	epollFD int
	epoll   *os.File
	awaited atomic.Bool   // A user has gone to sleep since the last look.
	wake    chan struct{} // It ends standBy.
	stop    chan struct{}
	running sync.WaitGroup
}

// linger is how long to go on looking after bulk data, since waking us for each
// batch would slow its sender.
const linger = 50 * time.Microsecond

// lingerAfterLoss is longer. A window is small then, so the link idles during each wake-up.
const lingerAfterLoss = 400 * time.Microsecond

// standByCheck is how long packets can wait after a user stops polling without
// going to sleep on a CQ.
const standByCheck = time.Millisecond

func (l *link) initWatcher() (err error) {
	if l.epollFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("create an epoll file: %w", err)
	}
	err = unix.SetNonblock(l.epollFD, true)
	if err == nil {
		err = unix.EpollCtl(l.epollFD, unix.EPOLL_CTL_ADD, l.fd, &unix.EpollEvent{Events: unix.EPOLLIN})
	}
	if err != nil {
		unix.Close(l.epollFD)
		return fmt.Errorf("watch the socket: %w", err)
	}
	l.epoll = os.NewFile(uintptr(l.epollFD), "epoll")
	l.wake = make(chan struct{}, 1)
	l.stop = make(chan struct{})
	return nil
}

func (l *link) Awaited() {
	if !l.awaited.Swap(true) {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

func (l *link) Serve(device *engine.Device) {
	l.running.Go(func() {
		conn, err := l.epoll.SyscallConn()
		if err != nil {
			return // The link is closed already.
		}
		timer, polls := time.NewTimer(standByCheck), device.Polls()
		defer timer.Stop()
		// Read parks between calls of the function, until the file is closed.
		_ = conn.Read(func(uintptr) bool {
			var lingerUntil time.Time
			for turn := 1; ; turn++ {
				if l.polled(device, &polls) && !l.standBy(device, timer, &polls) {
					return true
				}
				gaps := device.Gaps()
				switch more := device.ReadWire(); {
				case device.Gaps() != gaps:
					lingerFor(&lingerUntil, lingerAfterLoss)
				case more && l.bulk.Load():
					lingerFor(&lingerUntil, linger)
				case !more && (lingerUntil.IsZero() || time.Now().After(lingerUntil)):
					return false
				}
				if turn%4 == 0 { // A flood must not starve the device's users.
					runtime.Gosched()
				}
			}
		})
	})
}

func lingerFor(until *time.Time, d time.Duration) {
	if end := time.Now().Add(d); end.After(*until) {
		*until = end
	}
}

// polled reports whether users have been polling busily, with none asleep.
func (l *link) polled(device *engine.Device, last *uint32) bool {
	const busy = 64 // A wait makes only a few polls before it sleeps.
	now := device.Polls()
	n := now - *last
	*last = now
	return !l.awaited.Swap(false) && n >= busy
}

// standBy leaves the socket to the pollers for as long as they keep at it. It reports
// false if the link is closing.
func (l *link) standBy(device *engine.Device, timer *time.Timer, polls *uint32) bool {
	l.watchFor(0)
	defer l.watchFor(unix.EPOLLIN)
	for first := true; first || l.polled(device, polls); first = false {
		timer.Reset(standByCheck)
		select {
		case <-timer.C:
		case <-l.wake:
		case <-l.stop:
			return false
		}
	}
	return true
}

func (l *link) watchFor(events uint32) {
	// It cannot fail: both files are open, and the socket was added.
	_ = unix.EpollCtl(l.epollFD, unix.EPOLL_CTL_MOD, l.fd, &unix.EpollEvent{Events: events})
}

func (l *link) stopWatcher() {
	close(l.stop)
	l.epoll.Close()
	l.running.Wait()
}
