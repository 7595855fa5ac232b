package roce

import (
	"encoding/binary"
	"errors"

	"github.com/adverb-rdma/adverb/verbs"
)

// Port is RoCEv2's UDP destination port.
const Port = 4791

// MaxDatagram is the longest UDP payload: a DC write's only packet, with an immediate.
const MaxDatagram = bthLen + sessionLen + rethLen + immLen + 4096 + icrcLen

// CNP is the kind of a congestion notification, which asks a QP of any type to slow down.
// Its Service is that of no QP.
const CNP = AtomicAck + 1

const (
	cnpOpcode   = 0x81
	cnpService  = verbs.QPType(0xff)
	cnpReserved = 16 // So many bytes follow its BTH.
)

// These are bits of the BTH's second byte, and of its fifth.
const (
	solicitedBit = 0x80
	// migReqBit says that the QP is in the state Migrated, as every QP without an alternate
	// path is. Cards set it in all packets but a CNP. rxe never does, so it is not checked.
	migReqBit   = 0x40
	versionMask = 0x0f
	becnBit     = 0x40
)

// form is what the low five bits of an opcode say.
type form struct {
	kind                    Kind
	first, last, imm, inval bool
}

var forms = [32]form{
	0x00: {kind: Send, first: true},
	0x01: {kind: Send},
	0x02: {kind: Send, last: true},
	0x03: {kind: Send, last: true, imm: true},
	0x04: {kind: Send, first: true, last: true},
	0x05: {kind: Send, first: true, last: true, imm: true},
	0x06: {kind: Write, first: true},
	0x07: {kind: Write},
	0x08: {kind: Write, last: true},
	0x09: {kind: Write, last: true, imm: true},
	0x0a: {kind: Write, first: true, last: true},
	0x0b: {kind: Write, first: true, last: true, imm: true},
	0x0c: {kind: ReadRequest, first: true, last: true},
	0x0d: {kind: ReadResponse, first: true},
	0x0e: {kind: ReadResponse},
	0x0f: {kind: ReadResponse, last: true},
	0x10: {kind: ReadResponse, first: true, last: true},
	0x11: {kind: Ack, first: true, last: true},
	0x12: {kind: AtomicAck, first: true, last: true},
	0x13: {kind: CompareSwap, first: true, last: true},
	0x14: {kind: FetchAdd, first: true, last: true},
	0x16: {kind: Send, last: true, inval: true},
	0x17: {kind: Send, first: true, last: true, inval: true},
}

// services holds, for each type of QP that has packets, the top bits of its opcodes and the
// range of the low ones.
var services = [...]struct {
	service               verbs.QPType
	bits, lowest, highest uint8
}{
	{verbs.RC, 0x00, 0x00, 0x17},
	{verbs.UC, 0x20, 0x00, 0x0b},
	{verbs.UD, 0x60, 0x04, 0x05},
	{XRC, 0xa0, 0x00, 0x17},
	{DC, 0xc0, 0x00, 0x17}, // The specification leaves this range to manufacturers.
}

// ServiceBits returns the top three bits of the opcodes of a type. One that services lacks
// gets the manufacturers' range, so that its packets cannot pass for those of another.
func ServiceBits(t verbs.QPType) uint8 {
	for _, s := range services {
		if s.service == t {
			return s.bits
		}
	}
	return 0xe0
}

func (f form) key() (key uint8) {
	for _, flag := range [...]bool{f.first, f.last, f.imm, f.inval} {
		key <<= 1
		if flag {
			key |= 1
		}
	}
	return uint8(f.kind)<<4 | key
}

// lowBits is the inverse of forms: it gives the low bits of an opcode by form.key.
var lowBits = func() (table [256]uint8) {
	for low, f := range forms {
		table[f.key()] = uint8(low)
	}
	return table
}()

func (p *Packet) opcode() uint8 {
	return ServiceBits(p.Service) | lowBits[form{p.Kind, p.First, p.Last, p.HasImm, p.Invalidate}.key()]
}

func (p *Packet) hasRETH() bool  { return p.Kind == ReadRequest || p.Kind == Write && p.First }
func (p *Packet) isAtomic() bool { return p.Kind == CompareSwap || p.Kind == FetchAdd }
func (p *Packet) hasAETH() bool  { return p.Kind.IsResponse() && (p.First || p.Last) }

// serviceHeaderLen returns the size of the service's own header, which follows the BTH.
func (p *Packet) serviceHeaderLen() int {
	switch {
	case p.Service == verbs.UD:
		return dethLen
	case p.Service == XRC && !p.Kind.IsResponse():
		return xrcethLen
	case p.Service == DC:
		return sessionLen
	}
	return 0
}

func (p *Packet) appendServiceHeader(b []byte) []byte {
	switch p.serviceHeaderLen() {
	case dethLen:
		b = be.AppendUint32(b, p.QKey)
		b = be.AppendUint32(b, p.SrcQP)
	case xrcethLen:
		b = be.AppendUint32(b, p.SRQ)
	case sessionLen:
		s := &p.Session
		b = be.AppendUint64(b, s.Key)
		b = be.AppendUint64(b, s.Number)
		b = be.AppendUint32(b, uint32(s.Stream)<<24|s.Initiator)
		b = be.AppendUint32(b, s.FirstPSN)
	}
	return b
}

// parseServiceHeader returns the headers that follow.
func (p *Packet) parseServiceHeader(h []byte) []byte {
	n := p.serviceHeaderLen()
	switch n {
	case dethLen:
		p.QKey = be.Uint32(h)
		p.SrcQP = be.Uint32(h[4:]) & PSNMask
	case xrcethLen:
		p.SRQ = be.Uint32(h) & PSNMask
	case sessionLen:
		p.Session = Session{
			Key: be.Uint64(h), Number: be.Uint64(h[8:]),
			Stream: h[16], Initiator: be.Uint32(h[16:]) & PSNMask, FirstPSN: be.Uint32(h[20:]) & PSNMask,
		}
	}
	return h[n:]
}

func (p *Packet) headerLen() int {
	n := bthLen + p.serviceHeaderLen()
	switch {
	case p.hasRETH():
		n += rethLen
	case p.isAtomic():
		n += atomicLen
	case p.Kind == AtomicAck:
		n += aethLen + 8
	case p.Kind == CNP:
		n += cnpReserved
	case p.hasAETH():
		n += aethLen
	}
	if p.HasImm || p.Invalidate {
		n += immLen
	}
	return n
}

// Size returns the length of a single packet's UDP payload.
func (p *Packet) Size() int { return p.headerLen() + (len(p.Payload)+3)&^3 + icrcLen }

var be = binary.BigEndian

// Append adds a single packet's UDP payload to b. Seal fills in its last four bytes.
func (p *Packet) Append(b []byte) []byte {
	if p.Kind == CNP {
		return p.appendCNP(b)
	}
	var zeros [3 + icrcLen]byte
	return append(append(p.appendTransportHeaders(b), p.Payload...), zeros[:p.pad()+icrcLen]...)
}

func (p *Packet) pad() int { return -len(p.Payload) & 3 }

func (p *Packet) appendTransportHeaders(b []byte) []byte {
	flags, psn := migReqBit|uint8(p.pad()<<4), p.PSN
	if p.Solicited {
		flags |= solicitedBit
	}
	if p.AckReq {
		psn |= 1 << 31
	}
	b = append(b, p.opcode(), flags)
	b = be.AppendUint16(b, p.PKey)
	b = be.AppendUint32(b, p.DestQP)
	b = be.AppendUint32(b, psn)
	b = p.appendServiceHeader(b)
	switch {
	case p.hasRETH():
		b = be.AppendUint64(b, p.Addr)
		b = be.AppendUint32(b, p.RKey)
		b = be.AppendUint32(b, p.Length)
	case p.isAtomic():
		b = be.AppendUint64(b, p.Addr)
		b = be.AppendUint32(b, p.RKey)
		b = be.AppendUint64(b, p.Value)
		b = be.AppendUint64(b, p.Compare)
	case p.hasAETH():
		b = be.AppendUint32(b, uint32(p.Syndrome)<<24|p.MSN)
		if p.Kind == AtomicAck {
			b = be.AppendUint64(b, p.Value)
		}
	}
	if p.HasImm || p.Invalidate {
		b = be.AppendUint32(b, p.Imm)
	}
	return b
}

func (p *Packet) appendCNP(b []byte) []byte {
	b = be.AppendUint16(append(b, cnpOpcode, 0), p.PKey)
	b = be.AppendUint32(b, becnBit<<24|p.DestQP)
	var zeros [4 + cnpReserved + icrcLen]byte // The PSN comes first.
	return append(b, zeros[:]...)
}

// Why a datagram is no packet.
var (
	ErrLength = errors.New("the length does not suit the opcode")
	ErrOpcode = errors.New("the opcode or transport version is unknown")
)

// Parse reads a UDP payload, whose ICRC is the caller's to check. It keeps
// p.Route, and p.Payload borrows from b.
func (p *Packet) Parse(b []byte) error {
	if len(b) < bthLen+icrcLen || len(b)%4 != 0 || len(b) > MaxDatagram {
		return ErrLength
	}
	if !p.parseBTH(b) {
		return ErrOpcode
	}
	start, end := p.headerLen(), len(b)-icrcLen-int(b[1]>>4&3)
	if start > end || start < end && p.Kind != Send && p.Kind != Write && p.Kind != ReadResponse {
		return ErrLength
	}
	p.Payload = b[start:end]
	switch h := p.parseServiceHeader(b[bthLen:start]); {
	case p.hasRETH():
		p.Addr = be.Uint64(h)
		p.RKey = be.Uint32(h[8:])
		p.Length = be.Uint32(h[12:])
	case p.isAtomic():
		p.Addr = be.Uint64(h)
		p.RKey = be.Uint32(h[8:])
		p.Value = be.Uint64(h[12:])
		p.Compare = be.Uint64(h[20:])
	case p.hasAETH():
		p.Syndrome = h[0] & 0x7f // The top bit is reserved.
		p.MSN = be.Uint32(h) & PSNMask
		if p.Kind == AtomicAck {
			p.Value = be.Uint64(h[aethLen:])
		}
	}
	if p.HasImm || p.Invalidate {
		p.Imm = be.Uint32(b[start-immLen:])
	}
	return nil
}

func (p *Packet) parseBTH(b []byte) bool {
	if b[1]&versionMask != 0 {
		return false
	}
	if b[0] == cnpOpcode {
		*p = Packet{Route: p.Route, Service: cnpService, Kind: CNP}
		p.PKey = be.Uint16(b[2:])
		p.DestQP = be.Uint32(b[4:]) & PSNMask
		return true
	}
	low := b[0] & 0x1f
	f := forms[low]
	for _, s := range services {
		if b[0]&^0x1f == s.bits && low >= s.lowest && low <= s.highest && f.kind != 0 {
			*p = Packet{
				Route: p.Route, Service: s.service,
				Kind: f.kind, First: f.first, Last: f.last, HasImm: f.imm, Invalidate: f.inval,
				Solicited: b[1]&solicitedBit != 0, PKey: be.Uint16(b[2:]), DestQP: be.Uint32(b[4:]) & PSNMask,
				AckReq: b[8]&0x80 != 0, PSN: be.Uint32(b[8:]) & PSNMask,
			}
			return true
		}
	}
	return false
}
