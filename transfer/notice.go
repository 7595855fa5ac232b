package transfer

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"
)

const (
	maxNoticeLen = 512
	maxNotices   = 1024 // So many may wait for one grant's Notice.

	// A notice is repeated for at most noticePatience, and its owner remembers it for at least
	// twice as long. So it is delivered once.
	noticePatience = 10 * time.Second
)

// Notify gives up to 512 bytes to the owner's Grant.Notice, and blocks until the owner's engine has
// them. The owner then sees all that this engine's finished calls of Do have written, once it has flushed
// them as a GPU may require.
//
// A notice is delivered once. If the error is ErrUnreachable or that of ctx, it may or may not have
// been. ENOBUFS says that 1,024 wait for the owner to take them.
func (r *Remote) Notify(ctx context.Context, notice []byte) error {
	if err := r.notify(ctx, notice); err != nil {
		return fmt.Errorf("notify: %w", err)
	}
	return nil
}

// notify runs unlocked.
func (r *Remote) notify(ctx context.Context, notice []byte) error {
	if len(notice) > maxNoticeLen {
		return invalid("the notice has %d bytes, and the limit is %d", len(notice), maxNoticeLen)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	reply, err := r.sendNotice(ctx, slices.Clone(notice))
	switch {
	case err != nil:
		return err
	case reply.Status == statusRevoked:
		return ErrRevoked
	case reply.Status != statusOK:
		return fmt.Errorf("%d notices wait for the owner: %w", maxNotices, syscall.ENOBUFS)
	}
	return nil
}

// sendNotice waits for the owner's reply. It runs unlocked.
func (r *Remote) sendNotice(ctx context.Context, notice []byte) (*message, error) {
	e := r.engine
	var reply *message
	var c *call
	ended := make(chan error, 1)
	e.lock()
	if err := r.attach(); err != nil {
		ended <- err
	} else {
		m := r.peer.message(kindNotify, r.id)
		m.Secret = bytesOf(r.ticket.secret)
		m.body = notice
		c = r.peer.call(m, min(e.config.PeerTimeout, noticePatience), func(m *message, err error) {
			reply = m
			ended <- err
		})
	}
	e.unlock()
	stop := context.AfterFunc(ctx, func() {
		e.lock()
		defer e.unlock()
		if c != nil {
			e.endCall(c, nil, ctx.Err())
		}
	})
	defer stop()
	err := <-ended
	return reply, err
}

// onNotify queues a notice, unless it is a repeat. A repeat succeeds even if the first copy has
// made the owner revoke the grant.
func (e *Engine) onNotify(m *message) status {
	id := noticeID{m.Peer, m.Call}
	g := e.findGrant(m)
	switch {
	case e.notices.has(id):
		return statusOK
	case g == nil:
		return statusRevoked
	case g.notices.len() >= maxNotices || len(m.body) > maxNoticeLen:
		return statusFull
	}
	e.notices.add(id)
	g.notices.push(m)
	g.signalNotice()
	return statusOK
}

type noticeID struct{ peer, call uint64 }

// A noticeLog remembers the notices that were delivered lately.
type noticeLog struct {
	recent, older map[noticeID]bool
	agedAt        time.Duration
}

func (l *noticeLog) has(id noticeID) bool { return l.recent[id] || l.older[id] }

func (l *noticeLog) add(id noticeID) {
	if l.recent == nil {
		l.recent = make(map[noticeID]bool)
	}
	l.recent[id] = true
}

func (l *noticeLog) age(now time.Duration) {
	if now-l.agedAt >= 2*noticePatience {
		*l = noticeLog{older: l.recent, agedAt: now}
	}
}
