package connectx

import (
	"slices"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/ether"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
)

// Count is a number of frames, and their bytes.
type Count struct{ Frames, Bytes uint64 }

func (c *Count) add(frames, size int) {
	c.Frames += uint64(frames)
	c.Bytes += uint64(frames * size)
}

// sizeClasses holds the longest frame of each class of RFC 2819, and of those that the card adds.
var sizeClasses = [...]int{64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191, 10239}

// Traffic is what has passed a port in one direction.
type Traffic struct {
	// Ethernet and RDMA count the function's frames, without their check sequences. RDMA
	// includes what the port sends to itself.
	Ethernet [ether.Broadcast + 1]Count
	RDMA     Count

	// The rest count all frames on the cable, with their check sequences.
	Cable      [ether.Broadcast + 1]Count
	ByPriority [8]Count
	BySize     [len(sizeClasses)]uint64
	TooLong    uint64 // These were dropped, and are in no other count.
}

// Total returns the sum of Cable.
func (t *Traffic) Total() Count {
	var sum Count
	for _, c := range t.Cable {
		sum.Frames += c.Frames
		sum.Bytes += c.Bytes
	}
	return sum
}

// AddFrame counts a frame of at least ether.HeaderLen bytes. mtu is the longest that the
// port takes, with a VLAN tag and the check sequence. AddFrame reports whether it fits.
// A frame that is not the function's own counts only on the cable.
func (t *Traffic) AddFrame(frame []byte, mtu int, own bool) bool {
	size := max(len(frame), ether.MinLen) // A tap does not pad.
	if size+ether.FCSLen > mtu {
		t.TooLong++
		return false
	}
	const priorityShift = 13
	cast := ether.CastOf(frame)
	if own {
		t.Ethernet[cast].add(1, size)
	}
	t.addToCable(cast, int(ether.Parse(frame).TCI>>priorityShift), 1, size)
	return true
}

// AddBurst counts RoCE packets. looped says that they stay within the card.
func (t *Traffic) AddBurst(p *roce.Packet, looped bool) {
	priority := 0
	if p.VLAN != 0 {
		priority = int(p.SL) % len(t.ByPriority)
	}
	// Only the first and the last packet of a burst differ from the others.
	add := func(index, packets int) {
		var one roce.Packet
		one.SetPart(p, index, index+1)
		size := one.FrameLen(nil) + one.Size()
		t.RDMA.add(packets, size)
		if !looped {
			t.addToCable(ether.Unicast, priority, packets, max(size, ether.MinLen))
		}
	}
	n := p.Count()
	add(0, 1)
	if n > 2 {
		add(1, n-2)
	}
	if n > 1 {
		add(n-1, 1)
	}
}

func (t *Traffic) addToCable(cast ether.Cast, priority, frames, size int) {
	size += ether.FCSLen
	t.Cable[cast].add(frames, size)
	t.ByPriority[priority].add(frames, size)
	if class, _ := slices.BinarySearch(sizeClasses[:], size); class < len(t.BySize) {
		t.BySize[class] += uint64(frames)
	}
}
