// Package capture writes the packets of a software NIC as a pcap file of Ethernet
// frames, which Wireshark and tshark decode.
package capture

import (
	"bufio"
	"fmt"
	"io"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/adverb-rdma/adverb/internal/nic/roce"
)

// Writer is a capture in progress. It serves one goroutine at a time. After a
// failure it writes no more, and Flush says why.
type Writer struct {
	out    *bufio.Writer
	pcap   *pcapgo.Writer
	frame  gopacket.SerializeBuffer
	sealer roce.Sealer
	packet []byte
	err    error
}

// New starts a capture by writing the file's header.
func New(w io.Writer) (*Writer, error) {
	const snapLen = 1 << 16
	c := &Writer{out: bufio.NewWriterSize(w, 64<<10), frame: gopacket.NewSerializeBuffer()}
	c.pcap = pcapgo.NewWriterNanos(c.out)
	c.err = c.pcap.WriteFileHeader(snapLen, layers.LinkTypeEthernet)
	return c, c.Flush()
}

// Train records packets that pass within the process, as a wire would carry them.
func (c *Writer) Train(train *roce.Packet) {
	for i := range train.Count() {
		p := train.Part(i, i+1)
		c.packet = p.Append(c.packet[:0])
		c.sealer.Seal(&p.Route, 0, c.packet)
		c.Datagram(&p.Route, 0, c.packet)
	}
}

// Datagram records a UDP payload. The headers below it are rebuilt, as a socket
// does not show them; id is for the IPv4 header.
func (c *Writer) Datagram(r *roce.Route, id uint16, payload []byte) {
	if c.err != nil {
		return
	}
	src, dst := roce.MAC(r.Src), roce.MAC(r.Dst)
	eth := &layers.Ethernet{SrcMAC: src[:], DstMAC: dst[:], EthernetType: layers.EthernetTypeIPv6}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{
		Version: 6, TrafficClass: r.TrafficClass, FlowLabel: r.FlowLabel, NextHeader: layers.IPProtocolUDP,
		HopLimit: r.HopLimit, SrcIP: r.Src[:], DstIP: r.Dst[:],
	}
	if r.IsIPv4() {
		eth.EthernetType = layers.EthernetTypeIPv4
		ip = &layers.IPv4{
			Version: 4, TOS: r.TrafficClass, Id: id, Flags: layers.IPv4DontFragment, TTL: r.HopLimit,
			Protocol: layers.IPProtocolUDP, SrcIP: r.Src[12:], DstIP: r.Dst[12:],
		}
	}
	udp := &layers.UDP{SrcPort: layers.UDPPort(r.SrcPort), DstPort: roce.Port}
	if c.err = udp.SetNetworkLayerForChecksum(ip); c.err != nil {
		return
	}
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if c.err = gopacket.SerializeLayers(c.frame, options, eth, ip, udp, gopacket.Payload(payload)); c.err != nil {
		return
	}
	frame := c.frame.Bytes()
	c.err = c.pcap.WritePacket(gopacket.CaptureInfo{Timestamp: time.Now(), CaptureLength: len(frame), Length: len(frame)}, frame)
}

// Flush passes on what is buffered, and returns the capture's first error.
func (c *Writer) Flush() error {
	if c.err == nil {
		c.err = c.out.Flush()
	}
	if c.err != nil {
		return fmt.Errorf("write the capture: %w", c.err)
	}
	return nil
}
