package uverbs

import (
	"runtime"

	abi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
)

// An Attr is one argument of an ioctl method.
type Attr struct {
	id      uint16
	in, out []byte
	object  uint32
	created *uint32
}

// In passes b to the kernel.
func In(id uint16, b []byte) Attr { return Attr{id: id, in: b} }

// Const passes a number in eight bytes.
func Const(id uint16, v uint64) Attr { return In(id, dma.BytesOf(&v)) }

// Out has the kernel fill b.
func Out(id uint16, b []byte) Attr { return Attr{id: id, out: b} }

// Object names an object by its handle.
func Object(id uint16, handle uint32) Attr { return Attr{id: id, object: handle} }

// NewObject receives the handle of the object that the method makes.
func NewObject(id uint16, handle *uint32) Attr { return Attr{id: id, created: handle} }

// inlineSize is the longest input that travels in the attribute itself.
const inlineSize = 8

// payloadSize returns how much room the attribute needs behind the table.
func (a *Attr) payloadSize() int {
	if len(a.in) > inlineSize {
		return (len(a.in) + 7) &^ 7
	}
	return (len(a.out) + 7) &^ 7
}

// Method runs an ioctl method. The kernel sees only copies in pinned memory, so
// the attributes may point at a stack. An attribute that is long must be last.
func (c *Context) Method(object, method uint16, attrs ...Attr) error {
	return c.explain(c.run(object, method, attrs...))
}

func (c *Context) run(object, method uint16, attrs ...Attr) error {
	header := dma.SizeOf[abi.IoctlHdr]()
	length := header + len(attrs)*dma.SizeOf[abi.Attr]()
	size := length
	for i := range attrs {
		size += attrs[i].payloadSize()
	}
	buf := c.takeScratch(size)
	defer c.returnScratch(buf)
	b := buf.Bytes[:size]
	clear(b)

	*dma.View[abi.IoctlHdr](b) = abi.IoctlHdr{
		Length: uint16(length), ObjectID: object, MethodID: method, NumAttrs: uint16(len(attrs)), DriverID: c.Driver,
	}
	table := dma.ViewSlice[abi.Attr](b[header:length])
	off := length
	for i := range attrs {
		a := &attrs[i]
		slot := &table[i]
		*slot = abi.Attr{
			AttrID: a.id, Len: uint16(len(a.in) + len(a.out)), Flags: abi.UVERBS_ATTR_F_MANDATORY, Data: uint64(a.object),
		}
		if a.payloadSize() == 0 {
			copy(dma.BytesOf(&slot.Data), a.in)
			continue
		}
		slot.Data = buf.Addr() + uint64(off)
		copy(b[off:], a.in)
		off += a.payloadSize()
	}

	if err := c.File.Ioctl(b[:length]); err != nil {
		return err
	}

	off = length
	for i := range attrs {
		a := &attrs[i]
		copy(a.out, b[off:])
		off += a.payloadSize()
		if a.created != nil {
			*a.created = uint32(table[i].Data)
		}
	}
	return nil
}

func (c *Context) takeScratch(size int) *dma.Buffer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.scratch) - 1; last >= 0 && size <= dma.PageSize {
		buf := c.scratch[last]
		c.scratch = c.scratch[:last]
		return buf
	}
	return c.Space.Alloc(max(size, dma.PageSize))
}

// mostScratch is enough pages for every CPU to run a command. A burst of commands must not leave more pinned.
var mostScratch = max(runtime.NumCPU(), 8)

// returnScratch keeps the page for a later command, since some drivers ring their doorbells by command.
func (c *Context) returnScratch(buf *dma.Buffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(buf.Bytes) == dma.PageSize && len(c.scratch) < mostScratch {
		c.scratch = append(c.scratch, buf)
		return
	}
	buf.Release()
}

// Data is the driver's own part of a command and of its response.
type Data struct{ In, Out []byte }

// Write runs one of the commands of write(2). It goes through the INVOKE_WRITE
// method, which, unlike write, still works after the process changes its user.
func (c *Context) Write(command uint32, in, out []byte, d Data) error {
	// An append would move every buffer to the heap.
	number := uint64(command)
	attrs := [5]Attr{In(abi.UVERBS_ATTR_WRITE_CMD, dma.BytesOf(&number))}
	n := 1
	for _, a := range [...]Attr{
		In(abi.UVERBS_ATTR_CORE_IN, in), Out(abi.UVERBS_ATTR_CORE_OUT, out),
		In(abi.UVERBS_ATTR_UHW_IN, d.In), Out(abi.UVERBS_ATTR_UHW_OUT, d.Out),
	} {
		if len(a.in)+len(a.out) > 0 {
			attrs[n] = a
			n++
		}
	}
	return c.Method(abi.UVERBS_OBJECT_DEVICE, abi.UVERBS_METHOD_INVOKE_WRITE, attrs[:n]...)
}

const extended = abi.IB_USER_VERBS_CMD_FLAG_EXTENDED

// call runs a write command that has a response.
func call[Resp, Req any](c *Context, command uint32, req Req, d Data) (Resp, error) {
	var resp Resp
	err := c.Write(command, dma.BytesOf(&req), dma.BytesOf(&resp), d)
	return resp, err
}

// callNoResp runs a write command that has no response.
func callNoResp[Req any](c *Context, command uint32, req Req) error {
	return c.Write(command, dma.BytesOf(&req), nil, Data{})
}
