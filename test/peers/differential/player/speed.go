//go:build linux && libibverbs

package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/verbs"
)

func init() { speed = compareSpeed }

const (
	depth      = 256 // Each work queue holds this many requests.
	messageLen = 64
	maxBatch   = 16
)

// A workload is the calls of one sample.
type workload struct {
	name       string
	qps, batch int
	inline     bool
	shuffled   bool
}

var workloads = []workload{
	{name: "warm", qps: 1, batch: 1},
	{name: "warm", qps: 1, batch: maxBatch},
	{name: "inline", qps: 1, batch: 1, inline: true},
	{name: "inline", qps: 1, batch: maxBatch, inline: true},
	{name: "cold", qps: 1000, batch: 1},
	{name: "shuffled", qps: 1000, batch: 1, shuffled: true},
}

// calls returns how many calls a sample makes: enough to fill one QP, or one for each of many.
func (w workload) calls() int { return max(depth/w.batch, w.qps) }
func (w workload) items() int { return w.calls() * w.batch }

// order returns the turns of the QPs. In the order of their making the CPU can fetch the next QP's
// memory ahead, wherever an allocator has left equal gaps.
func (w workload) order() []int {
	order := rand.New(rand.NewPCG(0, 0)).Perm(w.qps)
	if !w.shuffled {
		slices.Sort(order)
	}
	return order
}

// inTurn returns the QP of each call.
func inTurn[QP any](qps []QP, w workload) (list []QP) {
	order := w.order()
	for i := range w.calls() {
		list = append(list, qps[order[i%len(qps)]])
	}
	return list
}

// A timing makes so many calls, and says how long that took. Of polls it also returns the
// sum of what it read.
type timing func(calls int) (took time.Duration, sum uint64)

// A contender is one way to do a workload.
type contender struct {
	name                       string
	send, receive, poll, steps timing
	read                       timing // A contender that reads frames does nothing else.
	// These play the card. finishSends retires a sample's sends, and deliver completes its receives.
	finishSends, deliver func()
}

// A side is a library with connected RC QPs and a CQ, which is wall-clock if it can be.
type side struct {
	*script
	workload
}

func newSide(lib library, c card, t *trace, w workload, maxInline int) side {
	s := newScript(lib, c, t, io.Discard, 0)
	s.infiniBand = lib.open()
	config := adverb.CQConfig{Depth: w.items(), Timestamps: adverb.WallClock}
	if s.plain { // libmthca and adverb size their slots alike.
		config.Timestamps, maxInline = adverb.NoTimestamps, 28
	}
	lib.newCQ(config)
	for qp := range w.qps {
		s.addQP(&scriptQP{QPConfig: adverb.QPConfig{SendDepth: depth, RecvDepth: depth, MaxSGE: 1, MaxInline: maxInline}})
		climb(lib, qp, verbs.RC, s.connection(), verbs.StateRTR, verbs.StateRTS)
		s.commands()
	}
	c.start(s.Rand)
	return side{s, w}
}

func (s side) finishSends() {
	blocks := 1
	if s.inline || s.name == "dc" {
		blocks = 2
	}
	for _, qp := range s.order() {
		s.card.finishSends(qp, s.items()/s.workload.qps, blocks)
	}
	if len(s.lib.poll(s.workload.qps, false)) != s.workload.qps {
		panic("the sends were not retired")
	}
}

func (s side) deliver() {
	for _, qp := range s.order() {
		s.card.deliver(qp, s.items()/s.workload.qps)
	}
}

func newContenders(newCard func() card, t *trace, w workload) []contender {
	// libmlx5 keeps 192 bytes for the header of each send, and rounds up to whole blocks. This much
	// inline data gives our ring the same size.
	ourInline, theirInline := 256-36, 0
	if w.inline {
		ourInline, theirInline = 320-36, messageLen
	}
	ours, theirs := new(adverbLibrary), new(cLibrary)
	ourSide, theirSide := newSide(ours, newCard(), t, w, ourInline), newSide(theirs, newCard(), t, w, theirInline)
	if a, b := ourSide.card.sendRingLen(), theirSide.card.sendRingLen(); a != b {
		panic(fmt.Sprintf("the send rings have %d and %d bytes", a, b))
	}
	list := []contender{inGo(ours, ourSide), inC(theirs, theirSide), inCgo(theirs, theirSide)}
	if c, ok := ourSide.card.(*connectX); ok && w.name == "warm" {
		list = append(list, inBareLoops(c, w))
	}
	return list
}

// A race is the contenders of one workload, and the least time that each has taken.
type race struct {
	workload
	contenders []contender
	best       map[lap]time.Duration
	sum        uint64 // Every poll must read this.
}

// A lap is one call of one contender. An idle one makes no call, and so times only the clock.
type lap struct {
	call, who string
	idle      bool
}

func (r *race) sample(call, who string, f timing) (sum uint64) {
	for _, calls := range []int{0, r.calls()} {
		var took time.Duration
		took, sum = f(calls)
		key := lap{call, who, calls == 0}
		if old, ok := r.best[key]; !ok || took < old {
			r.best[key] = took
		}
	}
	return sum
}

func (r *race) round(c contender) {
	// The first pass of each burst warms the caches and the branch predictor.
	for range 4 {
		if c.read != nil {
			c.deliver()
			r.check(c, r.sample("Read", c.name, c.read))
			continue
		}
		r.sample("PostSend", c.name, c.send)
		c.finishSends()
	}
	if r.inline || c.receive == nil {
		return
	}
	for pass := range 8 {
		r.sample("PostRecv", c.name, c.receive)
		c.deliver()
		call, poll := "Poll", c.poll
		if pass >= 4 {
			call, poll = "StartPoll", c.steps
		}
		r.check(c, r.sample(call, c.name, poll))
	}
}

func (r *race) check(c contender, sum uint64) {
	if r.sum != 0 && sum != r.sum {
		panic(c.name + " read other completions than the rest")
	}
	r.sum = sum
}

func (r *race) print(call string) {
	if _, ran := r.best[lap{call, "adverb", false}]; !ran {
		return
	}
	fmt.Printf("%s rings=%s batch=%d", call, r.name, r.batch)
	for _, c := range r.contenders {
		took := r.best[lap{call, c.name, false}] - r.best[lap{call, c.name, true}]
		fmt.Printf(" %s=%.2f", c.name, float64(took)/float64(r.items()))
	}
	fmt.Println()
}

// compareSpeed prints the least time for an item of each call, over many short samples
// in which the contenders take turns.
func compareSpeed(newCard func() card, t *trace, duration time.Duration) {
	runtime.LockOSThread()
	var races []*race
	for _, w := range workloads {
		if w.name == "warm" || !newCard().traits().plain {
			races = append(races, &race{workload: w, contenders: newContenders(newCard, t, w)})
		}
	}
	if !newCard().traits().plain {
		races = append(races, extraRaces(t)...)
	}
	for _, r := range races {
		r.best = map[lap]time.Duration{}
	}
	// A machine's speed drifts, so each race gets many short slices of the time.
	const turns = 20
	for range turns {
		for _, r := range races {
			end := time.Now().Add(duration / time.Duration(turns*len(races)))
			for more := true; more; more = time.Now().Before(end) {
				for _, c := range r.contenders {
					r.round(c)
				}
			}
		}
	}
	fmt.Printf("library file=%s\n", loaded())
	for _, r := range races {
		for _, call := range []string{"Poll", "StartPoll", "PostSend", "PostRecv", "Read"} {
			r.print(call)
		}
	}
}
