package statemachine

import "github.com/adverb-rdma/adverb/verbs"

// localFaults returns the failures that a request's own buffers and size can cause.
func (r *request) localFaults() (s statuses) {
	if !r.local.reachable() {
		s.add(verbs.StatusLocalProtection)
	}
	if r.short {
		s.add(verbs.StatusLocalLength)
	}
	return s
}

// remoteFaults returns those for which the peer can refuse it.
func (r *request) remoteFaults() (s statuses) {
	if r.remote == nil {
		return 0
	}
	if !r.remote.reachable() {
		s.add(verbs.StatusRemoteAccess)
	}
	if r.remote.misaligned || r.to.qp.config.Access&r.remote.need == 0 {
		s.add(verbs.StatusRemoteInvalidRequest)
	}
	return s
}

// foresee notes the failures that have become possible. They stay so for the session.
func (m *machine) foresee() {
	for _, c := range m.cards {
		if f := c.faults; c.down || f.Loss+f.Corrupt+f.Reorder+f.Duplicate > 0 {
			m.disturb()
		}
	}
	for _, q := range m.qps {
		if q.srq != nil && q.cqs[recv].losesCompletions() {
			q.srq.leaky = true
		}
		if !q.ended {
			q.foresee(m.reordered)
		}
	}
}

func (s *session) foresee(reordered bool) {
	q := s.qp
	connected := s.reliable() && s.peer != nil
	if connected && (q.host.card.losesPackets() || s.peer.qp.host.card.losesPackets()) {
		s.mayTimeOut()
	}
	awaitsResponse := false
	for _, r := range q.outstanding(send) {
		if connected && r.localFaults() != 0 {
			s.mayFailSending()
		}
		if connected && r.remoteFaults() != 0 {
			s.mayFailSending()
			s.peer.mayFlush()
			// A NAK that overtakes the response to an earlier request only causes a retry, as on
			// rxe. The peer is in ERR by then, and does not answer that.
			if reordered && awaitsResponse {
				s.mayTimeOut()
			}
		}
		awaitsResponse = awaitsResponse || r.op == verbs.OpRead || isAtomic(r.op)
	}
	for _, r := range q.receives() {
		if r.localFaults() == 0 {
			continue
		}
		s.mayStop()
		if connected && r.short {
			s.peer.excuses[send].add(verbs.StatusRemoteInvalidRequest)
		}
		if connected && !r.local.reachable() {
			s.peer.excuses[send].add(verbs.StatusRemoteOp)
		}
	}
}

func (c *card) losesPackets() bool { return c.down || c.faults.Loss+c.faults.Corrupt > 0 }

// mayFlush excuses the flush of both queues.
func (s *session) mayFlush() {
	s.excuses[send].add(verbs.StatusFlushed)
	s.excuses[recv].add(verbs.StatusFlushed)
}

// mayStop is for a QP that can go to ERR whatever it has sent.
func (s *session) mayStop() {
	s.mayFlush()
	s.mayFailSending()
}

// mayFailSending is for a QP of which a send can fail. On RC that flushes its receives,
// and leaves the peer without answers.
func (s *session) mayFailSending() {
	if s.reliable() && s.peer != nil {
		s.excuses[recv].add(verbs.StatusFlushed)
		s.peer.excuses[send].add(verbs.StatusRetryExceeded)
		s.peer.excuses[recv].add(verbs.StatusFlushed)
	}
}

func (s *session) mayTimeOut() {
	s.excuses[send].add(verbs.StatusRetryExceeded)
	s.mayFailSending()
}

// excuseTimeouts follows time in which a NIC could not answer.
func (m *machine) excuseTimeouts() {
	for _, q := range m.qps {
		if q.reliable() && len(q.outstanding(send)) > 0 {
			q.mayTimeOut()
		}
	}
}

// excuseLatecomers follows the close of an MR. A packet that names it may be under way
// though its request has been flushed, or is a read that was asked for twice.
func (m *machine) excuseLatecomers(closed *mr) {
	for _, r := range m.requests {
		if r != nil && r.remote != nil && r.remote.mr == closed && r.session.reliable() && (!r.succeeded || r.op == verbs.OpRead) {
			r.to.mayStop()
		}
	}
}

// stop is for a QP that is now in ERR.
func (s *session) stop() {
	s.mayStop()
	s.down = [2]bool{true, true}
}

// end is for a QP that the library has flushed. Its buffers are the program's again.
func (m *machine) end(q *qp) {
	if q.ended {
		return
	}
	q.stop()
	q.ended = true
	for s, c := range q.cqs {
		c.backlogged = true
		for _, r := range q.outstanding(side(s)) {
			r.local.reclaim()
		}
	}
	if q.config.Type == verbs.UC {
		m.disturb() // What it has under way can cut into a message of its successor.
	}
}

// disturb excuses the loss of unreliable messages, until the next settling.
func (m *machine) disturb() { m.disturbed, m.awaited = true, nil }
