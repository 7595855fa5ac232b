package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

const (
	// drainGrace is how long an aborted batch waits for its requests, before it closes their connections.
	drainGrace = 40 * time.Millisecond
	// fenceGrace is how long it waits for the owner to confirm that its writes cannot land.
	fenceGrace = time.Second
	// idlePolls is how often a lone caller polls in vain before it parks. That costs less than the
	// interrupt that it may save.
	idlePolls = 256
)

// An Op is one read or write of a batch.
type Op struct {
	Write bool  // Write moves Local to the grant. Otherwise the grant's bytes move to Local.
	Local Span  // Local is the memory at this end, and gives the length.
	Off   int64 // Off is the offset within the grant.

	// Err is set by Do. After a failure, any part of the destination may have changed.
	Err error
	// Done is set by Do to the NIC's time of the operation's last completion. Short operations that are
	// posted together share one. It is zero after a failure, and on a device without a wall clock.
	Done time.Time
}

// A batch is one call of Do.
type batch struct {
	remote *Remote
	ops    []Op

	// What is not yet posted is the chunks in again, and then all from byte off of ops[next].
	again    fifo[chunk]
	next     int
	off      int64
	unposted int64 // It counts the bytes of the second part.
	extent   int   // The last chunk lay in it.
	inFlight int
	queued   bool

	progressAt time.Duration
	replayed   bool  // One of its connections has failed.
	exposed    bool  // One has failed with a write of the batch in flight.
	err        error // It says why the batch was aborted.
	abortedAt  time.Duration

	finished bool
	done     chan struct{} // It gets a token when finished is set.
}

// A chunk is the bytes of one READ or WRITE. They lie in one extent, and are consecutive at both ends.
type chunk struct {
	batch       *batch
	first, last int   // These operations, and those between, have bytes in it.
	off, n      int64 // It begins at byte off of the first.
	write       bool
	postedAt    time.Duration
}

// Do carries out a batch of reads and writes, and blocks until all have ended. It sets Err and Done of
// each, and returns the first Err. It allocates nothing unless one fails.
//
// The operations run at once, in any order, and may be repeated. So none may change bytes that another
// uses, in this call or a concurrent one. Neighbours in ops that adjoin at both ends are joined. Any
// number of goroutines may call Do, and their batches take turns.
//
// When Do returns, for any reason, no NIC touches the local memory again. So if ctx ends, it waits for
// what is in flight, or after 40 ms closes those connections. If they had writes, it then waits up to a
// second for the owner to confirm that those cannot land.
//
// Errors worth testing for are ErrRevoked, ErrUnreachable and those of ctx. An operation that is out of
// range gets EINVAL, and one that the grant does not allow gets EACCES. The others still run.
func (r *Remote) Do(ctx context.Context, ops []Op) error {
	mayHaveFailed := r.run(ctx, ops)
	for i := 0; mayHaveFailed && i < len(ops); i++ {
		if err := ops[i].Err; err != nil {
			return err
		}
	}
	return nil
}

// run is Do, but reports only whether an operation may have failed. The engine must not be locked.
func (r *Remote) run(ctx context.Context, ops []Op) (mayHaveFailed bool) {
	e := r.engine
	ended := ctx.Err()
	e.lock()
	defer e.unlock()
	refusal := cmp.Or(r.attach(), ended)
	bytes, anyRefused := r.admit(ops, refusal)
	if bytes == 0 {
		return anyRefused
	}
	b := r.submit(ops, bytes)
	b.drive(ctx)
	if b.finished {
		<-b.done
	} else {
		e.unlock()
		b.wait(ctx)
		e.lock()
	}
	aborted := b.err != nil
	*b = batch{again: b.again, done: b.done}
	e.spareBatches = append(e.spareBatches, b)
	return anyRefused || aborted
}

// admit gives an error to each operation that cannot run, which with a refusal is all of them. It
// returns the bytes of the others.
func (r *Remote) admit(ops []Op, refusal error) (bytes int64, anyRefused bool) {
	for i := range ops {
		op := &ops[i]
		op.Done = time.Time{}
		op.Err = refusal
		if err := r.check(op); err != nil {
			op.Err = fmt.Errorf("operation %d: %w", i, err)
		}
		if op.Err == nil {
			bytes += op.Local.n
		} else {
			anyRefused = true
		}
	}
	return bytes, anyRefused
}

// submit queues the operations that were admitted, which have so many bytes.
func (r *Remote) submit(ops []Op, bytes int64) *batch {
	p := r.peer
	e := r.engine
	b := e.newBatch()
	b.remote = r
	b.ops = ops
	b.unposted = bytes
	b.progressAt = e.now
	b.skipIdleOps()
	r.batches++
	p.batches[b] = struct{}{}
	e.busy[p] = struct{}{}
	e.startTicking()
	b.enqueue()
	p.probe()
	return b
}

func (e *Engine) newBatch() *batch {
	last := len(e.spareBatches) - 1
	if last < 0 {
		return &batch{done: make(chan struct{}, 1)}
	}
	b := e.spareBatches[last]
	e.spareBatches = e.spareBatches[:last]
	return b
}

// check returns why op cannot run, or nil.
func (r *Remote) check(op *Op) error {
	local, remote := verbs.LocalWrite, verbs.RemoteRead
	if op.Write {
		local = 0
		remote = verbs.RemoteWrite
	}
	if err := op.Local.check(r.engine, local); err != nil {
		return err
	}
	switch {
	case r.access&remote == 0:
		return errDenied(remote)
	case op.Off < 0 || op.Off > r.size-op.Local.n:
		return invalid("%d bytes from offset %d are outside the grant's %d", op.Local.n, op.Off, r.size)
	}
	return nil
}

// drive posts and polls on the caller's goroutine, for as long as that makes progress.
func (b *batch) drive(ctx context.Context) {
	p := b.remote.peer
	e := p.engine
	for idle := 0; ; {
		e.postReady()
		if e.poll() {
			idle = 0
		} else {
			idle++
		}
		if b.finished || idle > idlePolls || idle > 0 && (len(p.batches) > 1 || b.inFlight == 0) {
			return
		}
		e.mu.Unlock() // Other callers get their turn.
		ended := ctx.Err()
		e.lock()
		if ended != nil {
			return
		}
	}
}

// wait runs unlocked.
func (b *batch) wait(ctx context.Context) {
	select {
	case <-b.done:
	case <-ctx.Done():
		e := b.remote.engine
		cause := ctx.Err()
		e.lock()
		b.abort(cause)
		e.unlock()
		<-b.done
	}
}

func (b *batch) uses(r *Region) bool {
	for i := range b.ops {
		if b.ops[i].Local.region == r {
			return true
		}
	}
	return false
}

func (b *batch) hasWork() bool { return b.next < len(b.ops) || b.again.len() > 0 }

// enqueue gives the batch turns, if it has something to post.
func (b *batch) enqueue() {
	if !b.queued && b.hasWork() {
		b.queued = true
		b.remote.peer.queue.push(b)
		b.remote.peer.markReady()
	}
}

// skipIdleOps moves next past operations that are empty or were refused.
func (b *batch) skipIdleOps() {
	for b.next < len(b.ops) && (b.ops[b.next].Err != nil || b.ops[b.next].Local.n == 0) {
		b.next++
	}
}

// upcoming returns the operation in which the next chunk begins, and the offset in it.
func (b *batch) upcoming() (op *Op, off int64) {
	if b.again.len() > 0 {
		k := b.again.front()
		return &b.ops[k.first], k.off
	}
	return &b.ops[b.next], b.off
}

// cut fills in the next chunk. A new one has at most limit bytes.
func (b *batch) cut(k *chunk, limit int64) {
	if b.again.len() > 0 {
		*k = b.again.pop()
		return
	}
	op := &b.ops[b.next]
	*k = chunk{batch: b, first: b.next, off: b.off, write: op.Write}
	for {
		n := min(op.Local.n-b.off, limit-k.n)
		k.n += n
		k.last = b.next
		b.off += n
		b.unposted -= n
		if b.off < op.Local.n {
			return
		}
		b.off = 0
		b.next++
		b.skipIdleOps()
		if k.n == limit || b.next != k.last+1 || b.next == len(b.ops) || !op.adjoins(&b.ops[b.next]) {
			return
		}
		op = &b.ops[b.next]
	}
}

// adjoins reports whether one request can serve op and then next. It needs no lock.
func (op *Op) adjoins(next *Op) bool {
	return op.Off+op.Local.n == next.Off && op.Write == next.Write && op.Local.adjoins(&next.Local)
}

// complete follows the success of a chunk, at that time of the NIC.
func (b *batch) complete(k *chunk, at time.Time) {
	for i := k.first; i <= k.last; i++ {
		if op := &b.ops[i]; op.Err == nil {
			op.Done = at
		}
	}
	b.progressAt = b.remote.peer.progressAt
	b.inFlight--
	b.settle()
}

// takeBack follows the closing of a connection that had k in flight.
func (b *batch) takeBack(k chunk) {
	b.inFlight--
	b.replayed = true
	if b.err != nil {
		b.failOps(k.first, k.last)
		b.settle()
		return
	}
	b.again.push(k)
	b.enqueue()
}

// abort fails all that is not in flight, and what comes back from there.
func (b *batch) abort(err error) {
	if b.err != nil || b.finished {
		return
	}
	p := b.remote.peer
	b.err = err
	b.abortedAt = p.engine.now
	if b.queued {
		b.queued = false
		p.queue.remove(b)
		p.markReady()
	}
	for b.again.len() > 0 {
		k := b.again.pop()
		b.failOps(k.first, k.last)
	}
	b.failOps(b.next, len(b.ops)-1)
	b.next = len(b.ops)
	b.settle()
}

func (b *batch) failOps(first, last int) {
	for i := first; i <= last; i++ {
		if op := &b.ops[i]; op.Err == nil {
			op.Err = b.err
			op.Done = time.Time{}
		}
	}
}

// tick aborts a batch that has waited too long. Waiting behind others that move does not count, unless
// its own requests keep failing.
func (b *batch) tick() {
	p := b.remote.peer
	timeout := p.engine.config.PeerTimeout
	since := b.progressAt
	if !b.replayed {
		since = max(since, p.progressAt)
	}
	if b.err == nil && p.engine.now-since >= timeout {
		b.abort(p.unreachable(timeout))
	}
	b.settle()
}

// settle finishes the batch, if nothing is left to wait for.
func (b *batch) settle() {
	if b.inFlight > 0 || b.finished || b.hasWork() {
		return
	}
	r := b.remote
	p := r.peer
	e := p.engine
	if b.err != nil && b.exposed && p.unfenced > 0 {
		if !e.closed && !errors.Is(b.err, ErrUnreachable) && e.now-b.abortedAt < fenceGrace {
			return
		}
		var unfenced error = unfencedError{b.err}
		for i := range b.ops {
			if op := &b.ops[i]; op.Write && errors.Is(op.Err, b.err) {
				op.Err = unfenced
			}
		}
	}
	delete(p.batches, b)
	r.batches--
	if r.err != nil {
		e.settled.Broadcast()
	}
	b.finished = true
	b.done <- struct{}{}
}
