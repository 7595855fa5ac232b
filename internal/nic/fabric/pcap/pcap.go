// Package pcap writes the packets of a software NIC as a pcap file of Ethernet
// frames, which Wireshark and tshark decode. It does without gopacket, which takes
// half a minute to compile, since every user of softnic would pay that.
package pcap

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic/fabric/roce"
	"github.com/adverb-rdma/adverb/internal/nic/spool"
	"github.com/adverb-rdma/adverb/verbs"
)

// Writer is a capture in progress. It is safe for concurrent use, and never waits for
// the file.
type Writer struct {
	out *spool.Spool

	mu              sync.Mutex
	sealer          roce.Sealer
	packet, records []byte
	senders         []verbs.GID
}

// New starts a capture with the file's header.
func New(out *spool.Spool) *Writer {
	const nanosecondMagic, version, snapLen, linkEthernet = 0xa1b23c4d, 2 | 4<<16, 1 << 18, 1
	_, _ = out.Write(appendWords(nil, nanosecondMagic, version, 0, 0, snapLen, linkEthernet))
	return &Writer{out: out}
}

// Full reports whether the file has fallen so far behind that arrivals must go unrecorded.
func (c *Writer) Full() bool { return c.out.Full() }

// AddSender says that the capture gets all that an address sends, so its receivers need not record it.
func (c *Writer) AddSender(gid verbs.GID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.senders = append(c.senders, gid)
}

// HasSender reports whether AddSender has had an address.
func (c *Writer) HasSender(gid verbs.GID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.senders, gid)
}

// Burst records packets that pass within the process, as a wire would carry them.
func (c *Writer) Burst(burst *roce.Packet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range burst.Count() {
		var p roce.Packet
		p.SetPart(burst, i, i+1)
		c.packet = p.Append(c.packet[:0])
		c.sealer.Seal(&p.Route, 0, c.packet)
		c.appendRecord(&p.Route, 0, c.packet)
	}
	c.flush()
}

// Datagram records a UDP payload. The headers below it are rebuilt, as a socket
// does not show them; id is for the IPv4 header.
func (c *Writer) Datagram(r *roce.Route, id uint16, payload []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.appendRecord(r, id, payload)
	c.flush()
}

// Frame records a whole Ethernet frame.
func (c *Writer) Frame(frame []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.beginRecord(len(frame))
	c.records = append(c.records, frame...)
	c.flush()
}

func (c *Writer) appendRecord(r *roce.Route, id uint16, payload []byte) {
	c.beginRecord(r.FrameLen(payload))
	c.records = r.AppendFrame(c.records, id, payload)
}

func (c *Writer) beginRecord(n int) {
	now := time.Now()
	c.records = appendWords(c.records, uint32(now.Unix()), uint32(now.Nanosecond()), uint32(n), uint32(n))
}

func (c *Writer) flush() {
	_, _ = c.out.Write(c.records) // A spool never fails.
	c.records = c.records[:0]
}

func appendWords(b []byte, words ...uint32) []byte {
	for _, word := range words {
		b = binary.LittleEndian.AppendUint32(b, word)
	}
	return b
}
