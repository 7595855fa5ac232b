package perftest

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

// A request's ID holds its lane, and above that how many the lane has posted with it.
const (
	laneBits = 16
	laneMask = 1<<laneBits - 1
)

// stream is one run of a bandwidth test.
type stream struct {
	*session
	size       int
	quota      int64 // of each lane
	moderation int64
	stride     stride
	list       []verbs.SendWR

	posted, completed, arrived int64 // by all lanes
	// firstAt is when the first receives were seen, and first how many they were.
	first           int64
	firstAt, lastAt time.Duration
	completedAt     time.Duration
	peak            *peakFinder // or nil
}

func (s *session) newStream(size int, quota int64) *stream {
	st := &stream{session: s, size: size, quota: quota, moderation: int64(s.moderation(size)), stride: s.strideOf(size)}
	if s.posts() {
		st.list = make([]verbs.SendWR, s.PostList)
		for i := range st.list {
			st.list[i] = s.request(&s.q.lanes[0], size)
		}
	}
	for i := range s.q.lanes {
		l := &s.q.lanes[i]
		l.posted, l.completed, l.sendAt = 0, 0, 0
	}
	return st
}

// fill posts until every send queue is full.
func (st *stream) fill() error {
	if st.list == nil {
		return nil
	}
	before, room := st.posted, int64(st.SendDepth-st.PostList)
	for i := range st.q.lanes {
		for l := &st.q.lanes[i]; l.posted < st.quota && l.posted-l.completed <= room; {
			if err := st.post(l, uint64(i)); err != nil {
				return fmt.Errorf("post a request: %w", err)
			}
		}
	}
	if st.peak != nil && st.posted > before {
		st.peak.posts = append(st.peak.posts, tally{before, st.now})
	}
	return nil
}

func (st *stream) post(l *lane, index uint64) error {
	list := st.list[:min(int64(len(st.list)), st.quota-l.posted)]
	for i := range list {
		wr := &list[i]
		l.posted++
		wr.ID, wr.Flags, wr.Dest = uint64(l.posted)<<laneBits|index, verbs.Unsignaled, l.dest
		if l.posted%st.moderation == 0 || l.posted == st.quota {
			wr.Flags = 0
		}
		if wr.Inline == nil {
			wr.Buf = st.q.local.SGE(l.base+l.sendAt, st.size)
		}
		wr.Remote.Addr, wr.Remote.RKey = l.peer.addr+uint64(l.sendAt), l.peer.rkey
		l.sendAt = st.stride.after(l.sendAt)
	}
	st.posted += int64(len(list))
	_, err := l.qp.PostSend(list...)
	return err
}

// step posts what fits, takes what has completed, and returns how many messages
// that stands for.
func (st *stream) step(ctx context.Context) (int64, error) {
	if err := st.fill(); err != nil {
		return 0, err
	}
	wcs, err := st.turn(ctx)
	if err != nil || len(wcs) == 0 {
		return 0, err
	}
	now, completed, arrived := st.clock(), st.completed, st.arrived
	for i := range wcs {
		wc := &wcs[i]
		if wc.Op != verbs.OpRecv {
			l, through := &st.q.lanes[wc.ID&laneMask], int64(wc.ID>>laneBits)
			st.completed += through - l.completed
			l.completed = through
			continue
		}
		st.arrived++
		if err := st.received(wc, st.size); err != nil {
			return 0, err
		}
		if err := st.replenish(int(wc.ID)); err != nil {
			return 0, err
		}
	}
	if st.arrived > arrived {
		if st.lastAt = now; arrived == 0 {
			st.first, st.firstAt = st.arrived, now
		}
	}
	if st.completed > completed {
		if st.completedAt = now; st.peak != nil {
			st.peak.completions = append(st.peak.completions, tally{st.completed, now})
		}
	}
	st.end.Progress.done.Store(max(st.completed, st.arrived))
	return st.completed - completed + st.arrived - arrived, nil
}

// warmUp fills the send queues once, and waits for them.
func (s *session) warmUp(ctx context.Context, size int) (err error) {
	if !s.WarmUp {
		return nil
	}
	st := s.newStream(size, int64(s.SendDepth))
	defer s.start()()
	for err == nil && st.completed < st.quota*int64(s.QPs) {
		_, err = st.step(ctx)
	}
	return err
}

func (s *session) measureBandwidth(ctx context.Context, size int) (Result, error) {
	total := int64(s.Iterations) * int64(s.QPs)
	s.end.Progress.begin(size, total, s.Duration)
	if s.timed() {
		return s.newStream(size, math.MaxInt64).runFor(ctx)
	}
	st := s.newStream(size, int64(s.Iterations))
	if s.posts() && !s.NoPeak && s.Iterations <= maxPeakIterations && total <= maxPeakMessages {
		st.peak = newPeakFinder(total)
	}
	return st.runTo(ctx, total)
}

// runTo runs until total messages have gone each way that they should.
func (st *stream) runTo(ctx context.Context, total int64) (Result, error) {
	var toSend, toReceive int64
	if st.posts() {
		toSend = total
	}
	if st.receives() {
		toReceive = total
	}
	defer st.start()()
	for st.completed < toSend || st.arrived < toReceive {
		if _, err := st.step(ctx); err != nil {
			return Result{}, err
		}
		if st.completed == toSend && st.idle() > grace && !st.moved && st.peerDone() {
			if st.Type == verbs.RC || st.arrived == 0 {
				return Result{}, fmt.Errorf("the peer has finished, but only %d of %d messages came: give both ends the same test, -c and -n", st.arrived, total)
			}
			break
		}
	}
	var r Result
	switch {
	case st.posts():
		r = st.result(total, total, st.completedAt)
	case st.arrived > st.first: // when the first were sent is not known here
		r = st.result(st.arrived, st.arrived-st.first, st.lastAt-st.firstAt)
	default:
		r = st.result(st.arrived, st.arrived, st.lastAt)
	}
	if st.peak != nil {
		r.Peak = st.peak.rate() * float64(st.size)
	}
	r.Lost = max(toReceive-st.arrived, 0)
	return r, nil
}

// peerDone reports whether the peer, now idle, has sent all that it will. A server
// never speaks first, so a client takes silence for that where messages can be lost.
func (st *stream) peerDone() bool {
	return st.ctl.spoke() || st.end.Client && st.Type != verbs.RC && st.arrived > 0
}

// runFor runs by the clock. It leaves requests outstanding, as the peer may have
// stopped posting receives for them.
func (st *stream) runFor(ctx context.Context) (Result, error) {
	defer st.start()()
	for !st.posts() && st.arrived == 0 { // a receiver's time starts with the sender's
		if _, err := st.step(ctx); err != nil {
			return Result{}, err
		}
	}
	if st.Endless {
		return Result{}, st.runOn(ctx)
	}
	var counted int64
	w := st.windowFrom(st.now)
	for st.now < w.end {
		n, err := st.step(ctx)
		if err != nil {
			return Result{}, err
		}
		if w.holds(st.now) {
			counted += n
		}
	}
	if counted == 0 {
		return Result{}, errEmptyWindow
	}
	return st.result(counted, counted, w.to-w.from), nil
}

// runOn gives a result for each period, until something fails.
func (st *stream) runOn(ctx context.Context) error {
	for {
		var counted int64
		from := st.now
		for st.now-from < st.Duration {
			n, err := st.step(ctx)
			if err != nil {
				return err
			}
			counted += n
		}
		if st.ctl.gone.Load() { // for some of this period
			return errLeft
		}
		if err := st.end.Measured(st.result(counted, counted, st.now-from)); err != nil {
			return err
		}
	}
}

// result is for a run of so many iterations, of which timed took the time d.
func (st *stream) result(iterations, timed int64, d time.Duration) Result {
	rate := float64(timed) / max(d, 1).Seconds()
	return Result{Size: st.size, Iterations: iterations, Rate: rate, Average: rate * float64(st.size)}
}
