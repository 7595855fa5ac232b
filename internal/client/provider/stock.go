package provider

import "sync"

// A Stock allocates the parts of QPs. Once several in a row have had the same size, it allocates ahead,
// so that they lie at equal distances. A CPU can then prefetch for a program that serves its QPs in
// turn, which saves up to half of a call's time. Each part is an allocation of its own, so one QP never keeps
// another's memory from the collector. A Stock is safe for concurrent use.
type Stock[T any] struct {
	mu    sync.Mutex
	size  int
	taken int // So many parts in a row had that size, and are still in use.
	spare []T
}

// These bound what is allocated ahead.
const (
	takenPerSpare  = 8
	mostSpares     = 128
	mostSpareBytes = 8 << 20
)

// Take returns a new part of size bytes, which allocate makes.
func (s *Stock[T]) Take(size int, allocate func(size int) T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if size != s.size {
		s.size = size
		s.resetLocked()
	}
	if len(s.spare) == 0 {
		s.spare = make([]T, 1+min(s.taken/takenPerSpare, mostSpares, mostSpareBytes/size))
		for i := range s.spare {
			s.spare[i] = allocate(size)
		}
	}
	part := s.spare[0]
	clear(s.spare[:1])
	s.spare = s.spare[1:]
	s.taken++
	return part
}

// Reset must follow the end of each part's use, so that QPs that come and go build up no stock.
func (s *Stock[T]) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resetLocked()
}

func (s *Stock[T]) resetLocked() {
	s.taken = 0
	s.spare = nil
}
