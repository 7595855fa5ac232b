package dma

// ToDevice orders earlier stores to memory before later ones, as a device sees
// them.
func ToDevice()

// FromDevice orders earlier loads of what a device wrote before later loads and
// stores.
func FromDevice()

// ReordersLoads says whether FromDevice does anything, and so is worth batching.
const ReordersLoads = true
