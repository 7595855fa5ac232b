package transfer

import (
	"context"
	"io"

	"github.com/adverb-rdma/adverb/verbs"
)

const (
	bufferSize     = 256 << 10
	maxIdleBuffers = 4
)

// ReadAt fills any slice from byte off of the grant, as io.ReaderAt does. It copies through a pinned
// buffer of 256 KiB, one for each concurrent call, so Do is faster. Its errors are those of Do, and
// io.EOF at the grant's end. Closing the remote interrupts it.
func (r *Remote) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, invalid("read at the negative offset %d", off)
	}
	within := max(min(int64(len(p)), r.size-off), 0)
	n, err := r.copyAt(p[:within], off, false)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// WriteAt stores any slice at byte off of the grant, on the terms of ReadAt. If it does not fit, nothing
// is written, and the error wraps EINVAL.
func (r *Remote) WriteAt(p []byte, off int64) (int, error) {
	if off < 0 || off > r.size-int64(len(p)) {
		return 0, invalid("write %d bytes from offset %d: they are outside the grant's %d", len(p), off, r.size)
	}
	return r.copyAt(p, off, true)
}

// A buffer is pinned memory for one call of ReadAt or WriteAt.
type buffer struct {
	*Region
	ops [1]Op
}

// copyAt runs unlocked.
func (r *Remote) copyAt(p []byte, off int64, write bool) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	e := r.engine
	buf, err := e.takeBuffer()
	if err != nil {
		return 0, err
	}
	defer e.returnBuffer(buf)
	pinned := buf.reg.config.Bytes
	for n < len(p) {
		piece := p[n:min(n+bufferSize, len(p))]
		if write {
			copy(pinned, piece)
		}
		buf.ops[0] = Op{Write: write, Local: buf.Span(0, int64(len(piece))), Off: off + int64(n)}
		if err := r.Do(context.Background(), buf.ops[:]); err != nil {
			return n, err
		}
		if !write {
			copy(piece, pinned)
		}
		n += len(piece)
	}
	return n, nil
}

// takeBuffer makes a buffer rather than wait for one, which a dead peer might be holding. It runs unlocked.
func (e *Engine) takeBuffer() (*buffer, error) {
	select {
	case buf := <-e.buffers:
		return buf, nil
	default:
		region, err := e.Register(make([]byte, bufferSize), verbs.LocalWrite)
		return &buffer{Region: region}, err
	}
}

// returnBuffer runs unlocked.
func (e *Engine) returnBuffer(buf *buffer) {
	select {
	case e.buffers <- buf:
	default:
		_ = e.deregister(buf.reg) // If the kernel refuses, the device closes.
	}
}
