package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

// The values are from the InfiniBand specification's table.
func TestRNRDelays(t *testing.T) {
	for code, us := range map[uint8]time.Duration{0: 655360, 1: 10, 2: 20, 3: 30, 4: 40, 5: 60, 12: 640, 25: 61440, 31: 491520} {
		if got := rnrDelay(code); got != us*time.Microsecond {
			t.Errorf("code %d is %v, want %v", code, got, us*time.Microsecond)
		}
	}
}

// ackTap notes the PSN and the syndrome of each plain acknowledgement.
type ackTap struct {
	psns      []uint32
	syndromes []uint8
}

func (*ackTap) Full() bool { return false }

func (a *ackTap) Burst(p *roce.Packet) {
	if p.Kind == roce.Ack {
		a.psns = append(a.psns, p.PSN)
		a.syndromes = append(a.syndromes, p.Syndrome)
	}
}

// A tappedResponder is an RC QP with no receives, and a word that its peer may use.
type tappedResponder struct {
	*QP
	acks ackTap
	word *Key
}

func newTappedResponder(t *testing.T) *tappedResponder {
	r := &tappedResponder{word: &Key{PD: 1, Access: verbs.RemoteRead | verbs.RemoteAtomic, Len: 8, Memory: mem.Local(make([]byte, 8))}}
	device := must.Try(New(Config{Fabric: fabric.New(), MTU: 256, Tap: &r.acks}))(t)
	device.Lock()
	defer device.Unlock()
	device.AddKey(r.word)
	r.QP = device.NewQP(QPConfig{PD: 1, Queues: new(listQueues)})
	r.Attr = Attr{Access: verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic, MTU: 256, MaxPeerReads: 1}
	r.SetState(verbs.StateRTR)
	return r
}

// arrive hands the QP requests of one packet each, which it sees before it answers any.
func (r *tappedResponder) arrive(packets ...roce.Packet) {
	r.device.Lock()
	defer r.device.Unlock()
	for _, p := range packets {
		p.DestQP, p.PKey, p.First, p.Last = r.Num(), roce.DefaultPKey, true, true
		inject(r.device, &p)
	}
}

// rxe would take it for the atomic's answer, and complete that without its value.
func TestRepeatedWriteIsNotAcknowledgedAsTheAtomicAfterIt(t *testing.T) {
	r := newTappedResponder(t)
	r.arrive(roce.Packet{Kind: roce.Write})
	r.arrive(roce.Packet{Kind: roce.FetchAdd, PSN: 1, RKey: r.word.Num()})
	r.arrive(roce.Packet{Kind: roce.Write})
	if !slices.Equal(r.acks.psns, []uint32{0, 0}) || r.RecvPSN() != 2 {
		t.Errorf("acknowledged %v, and expects %d", r.acks.psns, r.RecvPSN())
	}
}

// The third copy asks in mid-message, as a probe does.
func TestRepeatedMessageIsAcknowledgedOnlyWhereItAsks(t *testing.T) {
	const packets, mtu = 3, 256
	r := newTappedResponder(t)
	target := &Key{PD: 1, Access: verbs.RemoteWrite, Len: packets * mtu, Memory: mem.Local(make([]byte, packets*mtu))}
	r.device.Lock()
	r.device.AddKey(target)
	r.device.Unlock()
	for i := range uint32(2*packets + 2) {
		psn := i % packets
		r.device.Lock()
		inject(r.device, &roce.Packet{
			Kind: roce.Write, DestQP: r.Num(), PKey: roce.DefaultPKey, PSN: psn, First: psn == 0, Last: psn == packets-1,
			AckReq: i == 2*packets+1, RKey: target.Num(), Length: packets * mtu, MTU: mtu, Payload: make([]byte, mtu),
		})
		r.device.Unlock()
	}
	if !slices.Equal(r.acks.psns, []uint32{2, 2, 2}) {
		t.Errorf("acknowledged %v, want the last PSN once for each copy", r.acks.psns)
	}
}

// A requester that gets a sequence NAK in its place uses up its retries, where it should wait.
func TestDuplicateAndGapDoNotDisplaceRNRNAK(t *testing.T) {
	for name, kind := range map[string]roce.Kind{"write": roce.Write, "read": roce.ReadRequest, "atomic": roce.FetchAdd} {
		t.Run(name, func(t *testing.T) {
			r := newTappedResponder(t)
			served := roce.Packet{Kind: kind, RKey: r.word.Num()}
			r.arrive(served)
			r.acks = ackTap{}
			r.arrive(roce.Packet{Kind: roce.Send, PSN: 1}, served, roce.Packet{Kind: roce.Send, PSN: 2})
			if !slices.Equal(r.acks.psns, []uint32{1}) || r.acks.syndromes[0] != roce.SyndromeRNR {
				t.Errorf("answered PSNs %v with syndromes %#x, want an RNR NAK for PSN 1", r.acks.psns, r.acks.syndromes)
			}
		})
	}
}
