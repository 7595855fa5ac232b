//go:build linux && (amd64 || arm64)

package supervise

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/dma"
)

// A pathCall is a system call that looks at a path. These are trapped only where there is no namespace.
type pathCall struct {
	at bool // Its first argument is a directory, and its second the path.
	// serve answers for a path of ours. args has the arguments after the path.
	serve func(t target, args []uint64) answer
}

var pathCalls = map[uint32]pathCall{
	sysStat:             {serve: func(t target, a []uint64) answer { return t.stat(a[0], 0) }},
	sysLstat:            {serve: func(t target, a []uint64) answer { return t.stat(a[0], unix.AT_SYMLINK_NOFOLLOW) }},
	unix.SYS_NEWFSTATAT: {true, func(t target, a []uint64) answer { return t.stat(a[0], a[1]) }},
	unix.SYS_STATX:      {true, func(t target, a []uint64) answer { return t.statx(a[2], a[0]) }},
	sysAccess:           {serve: target.access},
	unix.SYS_FACCESSAT:  {true, target.access},
	unix.SYS_FACCESSAT2: {true, target.access},
	sysReadlink:         {serve: target.readlink},
	unix.SYS_READLINKAT: {true, target.readlink},
	unix.SYS_CHDIR:      {serve: target.chdir},
	// ls -l complains of a file that these cannot find.
	unix.SYS_GETXATTR:   {serve: target.xattr},
	unix.SYS_LGETXATTR:  {serve: target.xattr},
	unix.SYS_LISTXATTR:  {serve: target.xattr},
	unix.SYS_LLISTXATTR: {serve: target.xattr},
}

// A target is a path of ours in a trapped call.
type target struct {
	caller
	name   string // name is as view.locate gave it.
	addr   uint64 // The caller's own string lies at addr, and has this length.
	length int
}

// servePath answers one of pathCalls.
func (s *server) servePath(c caller, call pathCall, args []uint64) answer {
	if call.at {
		args = args[1:]
	}
	given := s.readPath(c, args[0])
	name, ours := s.view.locate(given)
	if !ours {
		return passOn
	}
	return call.serve(target{c, name, args[0], len(given)}, args[1:])
}

// readPath returns the path at addr, or "" if it cannot be read.
func (s *server) readPath(c caller, addr uint64) string {
	name, err := c.readString(addr)
	if errors.Is(err, unix.EPERM) {
		s.warnUnreadable(c.thread, err)
	}
	return name
}

func (s *server) warnUnreadable(t thread, err error) {
	cure := "run adverb as root, or keep the program dumpable and its file readable"
	if os.Geteuid() == 0 {
		cure = "adverb lacks CAP_SYS_PTRACE; in a container, use --cap-add SYS_PTRACE"
	}
	s.warnOnce("%v sees no device, because its memory cannot be read: %v (%s)", t, err, cure)
}

// open serves open(2).
func (s *server) open(c caller, addr, flags uint64) answer {
	name := s.readPath(c, addr)
	ours := false
	if s.view != nil {
		name, ours = s.view.locate(name)
	}
	var fd int
	var err error
	switch node := s.nodes[path.Clean(name)]; {
	case node != nil && flags&unix.O_ACCMODE == unix.O_RDWR:
		return s.openDevice(c, node, flags)
	case ours && flags&unix.O_ACCMODE != unix.O_RDONLY:
		err = unix.EACCES
	case ours:
		fd, err = s.view.open(name, flags&(unix.O_DIRECTORY|unix.O_NOFOLLOW))
	case s.view != nil && slices.Contains(listedDirs, name):
		fd, err = s.view.openListing(name)
	default:
		return passOn
	}
	if err != nil {
		return result(0, err)
	}
	defer closeFD(fd)
	return result(s.listener.addFD(c.id, fd, lowestFree, flags&unix.O_CLOEXEC != 0))
}

// with runs f on a descriptor that names the target. atFlags says whether to follow a link.
func (t target) with(atFlags uint64, f func(fd int) (int, error)) answer {
	flags := uint64(unix.O_PATH)
	if atFlags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		flags |= unix.O_NOFOLLOW
	}
	fd, err := t.server.view.open(t.name, flags)
	if err != nil {
		return result(0, err)
	}
	defer closeFD(fd)
	return result(f(fd))
}

func (t target) node() *deviceNode { return t.server.nodes[path.Clean(t.name)] }

func (t target) stat(addr, flags uint64) answer {
	if node := t.node(); node != nil {
		return node.stat(t.caller, addr)
	}
	return t.with(flags, func(fd int) (int, error) {
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return 0, err
		}
		return 0, t.Write(addr, dma.BytesOf(&st))
	})
}

func (t target) statx(addr, flags uint64) answer {
	if node := t.node(); node != nil {
		return node.statx(t.caller, addr)
	}
	return t.with(flags, func(fd int) (int, error) {
		var st unix.Statx_t
		if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &st); err != nil {
			return 0, err
		}
		return 0, t.Write(addr, dma.BytesOf(&st))
	})
}

// access lets all read, search the directories and write the device files.
func (t target) access(args []uint64) answer {
	return t.with(0, func(fd int) (int, error) {
		var st unix.Stat_t
		err := unix.Fstat(fd, &st)
		allowed := unix.R_OK | st.Mode&unix.X_OK
		if t.node() != nil {
			allowed |= unix.W_OK
		}
		if uint32(args[0])&^allowed != 0 {
			return 0, unix.EACCES
		}
		return 0, err
	})
}

func (t target) readlink(args []uint64) answer {
	return t.with(unix.AT_SYMLINK_NOFOLLOW, func(fd int) (int, error) {
		text := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", text)
		room := int(int32(args[1]))
		if err != nil || room <= 0 { // By descriptor, a file that is no link gives ENOENT.
			return 0, unix.EINVAL
		}
		n = min(n, room)
		return n, t.Write(args[0], text[:n])
	})
}

func (t target) xattr([]uint64) answer {
	return t.with(unix.AT_SYMLINK_NOFOLLOW, func(int) (int, error) { return 0, unix.EOPNOTSUPP })
}

// chdir cannot be done for another process. So it overwrites the caller's string with another name
// of the same directory and the same length, and lets the call run. Scripts such as ibstatus need it.
func (t target) chdir([]uint64) answer {
	fd, err := t.server.view.hold(t.name)
	if err != nil {
		return result(0, err)
	}
	if alias, fits := aliasOf(os.Getpid(), fd, t.length); fits {
		_ = t.Write(t.addr, []byte(alias)) // If it is read-only, the call gives ENOENT.
	}
	return passOn
}

// aliasOf returns a path of that length to a directory that a process has open, if there is one.
func aliasOf(pid, fd, length int) (alias string, fits bool) {
	alias = fmt.Sprintf("/proc/%d/fd/%d", pid, fd)
	if len(alias) > length {
		return "", false
	}
	return alias + strings.Repeat("/", length-len(alias)), true
}
