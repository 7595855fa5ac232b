package provider

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"syscall"

	"github.com/adverb-rdma/adverb/internal/abi/route"
	"github.com/adverb-rdma/adverb/internal/client/uverbs"
	"github.com/adverb-rdma/adverb/verbs"
)

// Why a request is refused, beyond the errors of package verbs. They are made
// once, so that posting never allocates.
var (
	errNoOp       = invalid("SendWR.Op is not set, or is no operation of a send queue")
	errFlags      = invalid("SendWR.Flags has a bit that is not Unsignaled, Solicited or Fence, or Checksum on a Raw QP")
	errInlineOp   = invalid("SendWR.Inline serves only sends and writes: reads and atomics need Buf")
	errInlineBoth = invalid("the request has both Inline and Buf or More: use one or the other")
	errAtomicBuf  = invalid("an atomic needs a Buf of exactly 8 bytes, and no More")
	errLongSGE    = invalid("an SGE must be shorter than 2 GiB: split the buffer")
	errNoDest     = invalid("a UD send needs SendWR.Dest: make one with AH.Dest")
	errNoTarget   = invalid("a request of a DC initiator needs SendWR.Dest: make one with AH.DCDest")
	errStream     = invalid("SendWR.Stream is not below the initiator's DC.Streams")
	errNoWindows  = invalid("the QP was not made for binds and local invalidates: set QPConfig.Windows")
	errLocalData  = invalid("a local invalidate has no data, and a bind has only its Buf")
	errBind       = invalid("a bind needs a Buf of at least one byte and only remote access, and must come from MW.Bind")
	errOtherDest  = invalid("SendWR.Dest comes from an AH of another open device: make the AH on this one")
	errClosedDest = fmt.Errorf("the AH of SendWR.Dest is closed: %w", os.ErrClosed)
	errMissingOp  = fmt.Errorf("the device lacks this operation; see its Features: %w", errors.ErrUnsupported)
)

func invalid(text string) error { return fmt.Errorf("%s: %w", text, syscall.EINVAL) }

const (
	// MaxSGELen is the longest piece: the top bit of a length marks inline data.
	MaxSGELen = 1<<31 - 1
	// AllSendFlags is the bits of verbs.SendFlags that every type of QP takes.
	AllSendFlags = verbs.Unsignaled | verbs.Solicited | verbs.Fence
)

// SendRules is what one send queue accepts.
type SendRules struct {
	ops OpSet
	// Simple holds the operations for which a request with only Buf needs no check but
	// IsSimple. Such a request has at most a remote address before its data.
	Simple       OpSet
	simpleInline OpSet // It has those of Simple or SimpleAddressed that may be inline.
	// SimpleAddressed is Simple for a queue whose requests also need IsRoutable.
	SimpleAddressed OpSet

	Addressed, Datagram bool // They are as in uverbs.QPTraits.

	kind              verbs.QPType
	flags             verbs.SendFlags
	windows           bool
	streams           int32
	maxSGE, maxInline int
	device            uint64
}

// NewSendRules returns the rules for a QP with the sizes in spec.
func NewSendRules(spec *QPSpec, features verbs.Features) SendRules {
	traits := uverbs.QPTypes[spec.Type]
	r := SendRules{
		Addressed: traits.Addressed, Datagram: traits.Datagram,
		kind: spec.Type, flags: AllSendFlags, windows: features.Has(verbs.FeatureWindows),
		maxSGE: spec.MaxSGE, maxInline: spec.MaxInline, streams: math.MaxInt32, device: spec.Device,
	}
	switch spec.Type {
	case verbs.DCI:
		r.streams = int32(max(spec.Streams, 1))
		r.device |= route.TargetBit
	case verbs.Raw:
		r.flags |= verbs.Checksum
	}
	var simple, inline OpSet
	for _, op := range traits.Ops {
		row := &Ops[op]
		if !row.Send || !features.Has(row.Needs) || row.Local && !spec.Windows {
			continue
		}
		r.ops |= 1 << op
		if !row.Local && !row.Atomic {
			simple |= 1 << op
		}
		if !row.Local && !row.Fetches {
			inline |= 1 << op
		}
	}
	switch {
	case traits.Connects():
		r.Simple = simple
		r.simpleInline = inline
	case traits.Addressed:
		r.SimpleAddressed = simple
		r.simpleInline = inline
	}
	return r
}

// IsSimple reports whether wr is valid, has one of the operations in simple, and has Buf
// as its only data. It is inlined, and spares most requests the call of Check.
func IsSimple(wr *verbs.SendWR, simple OpSet) bool {
	// A length above MaxSGELen has the sign bit.
	return len(wr.More)|len(wr.Inline) == 0 && int32(wr.Buf.Len) > 0 && wr.Flags <= AllSendFlags &&
		simple.Has(wr.Op)
}

// IsSimpleInline is IsSimple for a request whose only data is Inline. On an Addressed queue it
// needs IsRoutable too.
func (r *SendRules) IsSimpleInline(wr *verbs.SendWR) bool {
	return len(wr.More)|int(wr.Buf.Len) == 0 && len(wr.Inline) <= r.maxInline && wr.Flags <= AllSendFlags &&
		r.simpleInline.Has(wr.Op)
}

// IsRoutable reports whether a request of an Addressed queue can go along v, on that stream.
func (r *SendRules) IsRoutable(v *route.Vector, stream uint16) bool {
	return v != nil && v.Device == r.device && int32(stream) < r.streams && !v.IsClosed()
}

// IsSimpleRecv reports whether wr is valid, and has Buf as its only piece. It makes one
// comparison, because after two the compiler saves a loop's registers on every turn.
func IsSimpleRecv(wr *verbs.RecvWR) bool {
	// The negation wraps if there is More, and the subtraction for an empty Buf.
	return uint64(-len(wr.More))|uint64(wr.Buf.Len-1) < MaxSGELen
}

// Check returns why wr may not be posted, or nil.
func (r *SendRules) Check(wr *verbs.SendWR) error {
	if !r.ops.Has(wr.Op) {
		return r.refuse(wr.Op)
	}
	if wr.Flags&^r.flags != 0 {
		return errFlags
	}
	op := &Ops[wr.Op]
	pieces, err := countPieces(wr.Buf, wr.More)
	switch {
	case err != nil:
		return err
	case op.Local:
		return checkLocal(wr)
	case len(wr.Inline) == 0:
	case op.Fetches:
		return errInlineOp
	case pieces != 0:
		return errInlineBoth
	case len(wr.Inline) > r.maxInline:
		return verbs.ErrInlineTooLong
	}
	switch {
	case op.Atomic && (pieces != 1 || wr.Buf.Len != 8):
		return errAtomicBuf
	case pieces > r.maxSGE:
		return verbs.ErrTooManySGEs
	case !r.Addressed || r.IsRoutable(DestOf(wr).Vector(), wr.Stream):
		return nil
	}
	return r.refuseDest(DestOf(wr).Vector())
}

// refuseDest says why IsRoutable is false.
func (r *SendRules) refuseDest(v *route.Vector) error {
	switch {
	case r.Datagram && (v == nil || v.Handle != nil):
		return errNoDest
	case !r.Datagram && (v == nil || v.Handle == nil):
		return errNoTarget
	case v.Device != r.device:
		return errOtherDest
	case v.IsClosed():
		return errClosedDest
	}
	return errStream
}

// A bind has the window's present key in Imm, its new key in Remote, and its access in Value.

// NewBind returns the request that moves a window from one key to the next.
func NewBind(key, next uint32, piece verbs.SGE, access verbs.Access) verbs.SendWR {
	remote := verbs.RemoteBuf{Addr: piece.Addr, Len: piece.Len, RKey: next}
	if access&verbs.ZeroBased != 0 {
		remote.Addr = 0
	}
	return verbs.SendWR{Op: verbs.OpBind, Imm: key, Buf: piece, Remote: remote, Value: uint64(access)}
}

// IsValidBind reports whether a queue that binds windows would take wr, which is from NewBind.
func IsValidBind(wr *verbs.SendWR) bool { return wr.Buf.Len <= MaxSGELen && checkLocal(wr) == nil }

func checkLocal(wr *verbs.SendWR) error {
	const allowed = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic | verbs.ZeroBased
	binds := wr.Op == verbs.OpBind
	switch {
	case len(wr.More)|len(wr.Inline) != 0, !binds && wr.Buf.Len != 0:
		return errLocalData
	case binds && (wr.Buf.Len == 0 || wr.Value&^uint64(allowed) != 0 || (wr.Imm^wr.Remote.RKey)-1 >= 0xff):
		return errBind // Only the low byte of a key changes, and it must.
	}
	return nil
}

// refuse says why the queue does not take op.
func (r *SendRules) refuse(op verbs.Op) error {
	traits, known := uverbs.QPTypes[r.kind]
	switch {
	case !Ops[op].Send:
		return errNoOp
	case !known:
		return uverbs.ErrQPType
	case !slices.Contains(traits.Ops, op):
		return traits.ErrOp
	case Ops[op].Local && r.windows:
		return errNoWindows
	}
	return errMissingOp
}

// CheckRecv returns why wr may not be posted to a queue with that limit, or nil.
func CheckRecv(wr *verbs.RecvWR, maxSGE int) error {
	pieces, err := countPieces(wr.Buf, wr.More)
	if err == nil && pieces > maxSGE {
		return verbs.ErrTooManySGEs
	}
	return err
}

// countPieces counts the SGEs that are not empty.
func countPieces(first verbs.SGE, more []verbs.SGE) (int, error) {
	n := int(min(first.Len, 1))
	lengths := first.Len // Their union shows whether any has its top bit set.
	for i := range more {
		n += int(min(more[i].Len, 1))
		lengths |= more[i].Len
	}
	if lengths > MaxSGELen {
		return 0, errLongSGE
	}
	return n, nil
}
