package engine

import (
	"testing"
	"time"
)

// The values are from the InfiniBand specification's table.
func TestRNRDelays(t *testing.T) {
	for code, us := range map[uint8]time.Duration{0: 655360, 1: 10, 2: 20, 3: 30, 4: 40, 5: 60, 12: 640, 25: 61440, 31: 491520} {
		if got := rnrDelay(code); got != us*time.Microsecond {
			t.Errorf("code %d is %v, want %v", code, got, us*time.Microsecond)
		}
	}
}
