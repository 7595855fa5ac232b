package bench

import (
	"testing"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
)

const mib = 1 << 20

// host is a software NIC with a wall-clock CQ and a buffer of 1 MiB.
type host struct {
	tb  testing.TB
	nic *softnic.NIC // It is nil under adverb run.
	pd  *adverb.PD
	mr  *adverb.MR
	cq  *adverb.CQ
	wcs [16]verbs.WC
}

func newHost(tb testing.TB, cfg softnic.Config) *host {
	nic, err := softnic.New(cfg)
	must.Succeed(tb, err)
	tb.Cleanup(func() { nic.Close() })
	h := openHost(tb, nic.Name())
	h.nic = nic
	return h
}

func openHost(tb testing.TB, device string) *host {
	dev, err := adverb.Open(device)
	must.Succeed(tb, err)
	tb.Cleanup(func() { dev.Close() })
	h := &host{tb: tb}
	h.pd, err = dev.NewPD()
	must.Succeed(tb, err)
	h.mr, err = h.pd.AllocMR(mib, verbs.LocalWrite|verbs.RemoteWrite)
	must.Succeed(tb, err)
	for i := range h.mr.Bytes() {
		h.mr.Bytes()[i] = byte(i) // Untouched pages would all be the one zero page.
	}
	h.cq, err = dev.NewCQ(adverb.CQConfig{Depth: 8192, Timestamps: adverb.WallClock})
	must.Succeed(tb, err)
	return h
}

func (h *host) newQP() *adverb.QP {
	qp, err := h.pd.NewQP(adverb.QPConfig{SendCQ: h.cq, RecvCQ: h.cq, SendDepth: 16, RecvDepth: 16, Access: verbs.RemoteWrite})
	must.Succeed(h.tb, err)
	return qp
}

// check is inlined, unlike must.Succeed, whose calls would be a twentieth of a short send's time.
func (h *host) check(err error) {
	if err != nil {
		h.tb.Fatal(err)
	}
}

// poll spins until there are completions, which must be successes.
func (h *host) poll(most int) []verbs.WC {
	for {
		n, err := h.cq.Poll(h.wcs[:most])
		h.check(err)
		for i := range n {
			if h.wcs[i].Status != verbs.StatusSuccess {
				h.check(h.wcs[i].Err())
			}
		}
		if n > 0 {
			return h.wcs[:n]
		}
	}
}

func (h *host) send(qp *adverb.QP, wrs ...verbs.SendWR) {
	_, err := qp.PostSend(wrs...)
	h.check(err)
}

func (h *host) receive(qp *adverb.QP, size int) {
	_, err := qp.PostRecv(verbs.RecvWR{Buf: h.mr.SGE(mib-size, size)})
	h.check(err)
}
