package wire

// # What a peer sees
//
// This is the behaviour of the engine and the sockets together. docs/reference/wire.md has what a user
// needs.
//
//   - A QP's window halves on each loss, and grows with each acknowledgement. UC and UD have no window.
//   - Before each timeout a request is sent again early, after a few round trips and at least 2 ms.
//   - A long READ is asked for in pieces of up to 60 packets, so that the window paces responses too.
//   - There is one acknowledgement for each batch that is received.
//   - The first packet of a long WRITE may overtake the packets of other QPs.
//   - While a program polls busily, or waits for bulk data, its own goroutine reads the socket. If it
//     then stops without sleeping on a CQ, or only sends, packets wait for up to 5 ms.
//   - A NIC keeps looking for packets for 50 µs after long ones, and for 400 µs after a loss.
//   - Packets go by GSO and GRO, or singly where the kernel refuses GSO.
//   - The hop limit is that of the AH for UD, and 64 for a connection.
//   - MigReq is set in every packet, as a card sets it on a QP with no alternate path. It is ignored on
//     receipt, as are reserved bits, FECN and BECN.
//   - A packet is ECN-capable only if its traffic class says so. The rate that a CNP sets covers sends,
//     writes and responses to reads, on RC, UC and UD.
//
// # Under load
//
// The RC QPs to one host also share a window for that host, which counts retries too. It shrinks on a
// loss, so that several senders can share the host's buffer. A packet is sent again once the host has
// answered a later one, and otherwise only if the host is silent.
//
//   - Busy QPs take turns, and waiting for one uses up no retry.
//   - While other QPs to a host lose packets and recover, up to 64 timeouts of a request use up no
//     retry either.
//   - To a silent host, up to 16 new packets pass the window every 2 ms. Retries slow to one every 16
//     ms, or two in a timeout, for all its QPs together.
//   - The QPs to a dead host hold up those to other hosts until their first early retry. Each fails in
//     the usual time after its first packet.
//   - Behind 600 dead QPs on a live host, a new QP waits up to 100 ms for its first answer, and up to
//     10 ms for later ones.
//   - In simulation, a host that reads 20,000 packets a second serves 40 senders with a timeout of 67
//     ms, but not 200.
//
// # Sockets
//
// A NIC has one socket for port 4791, one for each multicast group, and one for each other source port
// in use, which closes 1 to 2 s after its last packet. While 128 of those are open, further connections
// leave from port 4791, and over IPv4 they then share one path. A datagram with a flow label always
// leaves from its own port: while 512 are open, each further one opens and closes a socket.
