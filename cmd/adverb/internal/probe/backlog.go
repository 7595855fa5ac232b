package probe

import (
	"sync"

	"github.com/adverb-rdma/adverb/verbs"
)

// peer is a neighbour whose address the kernel may have to resolve.
type peer struct {
	gid verbs.GID
	lid uint16
}

// backlog holds the probes that wait for an address handle, in a line for each
// peer. It has at most limit lines of limit probes, and 2*limit probes behind the
// heads of all lines. So peers that are stuck never keep another from starting one.
type backlog struct {
	limit int

	mu     sync.Mutex
	lines  map[peer][]arrival // an empty line is one whose last probe is being served
	queued int
}

// add queues a. It reports whether there was room, and whether a starts a line,
// which the caller must then serve until next reports false.
func (b *backlog) add(p peer, a arrival) (ok, first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	line, served := b.lines[p]
	switch {
	case !served && len(b.lines) < b.limit:
		b.lines[p] = nil
		return true, true
	case served && len(line) < b.limit && b.queued < 2*b.limit:
		b.lines[p] = append(line, a)
		b.queued++
		return true, false
	}
	return false, false
}

// next takes the oldest probe of p's line, or else ends the line.
func (b *backlog) next(p peer) (arrival, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	line := b.lines[p]
	if len(line) == 0 {
		delete(b.lines, p)
		return arrival{}, false
	}
	b.lines[p] = line[1:]
	b.queued--
	return line[0], true
}

// drop ends p's line, and returns how many probes were in it.
func (b *backlog) drop(p peer) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := len(b.lines[p])
	delete(b.lines, p)
	b.queued -= n
	return n
}
