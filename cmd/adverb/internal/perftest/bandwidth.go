package perftest

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

// A request's ID holds its QP's index and, above that, how many the QP has posted, itself included.
const (
	indexBits = 16
	indexMask = 1<<indexBits - 1
)

// bandwidthRun is one run of a bandwidth test.
type bandwidthRun struct {
	*session
	size       int
	quota      int64 // Each QP posts this many messages.
	moderation int64
	stride     stride
	list       []verbs.SendWR

	posted, completed, arrived int64 // These are sums over all QPs.
	// firstAt is when the first receives were seen, and first how many they were.
	first           int64
	firstAt, lastAt time.Duration
	completedAt     time.Duration
	peak            *peakFinder // It is nil if the peak is not measured.
}

func (s *session) newBandwidthRun(size int, quota int64) *bandwidthRun {
	b := &bandwidthRun{
		session: s, size: size, quota: quota, moderation: int64(s.moderation(size)), stride: s.strideOf(size),
	}
	if s.posts() {
		b.list = make([]verbs.SendWR, s.PostList)
		for i := range b.list {
			b.list[i] = s.request(&s.q.qps[0], size)
		}
	}
	for i := range s.q.qps {
		l := &s.q.qps[i]
		l.posted = 0
		l.completed = 0
		l.sendAt = 0
	}
	return b
}

// fill posts until every send queue is full.
func (b *bandwidthRun) fill() error {
	if b.list == nil {
		return nil
	}
	before := b.posted
	room := int64(b.SendDepth - b.PostList)
	for i := range b.q.qps {
		for l := &b.q.qps[i]; l.posted < b.quota && l.posted-l.completed <= room; {
			if err := b.post(l, uint64(i)); err != nil {
				return fmt.Errorf("post a request: %w", err)
			}
		}
	}
	if b.peak != nil && b.posted > before {
		b.peak.posts = append(b.peak.posts, tally{before, b.now})
	}
	return nil
}

func (b *bandwidthRun) post(l *testQP, index uint64) error {
	list := b.list[:min(int64(len(b.list)), b.quota-l.posted)]
	for i := range list {
		wr := &list[i]
		l.posted++
		wr.ID = uint64(l.posted)<<indexBits | index
		wr.Flags = verbs.Unsignaled
		wr.Dest = l.dest
		if l.posted%b.moderation == 0 || l.posted == b.quota {
			wr.Flags = 0
		}
		if wr.Inline == nil {
			wr.Buf = b.q.local.SGE(l.base+l.sendAt, b.size)
		}
		wr.Remote.Addr = l.peer.addr + uint64(l.sendAt)
		wr.Remote.RKey = l.peer.rkey
		l.sendAt = b.stride.after(l.sendAt)
	}
	b.posted += int64(len(list))
	_, err := l.qp.PostSend(list...)
	return err
}

// step posts what fits, takes what has completed, and returns how many messages
// that stands for.
func (b *bandwidthRun) step(ctx context.Context) (int64, error) {
	if err := b.fill(); err != nil {
		return 0, err
	}
	wcs, err := b.poll(ctx)
	if err != nil || len(wcs) == 0 {
		return 0, err
	}
	now := b.clock()
	completed := b.completed
	arrived := b.arrived
	for i := range wcs {
		wc := &wcs[i]
		if wc.Op != verbs.OpRecv {
			l := &b.q.qps[wc.ID&indexMask]
			through := int64(wc.ID >> indexBits)
			b.completed += through - l.completed
			l.completed = through
			continue
		}
		b.arrived++
		if err := b.checkReceive(wc, b.size); err != nil {
			return 0, err
		}
		if err := b.replenish(int(wc.ID)); err != nil {
			return 0, err
		}
	}
	if b.arrived > arrived {
		b.lastAt = now
		if arrived == 0 {
			b.first = b.arrived
			b.firstAt = now
		}
	}
	if b.completed > completed {
		b.completedAt = now
		if b.peak != nil {
			b.peak.completions = append(b.peak.completions, tally{b.completed, now})
		}
	}
	b.end.Progress.done.Store(max(b.completed, b.arrived))
	return b.completed - completed + b.arrived - arrived, nil
}

// warmUp fills the send queues once, and waits for them.
func (s *session) warmUp(ctx context.Context, size int) (err error) {
	if !s.WarmUp {
		return nil
	}
	b := s.newBandwidthRun(size, int64(s.SendDepth))
	defer s.start()()
	for err == nil && b.completed < b.quota*int64(s.QPs) {
		_, err = b.step(ctx)
	}
	return err
}

func (s *session) measureBandwidth(ctx context.Context, size int) (Result, error) {
	total := int64(s.Iterations) * int64(s.QPs)
	s.end.Progress.begin(size, total, s.Duration)
	if s.timed() {
		return s.newBandwidthRun(size, math.MaxInt64).runFor(ctx)
	}
	b := s.newBandwidthRun(size, int64(s.Iterations))
	if s.posts() && s.findsPeak() {
		b.peak = newPeakFinder(total)
	}
	return b.runTo(ctx, total)
}

// runTo runs until total messages have gone each way that they should.
func (b *bandwidthRun) runTo(ctx context.Context, total int64) (Result, error) {
	var toSend, toReceive int64
	if b.posts() {
		toSend = total
	}
	if b.receives() {
		toReceive = total
	}
	defer b.start()()
	for b.completed < toSend || b.arrived < toReceive {
		if _, err := b.step(ctx); err != nil {
			return Result{}, err
		}
		if b.completed == toSend && b.idle() > grace && !b.moved && b.peerDone() {
			if b.reliable() || b.arrived == 0 {
				return Result{}, fmt.Errorf("the peer has finished, but only %d of %d messages came: "+
					"give both ends the same test, -c and -n", b.arrived, total)
			}
			break
		}
	}
	var r Result
	switch {
	case b.posts():
		r = b.result(total, total, b.completedAt)
	case b.arrived > b.first: // The receiver does not know when the first were sent, so it leaves them out.
		r = b.result(b.arrived, b.arrived-b.first, b.lastAt-b.firstAt)
	default:
		r = b.result(b.arrived, b.arrived, b.lastAt)
	}
	if b.peak != nil {
		r.Peak = b.peak.rate() * float64(b.size)
	}
	r.Lost = max(toReceive-b.arrived, 0)
	return r, nil
}

// peerDone reports whether the peer, now idle, has sent all that it will. A server
// never speaks first, so a client takes silence for that where messages can be lost.
func (b *bandwidthRun) peerDone() bool {
	return b.ctl.spoke() || b.end.Client && !b.reliable() && b.arrived > 0
}

// runFor runs by the clock. It leaves requests outstanding, as the peer may have
// stopped posting receives for them.
func (b *bandwidthRun) runFor(ctx context.Context) (Result, error) {
	defer b.start()()
	for !b.posts() && b.arrived == 0 { // A receiver's time starts when the first message comes.
		if _, err := b.step(ctx); err != nil {
			return Result{}, err
		}
	}
	if b.Endless {
		return Result{}, b.runOn(ctx)
	}
	var counted int64
	w := b.windowFrom(b.now)
	for b.now < w.end {
		n, err := b.step(ctx)
		if err != nil {
			return Result{}, err
		}
		if w.holds(b.now) {
			counted += n
		}
	}
	if counted == 0 {
		return Result{}, errEmptyWindow
	}
	return b.result(counted, counted, w.to-w.from), nil
}

// runOn gives a result for each period, until something fails.
func (b *bandwidthRun) runOn(ctx context.Context) error {
	for {
		var counted int64
		from := b.now
		for b.now-from < b.Duration {
			n, err := b.step(ctx)
			if err != nil {
				return err
			}
			counted += n
		}
		if b.ctl.gone.Load() { // The peer was gone for some of this period.
			return errLeft
		}
		if err := b.end.Measured(b.result(counted, counted, b.now-from)); err != nil {
			return err
		}
	}
}

// result describes a run of so many iterations. The rate is that of timed messages in the time d.
func (b *bandwidthRun) result(iterations, timed int64, d time.Duration) Result {
	rate := float64(timed) / max(d, 1).Seconds()
	return Result{Size: b.size, Iterations: iterations, Rate: rate, Average: rate * float64(b.size)}
}
