package engine

// Counters count packets, except where they say otherwise. softnic.Counters has
// the same fields, and documents them.
type Counters struct {
	PacketsSent, PacketsReceived uint64
	BytesSent, BytesReceived     uint64

	Retransmits, Timeouts uint64
	Duplicates            uint64
	OutOfSequence         uint64
	NoReceive             uint64

	ICRCErrors      uint64
	AccessErrors    uint64
	InvalidRequests uint64
	Misdirected     uint64
	Lost            uint64
}
