//go:build linux && (amd64 || arm64)

package supervise

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// sharedDirs hold entries of ours beside the host's, and so do the directories above them.
// Any other entry of ours replaces the host's of that name, with all that is below it.
var sharedDirs = []string{
	"/", "/dev", "/sys", "/sys/devices",
	"/sys/bus", "/sys/bus/pci", "/sys/bus/pci/devices",
	"/sys/class", "/sys/class/misc",
}

// listedDirs are those of sharedDirs whose listings programs search for devices.
var listedDirs = []string{"/sys/bus/pci/devices", "/sys/class", "/sys/class/misc"}

// isShared reports whether a directory is one of sharedDirs that the host has.
func isShared(dir string) bool {
	return slices.Contains(sharedDirs, dir) && unix.Access(dir, unix.F_OK) == nil
}

// A view lays our files over the host's, for programs whose calls on paths are trapped.
type view struct {
	root   string // root holds our sys and dev.
	rootFD int
	ours   map[string]bool // It has the entries of shared directories that are ours.
	shared map[string]bool
	held   map[inode]int // held has a descriptor of each directory that a program has entered.
}

func newView(root string, deviceFiles []string) (*view, error) {
	if err := cmp.Or(makeDir(root+"/dev"), makeDir(root+deviceDir)); err != nil {
		return nil, err
	}
	for _, file := range deviceFiles {
		if err := os.WriteFile(root+file, nil, 0o666); err != nil {
			return nil, err
		}
	}
	v := &view{root: root, ours: make(map[string]bool), shared: make(map[string]bool), held: make(map[inode]int)}
	if err := v.classify("/"); err != nil {
		return nil, err
	}
	var err error
	v.rootFD, err = unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	return v, err
}

func (v *view) classify(name string) error {
	if !isShared(name) {
		v.ours[name] = true
		return nil
	}
	v.shared[name] = true
	entries, err := os.ReadDir(v.root + name)
	for _, e := range entries {
		err = cmp.Or(err, v.classify(path.Join(name, e.Name())))
	}
	return err
}

// locate follows an absolute path through the shared directories. If it leads to an entry of ours,
// locate returns it, cleaned as far as that entry. If it ends in a shared directory, locate returns that.
func (v *view) locate(name string) (located string, ours bool) {
	rest, absolute := strings.CutPrefix(name, "/")
	if !absolute {
		return "", false
	}
	dir := "/"
	for rest != "" {
		step, after, _ := strings.Cut(rest, "/")
		next := path.Join(dir, step)
		switch {
		case v.ours[next]:
			return next + rest[len(step):], true
		case !v.shared[next]:
			return "", false
		}
		dir = next
		rest = after
	}
	return dir, false
}

// open opens a path that locate gave. A program may have fewer rights than we do, so the path cannot
// leave our files.
func (v *view) open(name string, flags uint64) (int, error) {
	how := &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	for {
		// Linux asks for another try if anything on the host was renamed or mounted while it followed "..".
		fd, err := unix.Openat2(v.rootFD, name, how)
		if !errors.Is(err, unix.EAGAIN) {
			return fd, err
		}
	}
}

// openListing opens a directory that has a link to each entry of a shared one, the host's or ours.
// Only the links that are out of date change, since another program may be reading it.
func (v *view) openListing(dir string) (int, error) {
	listing := v.root + "/" + strings.ReplaceAll(dir, "/", ".")
	if err := makeDir(listing); err != nil {
		return 0, err
	}
	hosts, err1 := os.ReadDir(dir)
	ours, err2 := os.ReadDir(v.root + dir)
	listed, err3 := os.ReadDir(listing)
	err := cmp.Or(err1, err2, err3)
	missing := make(map[string]string) // It has the target of each link.
	for _, e := range slices.Concat(hosts, ours) {
		target := dir + "/" + e.Name()
		if v.ours[target] {
			target = v.root + target
		}
		missing[e.Name()] = target
	}
	for _, e := range listed {
		if missing[e.Name()] == "" {
			err = cmp.Or(err, os.Remove(listing+"/"+e.Name()))
		}
		delete(missing, e.Name())
	}
	for name, target := range missing {
		err = cmp.Or(err, os.Symlink(target, listing+"/"+name))
	}
	if err != nil {
		return 0, err
	}
	return unix.Open(listing, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// hold returns a descriptor of a directory of ours, which stays open.
func (v *view) hold(name string) (int, error) {
	fd, err := v.open(name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return 0, err
	}
	id, _ := inodeOf(fd)
	if held, ok := v.held[id]; ok {
		closeFD(fd)
		return held, nil
	}
	v.held[id] = fd
	return fd, nil
}
