package driver

import (
	"syscall"

	abi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/verbs"
)

// File is an open device file. Ioctl, Mmap and Close enter the port themselves.
type File struct {
	Device *Device
	Pages  DevicePages
	Label  string // names the client in a trace

	context    Context
	async      EventFile
	eventFiles []EventFile // async, and the completion channels
	objects
	pinned uint64
	closed bool
}

// Open opens the device file.
func (d *Device) Open(pages DevicePages) (*File, error) {
	d.Port.Enter()
	defer d.Port.Leave()
	if d.gone {
		return nil, syscall.EIO
	}
	f := &File{Device: d, Pages: pages}
	d.files[f] = struct{}{}
	return f, nil
}

// Close destroys all that was made through the file. It may be repeated.
func (f *File) Close() {
	f.Device.Port.Enter()
	defer f.Device.Port.Leave()
	f.release()
	f.closed = true
	delete(f.Device.files, f)
}

func (f *File) release() {
	f.destroyAll()
	if f.context != nil {
		f.context.Close()
		f.context = nil
	}
}

// usable is the first check of every command.
func (f *File) usable() error {
	switch {
	case f.closed:
		return syscall.EBADF
	case f.Device.gone:
		return syscall.EIO
	}
	return nil
}

// Mmap maps device pages.
func (f *File) Mmap(offset int64, size int, writable bool) (*dma.Mapping, error) {
	f.Device.Port.Enter()
	defer f.Device.Port.Leave()
	if err := f.usable(); err != nil {
		return nil, err
	}
	if f.context == nil || offset < 0 || offset%int64(dma.PageSize) != 0 || size <= 0 {
		return nil, syscall.EINVAL
	}
	return f.context.Mmap(offset, (size+dma.PageSize-1)&^(dma.PageSize-1), writable)
}

// raise posts an asynchronous event. The kernel's codes start one below ours.
func (f *File) raise(element uint64, e verbs.EventType) {
	f.Tracef("EVENT %v", e)
	if f.async != nil {
		f.async.Post(dma.BytesOf(&abi.AsyncEventDesc{Element: element, EventType: uint32(e - 1)}))
	}
}

// eventSource is an object that raises asynchronous events.
type eventSource struct {
	file   *File
	cookie uint64
	raised uint32
	kinds  uint32 // a bit for each type raised
}

// Event raises an asynchronous event of the object.
func (s *eventSource) Event(e verbs.EventType) {
	s.raised++
	s.kinds |= 1 << (e - 1)
	s.file.raise(s.cookie, e)
}

// reported withdraws the object's unread events, and returns how many were read.
// libibverbs waits for that many to be acknowledged.
func (s *eventSource) reported() uint32 {
	if s.raised == 0 || s.file.async == nil {
		return 0
	}
	unread := s.file.async.Withdraw(func(b []byte) bool {
		e := dma.Decode[abi.AsyncEventDesc](b)
		return e.Element == s.cookie && s.kinds>>e.EventType&1 != 0
	})
	return s.raised - min(uint32(unread), s.raised)
}
