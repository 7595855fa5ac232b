package endtoend

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/nic"
	"github.com/adverb-rdma/adverb/internal/nic/connectx"
	"github.com/adverb-rdma/adverb/internal/verbstest/must"
	"github.com/adverb-rdma/adverb/internal/verbstest/rig"
	"github.com/adverb-rdma/adverb/verbs"
)

// A ledger knows which requests of one work queue have yet to complete.
type ledger struct {
	next   uint64
	owed   []uint64
	silent map[uint64]bool // unsignalled, and so owed only on failure
}

func (l *ledger) posted(n int, err error) {
	if err != nil {
		must.Be(err, verbs.ErrQueueFull)
	}
	for range n {
		l.owed = append(l.owed, l.next)
		l.next++
	}
}

func (l *ledger) completed(wc verbs.WC) {
	for len(l.owed) > 0 && l.owed[0] != wc.ID && l.silent[l.owed[0]] {
		l.owed = l.owed[1:]
	}
	must.Hold(len(l.owed) > 0 && l.owed[0] == wc.ID, "got %+v while %v are owed", wc, l.owed)
	must.Hold(wc.Status != verbs.StatusSuccess || !l.silent[wc.ID] && !wc.Time().IsZero(), "%+v is unsignalled or has no stamp", wc)
	l.owed = l.owed[1:]
}

// TestRandomOperationsLoseNoCompletion interleaves posts, polls, resizes, resets,
// failures and a busy page with single steps of the NIC, all on one CQ.
func TestRandomOperationsLoseNoCompletion(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				card := connectx.Options{CQEVersion0: seed&1 != 0, CacheLine128: seed&2 != 0}
				onCard(t, nic.Config{Manual: seed&4 == 0, Card: card}, func(r *rig.Rig, n *nic.NIC) {
					randomOperations(r, n, rand.New(rand.NewPCG(seed, 0)))
				})
			})
		})
	}
}

func randomOperations(r *rig.Rig, n *nic.NIC, rng *rand.Rand) {
	cq := must.Get(r.A.Dev.NewCQ(wallClock.CQ))
	s := rig.Setup{QP: adverb.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: 8, RecvDepth: 8}}
	a, b := r.Join(r.Prepare(r.A, s), r.Prepare(r.A, s))
	enough := a.QP.Config().SendDepth + b.QP.Config().RecvDepth
	sends, recvs := &ledger{silent: map[uint64]bool{}}, &ledger{}
	ledgers := map[uint32]*ledger{a.QP.Num(): sends, b.QP.Num(): recvs}

	succeeded := 0
	poll := func(p rig.Poller, room int) int {
		wcs := make([]verbs.WC, room)
		wcs = wcs[:p.Take(r, cq, wcs)]
		for _, wc := range wcs {
			ledgers[wc.QPN].completed(wc)
			if wc.Status == verbs.StatusSuccess {
				succeeded++
			}
		}
		return len(wcs)
	}
	nonblocking := []rig.Poller{rig.Pollers[0], rig.Pollers[len(rig.Pollers)-1]}
	var release func()
	for range 1500 {
		switch op := rng.IntN(100); {
		case op < 15:
			wrs := make([]verbs.SendWR, 1+rng.IntN(4))
			for i := range wrs {
				id := sends.next + uint64(i)
				wrs[i] = verbs.SendWR{ID: id, Op: verbs.OpSend, Inline: make([]byte, rng.IntN(65))}
				if sends.silent[id] = id%4 != 0 && rng.IntN(2) == 0; sends.silent[id] {
					wrs[i].Flags = verbs.Unsignaled
				}
			}
			sends.posted(a.QP.PostSend(wrs...))
		case op < 30:
			recvs.posted(b.QP.PostRecv(b.Slot(recvs.next), b.Slot(recvs.next+1)))
		case op < 60:
			n.Step()
		case op < 70:
			time.Sleep(time.Millisecond)
		case op < 88:
			poll(nonblocking[op%2], 1+rng.IntN(5))
		case op < 93:
			must.OK(cq.Resize(enough + 1 + rng.IntN(200)))
		case op < 97 && release == nil:
			release = n.HoldClock()
		case op < 97:
			release()
			release = nil
		case op == 97:
			must.OK(n.FailQP([]*rig.End{a, b}[rng.IntN(2)].QP.Num(), verbs.StatusGeneral))
		default:
			must.OK(errors.Join(a.QP.Reset(), b.QP.Reset()))
			rig.Connect(a, b)
		}
	}
	if release != nil {
		release()
	}
	must.OK(errors.Join(a.QP.Close(), b.QP.Close()))
	for poll(rig.Pollers[0], 16) > 0 {
		must.OK(r.Ctx.Err())
	}
	must.Hold(len(sends.owed)+len(recvs.owed) == 0, "sends %v and receives %v never completed", sends.owed, recvs.owed)
	must.Hold(succeeded > 0, "no request succeeded")
}
