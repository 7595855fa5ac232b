package mem

// A Prefetch keeps the pages that Fetch has read last from one client. A list of requests mostly
// has its WQEs in one page and its short payloads in another, so two calls then read it all.
//
// Any access but a Fetch to the client's memory empties it. So it never holds what is older than the last
// look at a doorbell record, or than the NIC's last write.
type Prefetch struct {
	pages  [2]prefetchedPage
	latest int // This is the index of the page that was used last.
}

type prefetchedPage struct {
	memory *gated // It is nil if the page is empty.
	addr   uint64
	bytes  [PageSize]byte
}

// longestPrefetched is the longest read for which the rest of its page may be of use.
const longestPrefetched = PageSize / 4

func (p *Prefetch) empty() {
	for i := range p.pages {
		p.pages[i].memory = nil
	}
}

// Fetch is Read for bytes that the client wrote before a doorbell which the card has seen.
func (r *Region) Fetch(off uint64, b []byte) Result {
	if r.local != nil {
		copy(b, r.local[off:])
		return OK
	}
	switch g, ok := r.foreign.(*gated); {
	case !ok:
		return r.Read(off, b)
	case g.fetch(r.addr+off, b):
		return OK
	default:
		return resultOf(g.access(Foreign.Read, r.addr+off, b))
	}
}

// fetch fills b from a prefetched page, and reports whether it could.
func (g *gated) fetch(addr uint64, b []byte) bool {
	p, start := g.gate.Prefetch(), addr%PageSize
	if p == nil || len(b) > longestPrefetched || start+uint64(len(b)) > PageSize {
		return false
	}
	holds := func(page *prefetchedPage) bool { return page.memory == g && page.addr == addr-start }
	if !holds(&p.pages[p.latest]) {
		p.latest = 1 - p.latest
	}
	page := &p.pages[p.latest]
	if !holds(page) {
		page.memory = nil
		page.addr = addr - start
		if g.access(Foreign.Read, page.addr, page.bytes[:]) != nil {
			return false
		}
		page.memory = g
	}
	copy(b, page.bytes[start:])
	return true
}
