package engine

import (
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

// recovery is how an RC requester deals with loss: go back N, under a window
// that halves on each loss.
//
// The QP's timeout decides when a request fails. As on recent cards, a much
// shorter timer, which follows the round trip, sends again in between without
// using up a retry.
type recovery struct {
	window  int
	charged int // this QP's part of Port.inFlight

	retries, rnrRetries uint8 // left
	rewound             bool  // since the last progress, so further signs of that loss are old news

	rnrDelay time.Duration // nonzero while waiting out an RNR NAK
	since    time.Duration // when the current wait began; zero to begin it anew
	patience time.Duration // before the first early retry
	probes   int           // early retries since the last progress
	probeAt  time.Duration
}

const (
	maxWindow      = 1024
	minWindow      = 4
	endlessRetries = 7 // for RNR
)

func (q *QP) startRequester() {
	q.recovery = recovery{window: maxWindow, retries: q.Retries, rnrRetries: q.RNRRetries}
	q.patience = q.port.minPatience + 4*q.port.cfg.Latency
}

// room returns how many more packets the window allows. A silent peer may only be
// slow, and a whole window of copies would slow it further.
func (q *QP) room() int {
	if q.probes > 0 {
		return minWindow - int(q.next-q.acked)
	}
	return q.window - int(q.next-q.acked)
}

// heardEcho follows a response that was needless. While the peer works through
// copies, more would not help.
func (q *QP) heardEcho() {
	if q.probeAt != 0 {
		q.probeAt = 0
		q.timerChanged()
	}
}

// charge keeps Port.inFlight up to date. A QP whose peer has fallen silent is
// left out, lest it hold up the others.
func (q *QP) charge() {
	n := int(q.next - q.acked)
	if q.probes > 0 || q.state == verbs.StateError {
		n = 0
	}
	q.port.inFlight += n - q.charged
	q.charged = n
}

// progressed follows the acknowledgement of n more packets.
func (q *QP) progressed(n int) {
	// If this overtakes a retry, a doorbell may have rung in vain while that waited.
	overtaken := q.next < q.acked
	q.next = max(q.next, q.acked)
	for q.reads.n > 0 && *q.reads.at(0) <= q.acked {
		q.reads.drop()
	}
	q.window = min(q.window+max(n/8, 1), maxWindow)
	q.adaptPatience()
	q.retries, q.rnrRetries = q.Retries, q.RNRRetries
	q.rewound, q.rnrDelay, q.probes = false, 0, 0
	q.restartTimer()
	q.charge()
	if overtaken || q.cursor < q.pending.n || q.state == verbs.StateSQD {
		q.Doorbell()
	}
}

// adaptPatience keeps the early retry a few round trips away. After a retry there
// is no telling which copy was answered, so that only hints that it was hasty.
func (q *QP) adaptPatience() {
	if q.probes > 0 {
		q.patience = min(q.patience+q.patience/8, time.Second)
		return
	}
	q.patience = max(q.patience-q.patience/16, q.port.minPatience)
	if q.since != 0 && q.rnrDelay == 0 {
		q.patience = max(q.patience, 3*(q.port.Now()-q.since))
	}
}

func (q *QP) rewind() {
	q.next, q.cursor, q.reads.n, q.rewound = q.acked, 0, 0, true
	q.charge()
	q.Doorbell()
}

// recoverLoss acts on a sign from the peer that a packet was lost.
func (q *QP) recoverLoss() {
	switch {
	case q.rewound:
	case q.Retries == 0:
		q.failSend(verbs.StatusRetryExceeded)
	default:
		q.window = max(q.window/2, minWindow)
		q.rewind()
	}
}

func (q *QP) waitForReceive(delayCode uint8) {
	switch {
	case q.rnrDelay != 0: // a duplicate
		return
	case q.rnrRetries == 0:
		q.failSend(verbs.StatusRNRRetryExceeded)
		return
	case q.rnrRetries != endlessRetries:
		q.rnrRetries--
	}
	// All that follows the refused packet is thrown away, so send little of it.
	q.window = max(q.window/2, minWindow)
	q.rnrDelay, q.retries, q.probes = rnrDelay(delayCode), q.Retries, 0
	q.rewind()
	q.restartTimer()
}

// rnrDelay decodes an RNR timer. Code 0 is the longest; from code 2 the delays
// double at every second step.
func rnrDelay(code uint8) time.Duration {
	switch code {
	case 0:
		code = 32
	case 1:
		return 10 * time.Microsecond
	}
	return time.Duration(10+5*(code%2)) * time.Microsecond << (code / 2)
}

// timeout returns how long an acknowledgement may take, or zero for no limit.
func (q *QP) timeout() time.Duration {
	if q.Timeout == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << (q.Timeout & 31)
}

func (q *QP) restartTimer() {
	q.since, q.probeAt = 0, 0
	q.timerChanged()
}

func (q *QP) timerChanged() {
	if !q.inChanged {
		q.inChanged = true
		q.port.changed = append(q.port.changed, q)
		q.port.touch()
	}
}

func (q *QP) waitsForPeer() bool {
	return (q.next > q.acked || q.rnrDelay != 0) && q.state != verbs.StateError
}

func (q *QP) nextDeadline(now time.Duration) time.Duration {
	if q.since == 0 {
		q.since = now
	}
	if q.rnrDelay != 0 {
		return q.since + q.rnrDelay
	}
	if q.probeAt == 0 && (q.probes == 0 || q.retriesEarly()) && !q.port.cfg.Manual {
		q.probeAt = now + q.patience<<min(q.probes, 16)
	}
	if q.timeout() == 0 {
		return q.probeAt
	}
	return earlier(q.probeAt, q.since+q.timeout())
}

func (q *QP) retriesEarly() bool { return q.Retries > 0 && q.Timeout != 0 }

func (q *QP) onDeadline() {
	q.timerChanged()
	if q.since == 0 || !q.waitsForPeer() {
		return // an answer came in this very run
	}
	q.probeAt = 0
	switch now := q.port.Now(); {
	case q.rnrDelay != 0:
		q.rnrDelay, q.since, q.rewound = 0, 0, false
		q.Doorbell()
		return
	case q.timeout() != 0 && now >= q.since+q.timeout():
		q.port.counters.Timeouts++
		if q.retries == 0 {
			q.failSend(verbs.StatusRetryExceeded)
			return
		}
		q.retries--
		q.since, q.probes = 0, 1
	default:
		if q.probes++; !q.retriesEarly() {
			q.charge()
			return
		}
	}
	q.window = max(q.window/2, minWindow)
	q.rewind()
}
