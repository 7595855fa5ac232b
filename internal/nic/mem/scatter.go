package mem

// A Piece is bytes for a place in a Region. It is not empty.
type Piece struct {
	Off  uint64
	Data []byte
}

// A Scatterer is a Foreign that can do several writes in one system call.
type Scatterer interface {
	// Scatter publishes pieces, whose offsets count from addr, one after the other. It returns how
	// many it has stored whole, and leaves it to Write to say why it stopped.
	Scatter(addr uint64, pieces []Piece) int
}

// Scatters reports whether Scatter may cost less than a Write of each piece. It then publishes each.
func (r *Region) Scatters() bool {
	_, ok := r.foreign.(Scatterer)
	return ok
}

// Scatter writes pieces in their order. It returns how many it has stored, and the answer for the next.
func (r *Region) Scatter(pieces []Piece) (int, Result) {
	stored := 0
	if s, ok := r.foreign.(Scatterer); ok && len(pieces) > 1 {
		stored = s.Scatter(r.addr, pieces)
	}
	for ; stored < len(pieces); stored++ {
		if result := r.Write(pieces[stored].Off, pieces[stored].Data); result != OK {
			return stored, result
		}
	}
	return stored, OK
}
