package mem

// PageSize is the card's page size, whatever the host's.
const PageSize = 4096

// Pages is a ring as a card knows it: a list of pages, which need not be
// neighbours.
type Pages struct {
	List  []Region
	First uint64 // where the ring starts in List[0]
	Whole Region // what to release
}

// Split cuts the n bytes of r, which the client has at addr, into pages.
func Split(r Region, addr, n uint64) Pages {
	p := Pages{First: addr % PageSize, Whole: r}
	for off := uint64(0); off < n; {
		end := min(n, off+PageSize-(addr+off)%PageSize)
		page := Region{foreign: r.foreign, addr: r.addr + off}
		if r.foreign == nil {
			page.local = r.local[off:end:end]
		}
		p.List = append(p.List, page)
		off = end
	}
	return p
}

// Find returns the page that holds the byte at off, and the offset in it.
func (p *Pages) Find(off uint64) (*Region, uint64) {
	if off += p.First; off < PageSize {
		return &p.List[0], off - p.First
	}
	return &p.List[off/PageSize], off % PageSize
}

// Read fills b from off, across pages.
func (p *Pages) Read(off uint64, b []byte) bool {
	for len(b) > 0 {
		page, at := p.Find(off)
		n := min(uint64(len(b)), PageSize-(off+p.First)%PageSize)
		if !page.Read(at, b[:n]) {
			return false
		}
		b, off = b[n:], off+n
	}
	return true
}
