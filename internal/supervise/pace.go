//go:build linux && (amd64 || arm64)

package supervise

import "time"

// pace decides how often to look at the doorbells, which ring without waking
// anyone. The pause grows with the silence, so it delays a program by a small
// part of the time that the program itself let pass.
type pace struct{ lastActive time.Time }

const (
	spinFor      = 50 * time.Microsecond
	longestPause = 10 * time.Millisecond
)

func (p *pace) active() { p.lastActive = time.Now() }

func (p *pace) pause() time.Duration {
	idle := time.Since(p.lastActive)
	if idle < spinFor {
		return 0
	}
	return min(idle/8, longestPause)
}
