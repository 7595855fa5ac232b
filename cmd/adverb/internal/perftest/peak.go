package perftest

import (
	"math"
	"time"
)

const (
	maxPeakIterations = 20000   // Beyond this, perftest gives no peak either.
	maxPeakMessages   = 1 << 20 // This bounds the memory with many QPs.
)

func (t *Test) findsPeak() bool {
	return !t.NoPeak && t.Iterations <= maxPeakIterations && int64(t.Iterations)*int64(t.QPs) <= maxPeakMessages
}

// tally is how many messages had been posted, or had completed, at a time.
type tally struct {
	n  int64
	at time.Duration
}

// peakFinder finds perftest's peak: the best rate over any stretch of messages,
// from the post of its first to the completion of its last.
type peakFinder struct {
	posts       []tally // One is taken just before each burst.
	completions []tally
}

func newPeakFinder(messages int64) *peakFinder {
	return &peakFinder{make([]tally, 0, messages), make([]tally, 0, messages)}
}

// rate returns the peak in messages a second. Trying every stretch would take
// seconds, so each pass finds the one that most beats the best pace so far
// (Dinkelbach's method), and a few passes do.
func (p *peakFinder) rate() float64 {
	paceOf := func(from, to tally) float64 { return float64(max(to.at-from.at, 1)) / float64(to.n-from.n) }
	pace := paceOf(p.posts[0], p.completions[len(p.completions)-1])
	for {
		lag := func(t tally) float64 { return float64(t.at) - pace*float64(t.n) }
		from := p.posts[0]
		next := 1
		best, bestGain := pace, math.Inf(-1)
		for _, to := range p.completions {
			for ; next < len(p.posts) && p.posts[next].n < to.n; next++ {
				if lag(p.posts[next]) > lag(from) {
					from = p.posts[next]
				}
			}
			if gain := lag(from) - lag(to); gain > bestGain {
				best = paceOf(from, to)
				bestGain = gain
			}
		}
		if best >= pace {
			return float64(time.Second) / pace
		}
		pace = best
	}
}
