package mem

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/dma"
)

// Process is the memory of the process with that ID, as it is mapped and protected at each access.
// An access gives ESRCH if the ID names no memory, and EFAULT for any other failure.
type Process int

// Read implements Foreign.
func (p Process) Read(addr uint64, b []byte) error {
	return p.transfer(addr, b, false)
}

// Write implements Foreign. Programs poll the last byte of a message, so every write is published.
func (p Process) Write(addr uint64, b []byte) error { return p.Publish(addr, b) }

// Publish implements Foreign.
func (p Process) Publish(addr uint64, b []byte) error {
	return p.transfer(addr, b, true)
}

// transfer gives the last byte a range of its own, since the kernel copies the ranges one by one.
func (p Process) transfer(addr uint64, b []byte, write bool) error {
	if len(b) == 0 {
		return nil
	}
	last := len(b) - 1
	local := []unix.Iovec{{Base: &b[0]}, {Base: &b[last], Len: 1}}
	local[0].SetLen(last)
	remote := []unix.RemoteIovec{{Base: uintptr(addr), Len: len(b)}}
	var n int
	var err error
	if write { // A call through a variable would move the ranges to the heap.
		n, err = unix.ProcessVMWritev(int(p), local, remote, 0)
	} else {
		n, err = unix.ProcessVMReadv(int(p), local, remote, 0)
	}
	switch {
	case n == len(b):
		return nil
	case errors.Is(err, unix.ESRCH):
		return unix.ESRCH
	}
	return unix.EFAULT
}

// ReachesAnyAddress reports whether the host lets the NIC reach memory of which it knows only the
// address, which an implicit region needs.
var ReachesAnyAddress = sync.OnceValue(func() bool {
	b := dma.AllocPages(1) // It is on the heap, so its address holds.
	return Process(os.Getpid()).Read(dma.AddrOf(b), b[1:2]) == nil
})

// ownMemory returns this process from addr on. Go forbids making a pointer of an address, so the kernel copies.
func ownMemory(addr uint64) (Region, error) { return At(Process(os.Getpid()), addr), nil }

// populate faults in n bytes at addr, and reports whether their protection allows the access. Before
// Linux 5.14 it cannot tell, and says yes.
func populate(addr, n uint64, writable bool) bool {
	advice := uintptr(unix.MADV_POPULATE_READ)
	if writable {
		advice = unix.MADV_POPULATE_WRITE
	}
	skip := addr % uint64(dma.PageSize)
	if _, _, errno := unix.Syscall(unix.SYS_MADVISE, uintptr(addr-skip), uintptr(skip+n), advice); errno == 0 {
		return true
	}
	// An empty range fails only if the advice itself is unknown or forbidden.
	_, _, errno := unix.Syscall(unix.SYS_MADVISE, 0, 0, advice)
	return errno != 0
}
