package connectx

import (
	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/ether"
	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
)

// Flows is the first table of each kind of steering. Any may be nil.
type Flows struct {
	// Receive gets the frames that are not RoCE: those that arrive, and those that the card sends.
	Receive *FlowTable
	// The sniffers get a copy of all that passes the port, in one direction each. What the card
	// sends to itself passes once, as sent.
	SniffSent, SniffReceived *FlowTable
}

// sniffed holds a packet of a burst while it is made a frame.
type sniffed struct {
	sealer roce.Sealer
	packet roce.Packet
	frame  []byte
}

// Sent implements engine.Function.
func (c *Card) Sent(f *fabric.Frame) {
	if !c.Engine.Up() {
		return
	}
	if t := c.Flows.SniffSent; t != nil {
		c.sniff(t, f, true)
	}
	if f.Packet == nil && len(f.Ethernet) >= ether.HeaderLen {
		c.steer(c.Flows.Receive, f.Ethernet, true, f.Domain)
	}
}

// Received implements engine.Function.
func (c *Card) Received(f *fabric.Frame) bool {
	c.SniffReceived(f)
	if f.Packet == nil && len(f.Ethernet) >= ether.HeaderLen {
		c.Steer(c.Flows.Receive, f.Ethernet)
	}
	return f.Packet != nil
}

// SniffReceived is the part of Received that comes before a port's own filters.
func (c *Card) SniffReceived(f *fabric.Frame) {
	if t := c.Flows.SniffReceived; t != nil && (f.Ethernet != nil || !c.Engine.HasGID(f.Packet.Src)) {
		c.sniff(t, f, false)
	}
}

// sniff steers a frame, or each packet of a burst as the frame that a cable would carry.
func (c *Card) sniff(t *FlowTable, f *fabric.Frame, sent bool) {
	switch s := &c.sniffed; {
	case len(f.Ethernet) >= ether.HeaderLen:
		c.Steer(t, f.Ethernet)
	case f.Packet != nil:
		for i := range f.Count() {
			s.packet.SetPart(f.Packet, i, i+1)
			if sent {
				s.packet.Route = c.Engine.RouteAsSent(f.Packet)
			}
			s.frame = s.sealer.AppendSealed(s.frame[:0], &s.packet)
			c.Steer(t, s.frame)
		}
		s.packet.Payload = nil
	}
}
