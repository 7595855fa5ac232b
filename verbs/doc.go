// Package verbs is the vocabulary of RDMA: work requests, completions,
// attributes, addresses, the NIC's clock and errors. Everything here is a plain
// value and does no I/O. The handles that act on them are in package adverb.
//
// A zero field means a safe default, and structs may gain fields, so write
// literals with field names.
package verbs
