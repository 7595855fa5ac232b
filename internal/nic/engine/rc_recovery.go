package engine

import (
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/verbs"
)

// recovery is how an RC requester deals with loss: go back N, under a window
// that halves on each loss.
//
// The QP's timeout decides when a request fails. As on recent cards, a much shorter
// timer, which follows the round trip, sends again in between. Such an early retry is
// called a probe here, and uses up none of the QP's retries.
type recovery struct {
	window  int
	charged int // It is this QP's part of scheduler.inFlight.

	retries, rnrRetries uint8 // So many are left.
	// rewound says that the requester has gone back since its last progress. Further signs
	// of loss are then of the same loss.
	rewound bool

	backoff    time.Duration // It is nonzero while the QP waits out an RNR NAK or a page fault.
	since      time.Duration // The current wait began then. Zero begins it anew.
	probeDelay time.Duration // It is the wait before the first probe.
	probes     int           // So many were sent since the last progress.
	probeAt    time.Duration
}

const (
	maxWindow         = 1024
	minWindow         = 4
	endlessRNRRetries = 7
	// packetsPerGrowth widen the window by one when they are acknowledged. With 1% loss it stays near
	// 60 packets. A narrower one leaves the link idle, and a wider one only sends more again.
	packetsPerGrowth = 3
)

// room returns how many more packets the window allows. A silent peer may only be
// slow, and a whole window of copies would slow it further.
func (rc *reliable) room() int {
	if rc.probes > 0 {
		return min(rc.window, minWindow) - int(rc.next-rc.acked)
	}
	return rc.window - int(rc.next-rc.acked)
}

// onDuplicateACK handles a response to a packet that was already acknowledged. The peer is
// working through copies, so the next probe is put off: more copies would not help.
func (rc *reliable) onDuplicateACK() {
	if rc.probeAt != 0 {
		rc.probeAt = 0
		rc.timerChanged()
	}
}

// charge keeps the device's count of packets in flight up to date. A QP whose peer has
// fallen silent is left out, so that it does not hold up those with other peers.
func (rc *reliable) charge() {
	n := int(rc.next - rc.acked)
	if rc.probes > 0 || rc.state == verbs.StateError {
		n = 0
	}
	rc.device.inFlight += n - rc.charged
	rc.charged = n
}

// onProgress follows the acknowledgement of n more packets.
func (rc *reliable) onProgress(n int) {
	// If this overtakes a retry, a doorbell may have rung in vain while that waited.
	overtaken := rc.next < rc.acked
	rc.next = max(rc.next, rc.acked)
	for rc.reads.n > 0 && *rc.reads.at(0) <= rc.acked {
		rc.reads.drop()
	}
	rc.creditAcknowledged(n)
	rc.rewound = false
	rc.backoff = 0
	rc.probes = 0
	rc.restartTimer()
	rc.charge()
	rc.shareSlots()
	if overtaken || rc.wantsSlot || rc.cursor < rc.pending.n || rc.state == verbs.StateSQD {
		rc.Doorbell()
	}
}

// creditAcknowledged widens the window for n packets, and gives the QP all its retries again.
func (rc *reliable) creditAcknowledged(n int) {
	rc.window = min(rc.window+max(n/packetsPerGrowth, 1), maxWindow)
	rc.adaptProbeDelay()
	rc.retries = rc.Retries
	rc.rnrRetries = rc.RNRRetries
}

// adaptProbeDelay keeps the probe a few round trips away. After a probe there is no
// telling which copy was answered, so the answer only hints that the probe came too soon.
func (rc *reliable) adaptProbeDelay() {
	if rc.probes > 0 {
		rc.probeDelay = min(rc.probeDelay+rc.probeDelay/8, time.Second)
		return
	}
	rc.probeDelay = max(rc.probeDelay-rc.probeDelay/16, rc.device.minProbeDelay)
	if rc.since != 0 && rc.backoff == 0 {
		rc.probeDelay = max(rc.probeDelay, 3*(rc.device.Now()-rc.since))
	}
}

// rewind halves the window, and goes back to the first packet that is not acknowledged.
func (rc *reliable) rewind() {
	rc.window = max(rc.window/2, minWindow)
	rc.next = rc.acked
	rc.cursor = 0
	rc.reads.n = 0
	rc.rewound = true
	rc.charge()
	rc.Doorbell()
}

// onLoss acts on a sign from the peer that a packet was lost.
func (rc *reliable) onLoss() {
	switch {
	case rc.rewound:
	case rc.Retries == 0:
		rc.fail(verbs.StatusRetryExceeded)
	default:
		rc.rewind()
	}
}

// onRNR handles a NAK that says "receiver not ready".
func (rc *reliable) onRNR(delayCode uint8) {
	switch {
	case rc.backoff != 0: // The NAK is a duplicate.
		return
	case rc.rnrRetries == 0:
		rc.fail(verbs.StatusRNRRetryExceeded)
		return
	case rc.rnrRetries != endlessRNRRetries:
		rc.rnrRetries--
	}
	rc.backOff(rnrDelay(delayCode))
}

// backOff sends again after a delay. The peer has answered, so the retries start anew.
func (rc *reliable) backOff(delay time.Duration) {
	rc.backoff = delay
	rc.retries = rc.Retries
	rc.probes = 0
	rc.rewind()
	rc.restartTimer()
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
func (rc *reliable) timeout() time.Duration {
	if rc.Timeout == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << (rc.Timeout & 31)
}

func (rc *reliable) restartTimer() {
	rc.since = 0
	rc.probeAt = 0
	rc.timerChanged()
}

func (rc *reliable) timerChanged() {
	if !rc.inChanged {
		rc.inChanged = true
		rc.device.changed = append(rc.device.changed, rc)
		rc.device.touch()
	}
}

func (rc *reliable) waitsForPeer() bool {
	return (rc.next > rc.acked || rc.backoff != 0) && rc.state != verbs.StateError
}

func (rc *reliable) nextDeadline(now time.Duration) time.Duration {
	if rc.since == 0 {
		rc.since = now
	}
	if rc.backoff != 0 {
		return rc.since + rc.backoff
	}
	if rc.probeAt == 0 && (rc.probes == 0 || rc.mayProbe()) && !rc.device.cfg.Manual {
		delay := max(rc.probeDelay, 4*rc.device.port.PathDelay(&rc.Route, rc.MTU))
		rc.probeAt = now + min(delay, MaxLatency)<<min(rc.probes, 16)
	}
	if rc.timeout() == 0 {
		return rc.probeAt
	}
	return earlier(rc.probeAt, rc.since+rc.timeout())
}

func (rc *reliable) mayProbe() bool { return rc.Retries > 0 && rc.Timeout != 0 }

func (rc *reliable) onDeadline() {
	rc.timerChanged()
	if rc.since == 0 || !rc.waitsForPeer() {
		return // An answer came in this very run.
	}
	rc.probeAt = 0
	switch {
	case rc.backoff != 0:
		rc.backoff = 0
		rc.since = 0
		rc.rewound = false
		rc.Doorbell()
	case rc.timedOut():
		rc.onTimeout()
	case rc.mayProbe():
		rc.probes++
		rc.retry()
	default: // The QP may not send again, but it can give up its part of the device's window.
		rc.probes++
		rc.charge()
	}
}

// retry sends again because the peer is silent.
func (rc *reliable) retry() {
	rc.resend()
	if f := rc.device.onRetry; f != nil {
		f(&rc.Route, rc.DestQPN)
	}
}

// WatchRetries has f called, with the device locked, whenever an RC QP is to send again because
// its peer is silent. f must not keep the route.
func (d *Device) WatchRetries(f func(to *roce.Route, destQPN uint32)) { d.onRetry = f }

func (rc *reliable) timedOut() bool {
	return rc.timeout() != 0 && rc.device.Now() >= rc.since+rc.timeout()
}

func (rc *reliable) onTimeout() {
	rc.device.counters.Timeouts++
	rc.Counters.add(AckTimeouts, 1)
	if rc.retries == 0 {
		rc.fail(verbs.StatusRetryExceeded)
		return
	}
	rc.retries--
	rc.since = 0
	rc.probes = 1
	rc.retry()
}
