// Package adverb is RDMA verbs in pure Go, with the NIC's wall-clock time on
// every completion.
//
// [Open] gives a [Device]. On it, a [PD] holds memory regions ([MR]), queue
// pairs ([QP]), shared receive queues ([SRQ]) and address handles ([AH]), and a
// [CQ] collects completions. Requests, completions and attributes are the plain
// values of package verbs. Where there is no card, package softnic makes a
// device that the same code can open.
//
// # Concurrency
//
// Any number of goroutines may post, poll, wait and close, unless a CQ is
// SingleThreaded. Each completion goes to exactly one of them. A context ends a
// wait, never a request.
//
// # No completion is lost
//
// Every accepted receive, and every send that is signalled or fails, yields
// exactly one completion, in queue order. That holds while a CQ is resized, a
// QP is reset or closed, or the device is removed. The exception is an overrun,
// which is reported. Receives on an SRQ belong to the SRQ, and outlive its QPs.
//
// # Buffers
//
// Requests and their inline bytes are copied before a post returns. The NIC owns
// any other buffer until its completion, a later one on the same queue, or the
// return of [QP.Close].
//
// # Errors
//
// Errors wrap their errno. A closed handle gives os.ErrClosed, a missing feature
// errors.ErrUnsupported, and a removed device verbs.ErrDeviceGone. A request
// that fails is no error of a poll: see verbs.WC.Err.
package adverb
