package engine

// # Memory in another process
//
// Under adverb run each copy that stands for DMA is a system call, which blocks if its page is swapped
// out or under userfaultfd. Each open device file therefore has a DMAQueue. Whoever serves it has each
// access's result before it goes on. So data precedes its CQE, its event and its ACK, and an unmapped
// buffer fails its own request.
//
// Requests share their system calls. A sender takes up to 128 turns in a row, and reads a page at a time
// of its WQEs and short payloads. A receiver stores consecutive WRITEs with one call, before it
// acknowledges them. They land in order, each with its last byte last. So do the CQEs of one ACK.
//
// While an access blocks:
//
//   - A packet, a doorbell or a timeout for that file is left in the queue's inbox, and nobody waits.
//     An inbox drops what exceeds 256 MiB.
//   - An RC QP that sends to it, on a path of the same fabric with no fault or delay, does not time
//     out. UC and UD pause once 4 MiB wait. Any other peer sees silence.
//   - Other files and other NICs go on. A queue is served by a poller, by its file's own commands or by
//     a goroutine of its own, and never by a peer. If a poller is the one that blocks, the watchdog in
//     dmaschedule.go notices within 100 ms, and the supervisor gives its NICs and its trapped calls to
//     a new goroutine.
//   - An XRC target moves to the queue of each SRQ that a request names, so it waits only while that
//     file is the one that blocks.
//     An initiator waits for its reads before it sends to another SRQ.
//   - If the access is part of an atomic, the device's other atomics wait, each with the inbox behind
//     it, since two programs may share the word.
//   - A command that modifies or destroys a queue or a key of that file, or makes a queue whose memory
//     the card writes, waits with the device unlocked, so that no access outlasts it. All later trapped
//     calls wait behind it, and so do the doorbells of the first poller's other NICs. Those of this NIC
//     are read every 50 ms. Any other command runs.
