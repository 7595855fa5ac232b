package mem

import "syscall"

// A Gate is told of each access to memory whose accesses are system calls.
type Gate interface {
	// BeginAccess reports whether the access may happen. If so, EndAccess follows it.
	BeginAccess() bool
	EndAccess()
	// Prefetch returns the client's, or nil if no access may happen.
	Prefetch() *Prefetch
}

// Behind returns r with g around each access, if r is a run of another process.
func (r Region) Behind(g Gate) Region {
	if _, isMapping := r.foreign.(mapping); r.foreign != nil && !isMapping {
		r.foreign = &gated{r.foreign, g}
	}
	return r
}

type gated struct {
	memory Foreign
	gate   Gate
}

func (g *gated) Read(addr uint64, b []byte) error {
	g.emptyPrefetch()
	return g.access(Foreign.Read, addr, b)
}

func (g *gated) Write(addr uint64, b []byte) error {
	g.emptyPrefetch()
	return g.access(Foreign.Write, addr, b)
}

func (g *gated) Publish(addr uint64, b []byte) error {
	g.emptyPrefetch()
	return g.access(Foreign.Publish, addr, b)
}

func (g *gated) Scatter(addr uint64, pieces []Piece) int {
	g.emptyPrefetch()
	s, ok := g.memory.(Scatterer)
	if !ok || !g.gate.BeginAccess() {
		return 0
	}
	defer g.gate.EndAccess()
	return s.Scatter(addr, pieces)
}

func (g *gated) emptyPrefetch() {
	if p := g.gate.Prefetch(); p != nil {
		p.empty()
	}
}

func (g *gated) access(move func(Foreign, uint64, []byte) error, addr uint64, b []byte) error {
	if !g.gate.BeginAccess() {
		return syscall.EFAULT
	}
	defer g.gate.EndAccess()
	return move(g.memory, addr, b)
}
