package adverb

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/adverb-rdma/adverb/internal/client/provider"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

func TestHandlesKnowTheirParents(t *testing.T) {
	l := newLoop(t, CQConfig{})
	pd := must.Try(l.dev.NewPD())(t)
	for kind, got := range map[string]*PD{
		"MR":  must.Try(pd.AllocMR(1, 0))(t).PD(),
		"SRQ": must.Try(pd.NewSRQ(SRQConfig{}))(t).PD(),
		"AH":  must.Try(pd.NewAH(l.qp.Endpoint().Path()))(t).PD(),
		"QP":  must.Try(pd.NewQP(QPConfig{SendCQ: l.cq, RecvCQ: l.cq}))(t).PD(),
	} {
		if got != pd {
			t.Errorf("the %s has another PD", kind)
		}
	}
	if l.cq.Device() != l.dev || pd.Device() != l.dev {
		t.Error("the CQ or the PD has another device")
	}
}

func TestQPsThatComeAndGoHaveNothingAllocatedAhead(t *testing.T) {
	l := newLoop(t, CQConfig{})
	allocatedByOne := func() uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		must.Succeed(t, l.newQP(t, QPConfig{SendDepth: 8192}).Close())
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	first := allocatedByOne()
	for i := range 20 {
		if got := allocatedByOne(); got > first*3/2 {
			t.Fatalf("QP %d allocated %d bytes, and the first %d", i+2, got, first)
		}
	}
	made := 0
	l.dev.spareQPs.Take(dma.SizeOf[QP](), func(int) *QP { made++; return nil })
	if made != 1 {
		t.Errorf("the next QP would allocate %d", made)
	}
}

func TestEachQueueHasItsOwnLimitOfPieces(t *testing.T) {
	onEachCard(t, CQConfig{}, func(t *testing.T, l *loop) {
		pieces := func(off, n int) (list []verbs.SGE) {
			for i := range n {
				list = append(list, l.mr.SGE(off+i, 1))
			}
			return list
		}
		for _, asked := range []QPConfig{{MaxSGE: 1, MaxRecvSGE: 16}, {MaxSGE: 16, MaxRecvSGE: 1}, {MaxSGE: 16}} {
			qp := l.newQP(t, asked)
			got := qp.Config()
			if got.MaxSGE < asked.MaxSGE || got.MaxRecvSGE != asked.MaxRecvSGE {
				t.Fatalf("asked for %d and %d, got %d and %d", asked.MaxSGE, asked.MaxRecvSGE, got.MaxSGE, got.MaxRecvSGE)
			}
			recvSGEs := got.MaxRecvSGE
			if recvSGEs == 0 {
				recvSGEs = got.MaxSGE
			}
			_, errSend := qp.PostSend(verbs.SendWR{Op: verbs.OpSend, More: pieces(0, got.MaxSGE+1)})
			_, errRecv := qp.PostRecv(verbs.RecvWR{More: pieces(0, recvSGEs+1)})
			if !errors.Is(errSend, verbs.ErrTooManySGEs) || !errors.Is(errRecv, verbs.ErrTooManySGEs) {
				t.Errorf("one piece too many gave %v and %v", errSend, errRecv)
			}

			// Several messages show that the library and the NIC agree on the size of a slot.
			send := verbs.SendWR{Op: verbs.OpSend, Flags: verbs.Unsignaled, Buf: l.mr.SGE(0, 16)}
			if got.MaxSGE >= 16 {
				send = verbs.SendWR{Op: verbs.OpSend, Flags: verbs.Unsignaled, More: pieces(0, 16)}
			}
			receive := verbs.RecvWR{Buf: l.mr.SGE(32, 16)}
			if recvSGEs >= 16 {
				receive = verbs.RecvWR{More: pieces(32, 16)}
			}
			for _, text := range []string{"0123456789abcdef", "ghijklmnopqrstuv", "GHIJKLMNOPQRSTUV"} {
				copy(l.mr.Bytes(), text)
				must.Try(qp.PostRecv(receive))(t)
				must.Try(qp.PostSend(send))(t)
				l.run()
				must.Try(l.cq.WaitOne(t.Context()))(t)
				if arrived := string(l.mr.Bytes()[32:48]); arrived != text {
					t.Errorf("with %d and %d pieces, %q arrived as %q", got.MaxSGE, recvSGEs, text, arrived)
				}
			}
		}
		for _, n := range []int{-1, l.dev.Info().Limits.MaxSGE + 1} {
			_, err := l.pd.NewQP(QPConfig{SendCQ: l.cq, RecvCQ: l.cq, MaxRecvSGE: n})
			if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "MaxRecvSGE") {
				t.Errorf("a MaxRecvSGE of %d gave %v", n, err)
			}
		}
	})
}

func TestUnknownOperationsAndTypesAreRefused(t *testing.T) {
	onEachCard(t, CQConfig{}, func(t *testing.T, l *loop) {
		for op := verbs.OpRecv; op != verbs.OpSend; op++ { // The count wraps through 0.
			if op >= verbs.OpBind && op <= verbs.OpSendInvalidate {
				continue
			}
			if n, err := l.qp.PostSend(verbs.SendWR{Op: op, Buf: l.mr.SGE(0, 8)}); n != 0 || !errors.Is(err, syscall.EINVAL) {
				t.Errorf("%v gave %d, %v", op, n, err)
			}
		}
		for kind := verbs.Raw + 1; kind != verbs.RC; kind++ {
			if _, err := l.pd.NewQP(QPConfig{Type: kind, SendCQ: l.cq, RecvCQ: l.cq}); !errors.Is(err, syscall.EINVAL) {
				t.Errorf("%v gave %v", kind, err)
			}
		}
	})
}

func TestRCIsAFeature(t *testing.T) {
	onEachCard(t, CQConfig{}, func(t *testing.T, l *loop) {
		if got := l.dev.Info().Features; !got.Has(verbs.FeatureRC | verbs.FeatureRead | verbs.FeatureWrite) {
			t.Errorf("the features are %v", got)
		}
		l.dev.info.Features &^= verbs.FeatureRC
		if _, err := l.pd.NewQP(QPConfig{SendCQ: l.cq, RecvCQ: l.cq}); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("without the feature, an RC QP gave %v", err)
		}
	})
}

// A foreignProvider makes queues that work, but have types that the data path does not list.
type foreignProvider struct{ provider.Device }

func (p foreignProvider) NewCQ(spec provider.CQSpec) (provider.CQ, error) {
	cq, err := p.Device.NewCQ(spec)
	return struct{ provider.CQ }{cq}, err
}

func (p foreignProvider) NewQP(spec provider.QPSpec) (provider.QP, error) {
	qp, err := p.Device.NewQP(spec)
	return struct{ provider.QP }{qp}, err
}

func (p foreignProvider) NewSRQ(pd provider.PD, cookie uint64, depth, maxSGE int) (provider.SRQ, error) {
	srq, err := p.Device.NewSRQ(pd, cookie, depth, maxSGE)
	return struct{ provider.SRQ }{srq}, err
}

func TestUnknownRingIsRefusedAtCreation(t *testing.T) {
	l := newLoop(t, CQConfig{})
	l.dev.prov = foreignProvider{l.dev.prov}
	pinned := dma.PinnedBytes()
	errs := []error{
		must.Err(l.dev.NewCQ(CQConfig{})),
		must.Err(l.pd.NewQP(QPConfig{SendCQ: l.cq, RecvCQ: l.cq})),
		must.Err(l.pd.NewSRQ(SRQConfig{})),
	}
	if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, errors.ErrUnsupported) }) {
		t.Errorf("a CQ, a QP and an SRQ gave %q", errs)
	}
	if got := dma.PinnedBytes(); got != pinned {
		t.Errorf("%d bytes are pinned, want %d", got, pinned)
	}
}
