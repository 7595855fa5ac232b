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
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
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
	timer   *time.Timer // It ends a wait in standBy. It costs nothing otherwise.
	running sync.WaitGroup
	bulk    atomic.Uint32 // It counts the batches, in either direction, that had more than one long packet.

	start  time.Time
	readAt atomic.Int64 // It is the time since start at which noteBatch last found wasRead set.
}

// linger is how long to go on looking after bulk data, since waking us for each
// batch would slow its sender.
const linger = 50 * time.Microsecond

// lingerAfterLoss is longer. A window is small then, so the link idles during each wake-up.
const lingerAfterLoss = 400 * time.Microsecond

// For so long after a loss, or after a user has neglected the socket, it is handed to no other.
const (
	keepAfterLoss    = 10 * time.Millisecond
	keepAfterNeglect = 100 * time.Millisecond
)

// standByCheck is how often the watcher looks whether users still poll. If they stop without
// going to sleep on a CQ, it notices at the second look.
const standByCheck = time.Millisecond

// longestUnread is how long a busy sender may go without a read. An RC one sends a whole window between two.
const longestUnread = 2 * time.Millisecond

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
	l.start = time.Now()
	l.timer = time.NewTimer(standByCheck)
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

// noteBatch follows a read of so many bytes, or a send of so many that need an answer. Users who move a few
// batches in each check, and read now and then, are busy. The watcher need not wake to see that.
func (l *link) noteBatch(n int) {
	const busy = 3
	if n <= roce.MaxDatagram || l.bulk.Add(1)%busy != 0 {
		return
	}
	now := time.Since(l.start)
	if l.wasRead.Swap(false) {
		l.readAt.Store(int64(now))
	}
	if now-time.Duration(l.readAt.Load()) < longestUnread {
		l.timer.Reset(standByCheck)
	}
}

func (l *link) Serve(device *engine.Device) {
	l.running.Go(func() {
		conn, err := l.epoll.SyscallConn()
		if err != nil {
			return // The link is closed already.
		}
		w := &watch{link: l, device: device, polls: device.Activity().Polls}
		// Read parks between calls of the function, until the file is closed.
		_ = conn.Read(func(uintptr) bool { return !w.read() })
	})
}

// A watch is the state of the watcher's goroutine.
type watch struct {
	*link
	device *engine.Device
	polls  uint32 // It is the device's count at the last look.

	lingerUntil time.Time
	timedOut    bool      // The last standBy ended with no user asleep.
	keepUntil   time.Time // Until then, handOver does nothing.
}

// read reads the socket until it is quiet. Like handOver and standBy, it reports false if the link is closing.
func (w *watch) read() bool {
	w.lingerUntil = time.Time{}
	for turn := 1; ; turn++ {
		if w.polled() && !w.standBy() {
			return false
		}
		before, bulk := w.device.Activity(), w.bulk.Load()
		more := w.device.ReadWire()
		switch after := w.device.Activity(); {
		case after.Gaps != before.Gaps:
			putOff(&w.lingerUntil, lingerAfterLoss)
			putOff(&w.keepUntil, keepAfterLoss)
		case w.bulk.Load() != bulk:
			putOff(&w.lingerUntil, linger)
			// A guest, or a program in another process, is woken too, but never polls this socket.
			if userIsAbout := after != before && after.Polls != 0; userIsAbout && !w.handOver() {
				return false
			}
		case !more && (w.lingerUntil.IsZero() || time.Now().After(w.lingerUntil)):
			return true
		}
		if turn%8 == 0 { // A flood must not starve the device's users.
			runtime.Gosched()
		}
	}
}

// putOff makes sure that a deadline is at least that far away.
func putOff(deadline *time.Time, wait time.Duration) {
	if end := time.Now().Add(wait); end.After(*deadline) {
		*deadline = end
	}
}

// handOver leaves bulk data to a user who has just polled or been woken. Two goroutines that share that
// work mostly wait for each other. If the user soon leaves packets lying, the watcher keeps the socket for long.
func (w *watch) handOver() bool {
	select {
	case <-w.wake: // It is stale, unless awaited is set too.
	default:
	}
	start := time.Now()
	if w.awaited.Load() || start.Before(w.keepUntil) {
		return true
	}
	if !w.standBy() {
		return false
	}
	if w.timedOut && time.Since(start) < 4*standByCheck && w.device.ReadWire() {
		putOff(&w.keepUntil, keepAfterNeglect)
	}
	return true
}

// polled reports whether users have been polling busily, with none asleep.
func (w *watch) polled() bool {
	const busy = 64 // A wait makes only a few polls before it sleeps.
	now := w.device.Activity().Polls
	n := now - w.polls
	w.polls = now
	return !w.awaited.Swap(false) && n >= busy
}

// standBy leaves the socket to the users for as long as they keep at it.
func (w *watch) standBy() bool {
	w.watchFor(0)
	defer w.watchFor(unix.EPOLLIN)
	for {
		w.timer.Reset(standByCheck)
		select {
		case <-w.timer.C:
		case <-w.wake:
		case <-w.stop:
			return false
		}
		w.timedOut = !w.awaited.Load()
		if !w.polled() {
			return true
		}
	}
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
