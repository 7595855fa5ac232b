package dma

import "testing"

// A CPU with AVX-512 would otherwise never run the loops for those without it.
func TestNarrowCRCAgreesWithTheStandardLibrary(t *testing.T) {
	defer func(was bool) { foldsWide = was }(foldsWide)
	foldsWide = false
	TestCRCAgreesWithTheStandardLibrary(t)
}
