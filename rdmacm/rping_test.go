package rdmacm_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
	"github.com/adverb-rdma/adverb/rdmacm"
	"github.com/adverb-rdma/adverb/verbs"
)

// This is rping's protocol. In each round the client names a buffer, which the server
// reads, and then another, to which the server writes the same text. The server answers
// each with a message of the same 16 bytes.
const (
	rpingRounds  = 10
	rpingSize    = 64
	rpingMessage = 16
)

// siwStall is how long the first message on siw may take before it counts as stuck.
const siwStall = 3 * time.Second

// An rping is one end. Its region holds the source, the sink and the receive.
type rping struct {
	t   *testing.T
	ctx context.Context
	qp  *adverb.QP
	mr  *adverb.MR

	mayStall bool // The device is siw, and no message has come yet.
}

func newRping(t *testing.T, device string) *rping {
	const access = verbs.RemoteRead | verbs.RemoteWrite
	r := &rping{t: t, ctx: patience(t), qp: newQP(t, device, adverb.QPConfig{Access: access})}
	r.mr = alloc(t, r.qp, access)
	r.mayStall = device == testenv.SIW
	r.post()
	return r
}

func (r *rping) post() {
	must.Try(r.qp.PostRecv(verbs.RecvWR{Buf: r.mr.SGE(2*rpingSize, rpingMessage)}))(r.t)
}

// await waits for a message. siw_accept replies before it takes over the socket, and a message
// that arrives in between lies unread until more follows. An empty READ sends more both ways.
func (r *rping) await() {
	cq := r.qp.Config().RecvCQ
	for r.mayStall {
		soon, cancel := context.WithTimeout(r.ctx, siwStall)
		_, err := cq.WaitOne(soon)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || r.ctx.Err() != nil {
			must.Succeed(r.t, err)
			r.mayStall = false
			return
		}
		r.t.Log("the first message is late, so an empty READ follows")
		must.Succeed(r.t, run(r.ctx, r.qp, verbs.SendWR{Op: verbs.OpRead, Buf: r.mr.SGE(0, 0)}))
	}
	must.Try(cq.WaitOne(r.ctx))(r.t)
}

func (r *rping) receive() verbs.RemoteBuf {
	r.await()
	b := r.mr.Bytes()[2*rpingSize:]
	buf := verbs.RemoteBuf{Addr: binary.BigEndian.Uint64(b), RKey: binary.BigEndian.Uint32(b[8:])}
	r.post()
	return buf
}

// send may see its request flushed, when the peer has read it and left.
func (r *rping) send(buf verbs.RemoteBuf) {
	b := binary.BigEndian.AppendUint64(nil, buf.Addr)
	b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, buf.RKey), rpingSize)
	if err := run(r.ctx, r.qp, verbs.SendWR{Op: verbs.OpSend, Inline: b}); !errors.Is(err, verbs.StatusFlushed) {
		must.Succeed(r.t, err)
	}
}

// untilListening repeats a dial while the server is still starting.
func untilListening[T any](ctx context.Context, dial func() (T, error)) (T, error) {
	for {
		v, err := dial()
		if rejected, ok := errors.AsType[*rdmacm.RejectError](err); !ok || rejected.Reason != rdmacm.ReasonNoListener || ctx.Err() != nil {
			return v, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func rpingClient(t *testing.T, cfg *rdmacm.Config, address string) {
	var r *rping
	conn := must.Try(untilListening(patience(t), func() (*rdmacm.Conn, error) {
		route := must.Try(rdmacm.Resolve(patience(t), address, cfg))(t)
		r = newRping(t, route.Device())
		return route.Connect(r.ctx, r.qp, nil)
	}))(t)
	defer conn.Close()
	source, sink := r.mr.Bytes()[:rpingSize], r.mr.Bytes()[rpingSize:][:rpingSize]
	for round := range rpingRounds {
		copy(source, fmt.Sprintf("%063d", round))
		for _, at := range []int{0, rpingSize} {
			r.send(r.mr.Remote(at, rpingSize))
			r.receive()
		}
		if !bytes.Equal(source, sink) {
			t.Fatalf("round %d: sent %q, and got back %q", round, source, sink)
		}
	}
	must.Succeed(t, conn.Disconnect(r.ctx))
}

func rpingServer(t *testing.T, cfg *rdmacm.Config, address string) {
	l := must.Try(rdmacm.Listen(patience(t), address, cfg))(t)
	defer l.Close()
	req := must.Try(l.Next(patience(t)))(t)
	r := newRping(t, req.Device())
	conn := must.Try(req.Accept(r.ctx, r.qp, nil))(t)
	defer conn.Close()
	for round := range rpingRounds {
		for _, op := range []verbs.Op{verbs.OpRead, verbs.OpWrite} {
			must.Succeed(t, run(r.ctx, r.qp, verbs.SendWR{Op: op, Buf: r.mr.SGE(0, rpingSize), Remote: r.receive()}))
			r.send(verbs.RemoteBuf{})
		}
		if text := r.mr.Bytes()[:rpingSize]; !bytes.HasPrefix(text, fmt.Appendf(nil, "rdma-ping-%d: ", round)) {
			t.Fatalf("round %d: read %q", round, text)
		}
	}
	awaitEnd(t, conn, rdmacm.ErrDisconnected)
}

// echoingRejecter and its client check private data and rejections, for RC and UD.
func echoingRejecter(t *testing.T, cfg *rdmacm.Config, address string) {
	for _, listen := range []func(context.Context, string, *rdmacm.Config) (*rdmacm.Listener, error){rdmacm.Listen, rdmacm.ListenUD} {
		l := must.Try(listen(patience(t), address, cfg))(t)
		req := must.Try(l.Next(patience(t)))(t)
		must.Succeed(t, errors.Join(req.Reject(req.PrivateData()[:56]), l.Close()))
	}
}

func rejectedClient(t *testing.T, cfg *rdmacm.Config, address string) {
	ctx, data := patience(t), bytes.Repeat([]byte("echo"), 14)
	for _, dial := range []func() (any, error){
		func() (any, error) { return must.Try(rdmacm.Resolve(ctx, address, cfg))(t).Connect(ctx, nil, data) },
		func() (any, error) { return rdmacm.LookupUD(ctx, address, data, cfg) },
	} {
		_, err := untilListening(ctx, dial)
		wantError(t, err, syscall.ECONNREFUSED)
		wantData(t, wantRejection(t, err, rdmacm.ReasonRejected).PrivateData, data)
	}
}
