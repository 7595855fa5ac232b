package engine

import (
	"crypto/rand"
	"encoding/binary"
	"math"

	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/verbs"
)

// Key is an entry of the memory protection table: a region, or a window on one.
// Its number is a 24-bit index and a tag byte, and serves as both L_Key and R_Key.
//
// Every access looks its key up anew. So the fields may be changed in place while the
// device is locked, and the change holds from the next burst on.
type Key struct {
	PD     uint32
	Access verbs.Access
	IOVA   uint64 // Requests know the first byte by this address.
	Len    uint64
	Memory mem.Region
	Free   bool // The key keeps its number, and grants nothing.
	// PeerMayFree lets a send with invalidate free the key.
	PeerMayFree bool
	// OnlyQP, unless it is zero, is the one QP whose peer may use the key.
	OnlyQP uint32

	num uint32
	window
}

func keyIndex(num uint32) uint32 { return num >> 8 }

// AddKey enters k under a number that a peer cannot guess: RoCE has no other
// protection.
func (d *Device) AddKey(k *Key) {
	const reservedIndices = 0x100 // The lowest mean "no key" in rings.
	var b [4]byte
	for {
		_, _ = rand.Read(b[:]) // It never fails.
		if num := binary.LittleEndian.Uint32(b[:]); keyIndex(num) >= reservedIndices && d.AddKeyAs(k, num) {
			return
		}
	}
}

// AddKeyAs enters k under the caller's number. It reports false if another key has that index.
func (d *Device) AddKeyAs(k *Key, num uint32) bool {
	if d.keys.get(keyIndex(num)) != nil {
		return false
	}
	k.num = num
	d.keys.set(keyIndex(num), k)
	return true
}

// nullKey is the number that a ConnectX gives its null key.
const nullKey = 0x700

// AddNullKey enters a local key for any address in every PD, which reads as zeros and discards what is written.
// It returns the key's number, and may be repeated.
func (d *Device) AddNullKey() uint32 {
	d.AddKeyAs(&Key{Access: verbs.LocalWrite, Len: math.MaxUint64, Memory: mem.Null()}, nullKey)
	return nullKey
}

// RemoveKey ends all access through k.
func (d *Device) RemoveKey(k *Key) {
	k.unbind()
	d.keys.set(keyIndex(k.num), nil)
}

// Num returns the key's number.
func (k *Key) Num() uint32 { return k.num }

// SetTag replaces the low byte of the key's number. The old number then grants nothing.
func (k *Key) SetTag(tag uint8) { k.num = k.num&^0xff | uint32(tag) }

// lookup returns the key of that number if it grants need to n bytes at addr.
func (d *Device) lookup(pd, num uint32, addr, n uint64, need verbs.Access) *Key {
	if k := d.keys.get(keyIndex(num)); k.grants(pd, num, addr, n, need) {
		return k
	}
	return nil
}

// grants is lookup's check of a key, which may be nil. It is inlined.
func (k *Key) grants(pd, num uint32, addr, n uint64, need verbs.Access) bool {
	if k == nil || k.num != num || k.Free || k.PD != pd && num != nullKey || k.Access&need != need {
		return false
	}
	off := addr - k.IOVA
	return addr >= k.IOVA && off <= k.Len && n <= k.Len-off
}

// Local returns the memory that an SGE names, and the offset in it, or nil.
func (d *Device) Local(pd uint32, sge verbs.SGE, need verbs.Access) (*mem.Region, uint64) {
	k := d.keys.get(keyIndex(sge.LKey))
	if !k.grants(pd, sge.LKey, sge.Addr, uint64(sge.Len), need) || k.isWindow {
		return nil, 0
	}
	return &k.Memory, sge.Addr - k.IOVA
}

// remote is Local for what the peer names.
func (q *QP) remote(pd, rkey uint32, addr uint64, n uint32, need verbs.Access) (*mem.Region, uint64) {
	k := q.device.lookup(pd, rkey, addr, uint64(n), need)
	switch {
	case k == nil || k.OnlyQP != 0 && k.OnlyQP != q.num:
		return nil, 0
	case k.isWindow:
		return k.through(q, addr-k.IOVA)
	}
	return &k.Memory, addr - k.IOVA
}

// peerMayInvalidate reports whether a send to this QP may invalidate a key. Of windows, that
// is one of type 2 that this QP has bound.
func (q *QP) peerMayInvalidate(num uint32) bool {
	switch k := q.device.keys.get(keyIndex(num)); {
	case k == nil || k.num != num:
		return false
	case k.isWindow:
		return k.perQP && k.qp == q
	default:
		return k.PeerMayFree && k.PD == q.cfg.PD && (k.OnlyQP == 0 || k.OnlyQP == q.num)
	}
}

func (k *Key) invalidate() {
	if k.isWindow {
		k.unbind()
		return
	}
	k.Free = true
}
