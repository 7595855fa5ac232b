//go:build linux && (amd64 || arm64)

package supervise

import (
	"errors"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/dma/vma"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
)

// An addressSpace is a program's memory, as a mem.Foreign. Any access may block, so the played
// kernel puts it behind a DMA queue.
//
// process_vm_readv and writev are fast, but take a pid, which names other memory
// after an exec or once it is reused. An open /proc/PID/mem stays with the memory
// that it was opened on, but copies twice. So that file serves short copies, and
// each fast call checks that the pid still names the same memory.
type addressSpace struct {
	pid  int
	file int
	// probe is /proc/PID/pagemap, which stays with its memory too, and answers exists at a third of
	// the cost. Without pagemap, probe equals file.
	probe int
	pins  int // pins is guarded by addressSpaces.mu.
}

func openAddressSpace(t thread, pid int) (*addressSpace, error) {
	file, err := unix.Open(t.path("mem"), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	a := &addressSpace{pid: pid, file: file, probe: file}
	// The memory of file must outlast the opening, or the probe may be of what an exec has put in its place.
	if pagemap, err := unix.Open(t.path("pagemap"), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil && a.exists() {
		a.probe = pagemap
	} else if err == nil {
		closeFD(pagemap)
	}
	return a, nil
}

// small is the most bytes for which the file costs less than a fast call and the check.
const small = 4096

// exists reports whether any thread still uses the memory. If none does, both files read as
// empty. Otherwise pagemap_read refuses a single byte, and mem_rw address zero.
func (a *addressSpace) exists() bool {
	var b [1]byte
	n, err := unix.Pread(a.probe, b[:], 0)
	return n != 0 || err != nil
}

// Read implements mem.Foreign.
func (a *addressSpace) Read(addr uint64, b []byte) error {
	if len(b) > small && transfer(unix.ProcessVMReadv, a.pid, b, addr) == nil && a.exists() {
		return nil
	}
	return whole(unix.Pread, a.file, b, addr)
}

// Write implements mem.Foreign. Programs poll the last byte of a message, so
// every write is published.
func (a *addressSpace) Write(addr uint64, b []byte) error { return a.Publish(addr, b) }

// Publish implements mem.Foreign.
func (a *addressSpace) Publish(addr uint64, b []byte) error {
	if len(b) == 0 || len(b) <= small && a.publishToFile(addr, b) == nil {
		return nil
	}
	// Pinned pages outlive their process until its files are closed, so a card's
	// write still succeeds.
	if !a.exists() {
		return nil
	}
	if mem.Process(a.pid).Publish(addr, b) == nil {
		return nil
	}
	// The first thread has exited, or the pages were made read-only once pinned.
	if err := a.publishToFile(addr, b); err != nil && a.exists() {
		return err
	}
	return nil
}

// Scatter implements mem.Scatterer. The kernel pins pages for each remote range, so neighbours share
// one. It copies the local ranges one by one, so each piece's last byte still comes after its others.
func (a *addressSpace) Scatter(addr uint64, pieces []mem.Piece) (stored int) {
	var from [2 * mostScattered]unix.Iovec
	var ranges [mostScattered]unix.RemoteIovec
	pieces = pieces[:min(len(pieces), mostScattered)]
	to := ranges[:0]
	for i, p := range pieces {
		n := len(p.Data)
		from[2*i] = unix.Iovec{Base: &p.Data[0], Len: uint64(n - 1)}
		from[2*i+1] = unix.Iovec{Base: &p.Data[n-1], Len: 1}
		if i > 0 && pieces[i-1].Off+uint64(len(pieces[i-1].Data)) == p.Off {
			to[len(to)-1].Len += n
		} else {
			to = append(to, remote(addr+p.Off, n))
		}
	}
	if !a.exists() {
		return 0
	}
	n, _ := unix.ProcessVMWritev(a.pid, from[:2*len(pieces)], to, 0)
	for ; stored < len(pieces) && n >= len(pieces[stored].Data); stored++ {
		n -= len(pieces[stored].Data)
	}
	return stored
}

const mostScattered = 128

// publishToFile is Publish through /proc/PID/mem.
func (a *addressSpace) publishToFile(addr uint64, b []byte) error {
	last := len(b) - 1
	if err := whole(unix.Pwrite, a.file, b[:last], addr); err != nil {
		return err
	}
	return whole(unix.Pwrite, a.file, b[last:], addr+uint64(last))
}

func whole(call func(int, []byte, int64) (int, error), fd int, b []byte, off uint64) error {
	if n, err := call(fd, b, int64(off)); err != nil || n < len(b) {
		return unix.EFAULT
	}
	return nil
}

// addressSpaces holds the memory of each process that has some pinned.
type addressSpaces struct {
	mu    sync.Mutex
	byPID map[int]*addressSpace
}

func (s *addressSpaces) pin(t thread, addr, n uint64, writable bool) (mem.Region, error) {
	if err := vma.CheckPin(int(t), addr, n, writable); err != nil {
		return mem.Region{}, err
	}
	return s.hold(t, func(a *addressSpace) mem.Region { return mem.At(a, addr) })
}

// unpinned is an addressSpace without its file, which would write even to what is mapped read-only.
type unpinned struct{ space *addressSpace }

// Read implements mem.Foreign.
func (u unpinned) Read(addr uint64, b []byte) error {
	if err := u.byAnyThread(mem.Process.Read, addr, b); err != nil || !u.space.exists() {
		return unix.EFAULT
	}
	return nil
}

// Write implements mem.Foreign.
func (u unpinned) Write(addr uint64, b []byte) error { return u.Publish(addr, b) }

// Publish implements mem.Foreign.
func (u unpinned) Publish(addr uint64, b []byte) error {
	if !u.space.exists() {
		return unix.EFAULT
	}
	return u.byAnyThread(mem.Process.Publish, addr, b)
}

// byAnyThread tries the other threads if the pid names no memory, as it does once the first thread has exited.
func (u unpinned) byAnyThread(access func(mem.Process, uint64, []byte) error, addr uint64, b []byte) error {
	if err := access(mem.Process(u.space.pid), addr, b); !errors.Is(err, unix.ESRCH) {
		return err
	}
	tasks, _ := os.ReadDir(thread(u.space.pid).path("task")) // A process that has gone has none.
	for _, task := range tasks {
		tid, err := strconv.Atoi(task.Name())
		if err != nil || !u.space.exists() { // After an exec, the threads belong to another program.
			break
		}
		if err := access(mem.Process(tid), addr, b); !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return unix.EFAULT
}

// hold returns a region of a thread's memory, which keeps that open until it is released.
func (s *addressSpaces) hold(t thread, region func(*addressSpace) mem.Region) (mem.Region, error) {
	pid := t.pid()
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.byPID[pid]
	if a == nil || !a.exists() {
		var err error
		if a, err = openAddressSpace(t, pid); err != nil {
			return mem.Region{}, err
		}
		s.byPID[pid] = a
	}
	a.pins++
	return region(a).OnRelease(func() { s.unpin(a) }), nil
}

func (s *addressSpaces) unpin(a *addressSpace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.pins--
	if a.pins > 0 {
		return
	}
	closeFD(a.file)
	if a.probe != a.file {
		closeFD(a.probe)
	}
	if s.byPID[a.pid] == a {
		delete(s.byPID, a.pid)
	}
}

// pinFile pins part of a dma-buf or a memfd that a thread has open.
func pinFile(t thread, fd int, off, n uint64, writable bool) (mem.Region, error) {
	file, err := t.borrow(fd)
	if err != nil {
		return mem.Region{}, err
	}
	defer closeFD(file)
	return mem.MapFile(file, off, n, writable)
}
