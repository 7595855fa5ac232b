package adverb

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

func try[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return v
	}
}

// A loop is a QP that is connected to itself, on a NIC that works only when told.
type loop struct {
	nic *softnic.NIC
	cq  *CQ
	qp  *QP
	mr  *MR
}

func newLoop(tb testing.TB, config CQConfig) *loop {
	tb.Helper()
	l := &loop{nic: try(softnic.New(softnic.Config{Manual: true}))(tb)}
	dev := try(Open(l.nic.Name()))(tb)
	tb.Cleanup(func() {
		if err := errors.Join(dev.Close(), l.nic.Close()); err != nil {
			tb.Error(err)
		}
	})
	pd := try(dev.NewPD())(tb)
	l.cq, l.mr = try(dev.NewCQ(config))(tb), try(pd.AllocMR(64, verbs.LocalWrite))(tb)
	l.qp = try(pd.NewQP(QPConfig{SendCQ: l.cq, RecvCQ: l.cq, SendDepth: 256, RecvDepth: 256}))(tb)
	if err := l.qp.Connect(l.qp.Endpoint(), nil); err != nil {
		tb.Fatal(err)
	}
	return l
}

func (l *loop) run() {
	for more := true; more; {
		more = l.nic.Step()
	}
}

// exchange puts two completions in the CQ for each message.
func (l *loop) exchange(tb testing.TB, messages int) {
	tb.Helper()
	for range messages {
		try(l.qp.PostRecv(verbs.RecvWR{}))(tb)
		try(l.qp.PostSend(verbs.SendWR{Op: verbs.OpSend}))(tb)
	}
	l.run()
}

// pollers take up to four completions in each of the two ways.
var pollers = map[string]func(testing.TB, *CQ) int{
	"Poll": func(tb testing.TB, cq *CQ) int { return try(cq.Poll(make([]verbs.WC, 4)))(tb) },
	"StartPoll": func(_ testing.TB, cq *CQ) int {
		if _, err := cq.StartPoll(); err != nil {
			return 0
		}
		defer cq.EndPoll()
		n := 1
		for ; n < 4; n++ {
			if _, err := cq.NextPoll(); err != nil {
				break
			}
		}
		return n
	},
}

func TestStalls(t *testing.T) {
	// Each poll finds nothing, some, or all that it has room for.
	const none, some, all = 0, 1, 2
	script := []int{none, some, some, some, all, all, none, none, none}
	wants := map[Stall][]int32{
		NoStall:       {0, 0, 0, 0, 0, 0, 0, 0, 0},
		FixedStall:    {0, 1500, 1500, 1500, 1500, 0, 0, 1500, 1500},
		AdaptiveStall: {0, 60, 160, 260, 360, 0, 0, 330, 320},
	}
	for mode, want := range wants {
		for name, poll := range pollers {
			for _, config := range []CQConfig{{}, {SingleThreaded: true}, {Timestamps: RawTicks}, {Timestamps: WallClock, SingleThreaded: true}, {Timestamps: WallClock}} {
				config.Stall = mode
				t.Run(fmt.Sprintf("%v/%s/%v/single=%v", mode, name, config.Timestamps, config.SingleThreaded), func(t *testing.T) {
					l := newLoop(t, config)
					got, step := make([]int32, len(script)), 0
					if l.cq.stall != nil {
						l.cq.stall.spin = func(turns int32) {
							if !l.cq.mu.TryLock() {
								t.Fatal("the stall holds the CQ's lock")
							}
							l.cq.mu.Unlock()
							got[step] += turns
						}
					}
					for step = range script {
						l.exchange(t, script[step])
						if n := poll(t, l.cq); n != 2*script[step] {
							t.Fatalf("poll %d gave %d completions, want %d", step, n, 2*script[step])
						}
					}
					if !slices.Equal(got, want) {
						t.Errorf("the polls stalled for %v, want %v", got, want)
					}
				})
			}
		}
	}
}

func TestAdaptiveStallIsBounded(t *testing.T) {
	s := newStaller(AdaptiveStall)
	for _, c := range []struct {
		found bool
		want  int32
	}{{true, maxTurns}, {false, minTurns}} {
		for range maxTurns {
			s.after(c.found, true)
		}
		if got := s.turns.Load(); got != c.want {
			t.Errorf("the stall settled at %d, want %d", got, c.want)
		}
	}
}
