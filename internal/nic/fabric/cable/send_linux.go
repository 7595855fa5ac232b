package cable

import (
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
)

const (
	// batchBytes is enough for one system call. The peer can start on it while we prepare the next.
	batchBytes = 128 << 10
	// maxQueued bounds what waits for a slow peer. More is lost, as in a switch.
	maxQueued = 8 << 20
)

// sender takes frames while the device is locked, and writes them once it is not. It never
// waits for the other end, which may be waiting for us.
type sender struct {
	sendMu  sync.Mutex
	sealer  roce.Sealer
	packet  roce.Packet // It is kept here, since it would escape from a stack.
	queued  []byte      // It holds frames, each after its length.
	spare   []byte
	writing bool // A goroutine is writing, and will see to queued too.

	lost atomic.Uint64
}

// Send implements fabric.Gateway.
func (c *Cable) Send(f *fabric.Frame) {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	switch {
	case f.Damage != 0: // The next NIC or switch would drop it for its frame check sequence.
		c.lost.Add(uint64(f.Count()))
	case c.end.Load() == nil || len(c.queued) >= maxQueued || len(f.Ethernet) > maxFrame:
		c.lost.Add(uint64(f.Count()))
	case f.Packet == nil:
		start := c.beginFrame()
		c.queued = append(c.queued, f.Ethernet...)
		c.endFrame(start)
	default:
		for i := range f.Count() {
			c.packet.SetPart(f.Packet, i, i+1)
			start := c.beginFrame()
			c.queued = c.sealer.AppendSealed(c.queued, &c.packet)
			c.endFrame(start)
		}
	}
}

func (c *Cable) beginFrame() (start int) {
	c.queued = append(c.queued, make([]byte, prefixLen)...)
	return len(c.queued)
}

func (c *Cable) endFrame(start int) {
	frame := c.queued[start:]
	binary.BigEndian.PutUint32(c.queued[start-prefixLen:], uint32(len(frame)))
	if c.capture != nil {
		c.capture.Frame(frame)
	}
}

// Full implements engine.Wire.
func (c *Cable) Full() bool {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	return len(c.queued) >= batchBytes && !c.writing
}

// Lost implements engine.Wire.
func (c *Cable) Lost() uint64 { return c.lost.Load() }

// Flush implements engine.Wire. What the other end cannot take at once is left to a goroutine.
func (c *Cable) Flush() bool {
	batch := c.take(nil)
	if batch == nil {
		return false
	}
	e := c.end.Load()
	if rest := c.write(e, batch, false); len(rest) > 0 {
		go func() {
			c.write(e, rest, true)
			c.drain(c.take(batch))
		}()
	} else if next := c.take(batch); next != nil {
		go c.drain(next)
	}
	return true
}

func (c *Cable) drain(batch []byte) {
	for ; batch != nil; batch = c.take(batch) {
		c.write(c.end.Load(), batch, true)
	}
}

// take returns the queued frames, if any, and makes the caller the only writer until it
// gets nil. The writer passes the batch that it has finished, and any other caller nil.
func (c *Cable) take(finished []byte) []byte {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	if finished != nil {
		c.spare = finished[:0]
	} else if c.writing {
		return nil
	}
	c.writing = len(c.queued) > 0
	if !c.writing {
		return nil
	}
	batch := c.queued
	c.queued = c.spare
	return batch
}

// write gives frames to e, which may be nil, and returns the bytes that had no room. With
// wait it returns none. What a failed end does not take is dropped.
func (c *Cable) write(e *end, b []byte, wait bool) (rest []byte) {
	if e == nil {
		return nil
	}
	err := e.raw.Write(func(fd uintptr) (done bool) {
		if e.stream {
			b = writeStream(int(fd), b)
		} else {
			b = c.writeFrames(int(fd), b)
		}
		return len(b) == 0 || !wait
	})
	if err != nil {
		return nil
	}
	return b
}

func writeStream(fd int, b []byte) (rest []byte) {
	for len(b) > 0 {
		n, err := unix.SendmsgN(fd, b, nil, nil, unix.MSG_NOSIGNAL)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return b
		case err != nil: // The peer has gone, which the receiver learns too.
			return nil
		}
		b = b[n:]
	}
	return nil
}

func (c *Cable) writeFrames(fd int, b []byte) (rest []byte) {
	for len(b) > 0 {
		end := prefixLen + binary.BigEndian.Uint32(b)
		if _, err := unix.Write(fd, b[prefixLen:end]); errors.Is(err, unix.EAGAIN) {
			return b
		} else if err != nil { // The tap is down, or the frame is too short.
			c.lost.Add(1)
		}
		b = b[end:]
	}
	return nil
}
