//go:build !arm64

package dma

// On amd64, loads and stores of ordinary memory keep their order, and Go does
// not move them across the atomic access that goes with each barrier. Other
// architectures drive only the software NIC, for which those atomics suffice.

// ToDevice orders earlier stores to memory before later ones, as a device sees
// them.
func ToDevice() {}

// FromDevice orders earlier loads of what a device wrote before later loads and
// stores.
func FromDevice() {}

// ReordersLoads says whether FromDevice does anything, and so is worth batching.
const ReordersLoads = false
