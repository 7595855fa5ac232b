//go:build linux && (amd64 || arm64)

package supervise

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
)

// inBothWays runs a test under a supervisor that may use a namespace, and under one that may not.
func inBothWays(t *testing.T, test func(*testing.T)) {
	if _, err := os.Stat(deviceDir); err == nil && os.Getenv(roleVariable) == "" {
		t.Skip("the host has the device files")
	}
	t.Run("namespace", func(t *testing.T) {
		if supervised(t) {
			if unix.Access(hostDev, unix.F_OK) != nil {
				testenv.Missing(t, "needs a mount namespace")
			}
			test(t)
		}
	})
	t.Run("traps", func(t *testing.T) {
		if supervised(t, fmt.Sprint(forbidVariable, "=", unix.SYS_MOUNT)) {
			test(t)
		}
	})
}

// shell runs a script with no environment, and returns its words.
func shell(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("env", "-i", "/bin/sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v", script, err)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func TestDeviceFilesAreCharacterDevices(t *testing.T) {
	inBothWays(t, func(t *testing.T) {
		const script = `cd /; for f in /dev/infiniband/*; do
			test -c $f -a -r $f -a -w $f -a ! -x $f -a ! -L $f; stat -c %A $f; ls -l $f | cut -c1; realpath $f
		done; test ! -e /dev/infiniband/uverbs2`
		var want []string
		for _, name := range []string{"mailbox", "rdma_cm", "uverbs0", "uverbs1"} {
			want = append(want, "crw-rw-rw- c "+deviceDir+name)
		}
		if got := shell(t, script); got != strings.Join(want, " ") {
			t.Errorf("got %s", got)
		}
		var st unix.Statx_t
		fd := must.Try(unix.Open("/dev//infiniband/./uverbs1", unix.O_RDWR, 0))(t)
		if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE, &st); err != nil || st.Rdev_minor != 193 {
			t.Errorf("statx of the open file gave %+v, %v", st, err)
		}
	})
}

func TestSysfsHasLinuxsLayout(t *testing.T) {
	inBothWays(t, func(t *testing.T) {
		const function = "/sys/devices/pci00ad:00/00ad:00:01.0"
		for script, want := range map[string]string{
			"ls /sys/class/infiniband /sys/class/misc/rdma_cm/":       "/sys/class/infiniband: mlx5_0 mlx5_1 /sys/class/misc/rdma_cm/: abi_version dev",
			"echo /sys/class/infiniband* /sys/bus/pci/*/00ad*":        "/sys/class/infiniband /sys/class/infiniband_mad /sys/class/infiniband_verbs /sys/bus/pci/devices/00ad:00:00.0 /sys/bus/pci/devices/00ad:00:01.0",
			"readlink /sys/class/infiniband/mlx5_1/device":            "../../../00ad:00:01.0",
			"realpath /sys/class/infiniband/mlx5_1":                   function + "/infiniband/mlx5_1",
			"realpath /sys/class/infiniband_verbs/uverbs1/device":     function,
			"cat /sys/class/infiniband/mlx5_1/../../vendor":           "0x15b3",
			"cat /sys//class/./misc/../infiniband/mlx5_0/*s/1/state":  "4: ACTIVE",
			"ls /sys/bus/pci/devices/00ad:00:01.0/infiniband":         "mlx5_1",
			"od -An -tx2 -N2 " + function + "/config":                 "15b3",
			"cd /sys/class/infiniband; echo *; cd mlx5_0/ports; ls":   "mlx5_0 mlx5_1 1",
			"cd /sys/class/infiniband; cat $PWD/mlx5_0/node_type":     "1: CA",
			"ls -l /sys/class/infiniband | cut -c1":                   "t l l",
			"find /sys/class/infiniband/mlx5_0/ -name 'sm_*' | wc -l": "2",
			"cat /sys/class/infiniband/mlx5_2/dev 2>&1 || true":       "cat: /sys/class/infiniband/mlx5_2/dev: No such file or directory",
		} {
			if got := shell(t, script); got != want {
				t.Errorf("%s printed %q, want %q", script, got, want)
			}
		}
	})
}

// A rename anywhere on the host disturbs a confined lookup that follows "..", as sysfs's links do.
func TestLinksOpenWhileTheHostRenames(t *testing.T) {
	inBothWays(t, func(t *testing.T) {
		dir := t.TempDir()
		from, to := dir+"/a", dir+"/b"
		must.Succeed(t, os.WriteFile(from, nil, 0o600))
		renamed := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < 20000 && err == nil; i++ {
				err = os.Rename(from, to)
				from, to = to, from
			}
			renamed <- err
		}()
		for len(renamed) == 0 {
			must.Try(os.ReadFile("/sys/class/infiniband/mlx5_0/device/vendor"))(t)
		}
		must.Succeed(t, <-renamed)
	})
}

// The ranks of an MPI job all search sysfs at once.
func TestListingOutlastsAnotherReader(t *testing.T) {
	inBothWays(t, func(t *testing.T) {
		first := must.Try(os.Open("/sys/class"))(t)
		defer first.Close()
		second := must.Try(os.ReadDir("/sys/class"))(t)
		if names := must.Try(first.Readdirnames(0))(t); len(names) != len(second) || !slices.Contains(names, "infiniband") {
			t.Errorf("the first reader got %v, and the second %v", names, second)
		}
	})
}

func TestHostsSysfsStaysVisible(t *testing.T) {
	const variable = "ADVERB_TEST_HOST_SYSFS"
	const script = `ls /sys/class /sys/class/misc /sys/class/net /sys/devices | grep -v 'infiniband\|rdma_cm\|mailbox\|00ad'
		realpath /sys/class/net/lo /sys/class/mem/null; cat /sys/class/net/lo/type /sys/devices/system/cpu/possible`
	if os.Getenv(variable) == "" {
		t.Setenv(variable, shell(t, script))
	}
	inBothWays(t, func(t *testing.T) {
		if got, want := shell(t, script), os.Getenv(variable); got != want {
			t.Errorf("got\n%s\nbut the host has\n%s", got, want)
		}
	})
}

func TestSysfsFollowsTheDevice(t *testing.T) {
	inBothWays(t, func(t *testing.T) {
		const port = "/sys/class/infiniband/mlx5_1/ports/1/"
		read := func(name string) string { return strings.TrimSpace(string(must.Try(os.ReadFile(port + name))(t))) }
		if got := read("counters/port_xmit_packets"); got != "0" {
			t.Errorf("%s packets before any traffic", got)
		}
		exchange(t)
		for read("counters/port_xmit_packets") == "0" || read("counters/port_rcv_data") == "0" {
			time.Sleep(time.Millisecond)
		}

		must.Succeed(t, Control([]byte("down")))
		if got := read("state"); got != "1: DOWN" {
			t.Errorf("the state is %q", got)
		}
		must.Succeed(t, Control([]byte("unplug")))
		left := must.Try(filepath.Glob("/sys/class/infiniband*/*[0-9]"))(t)
		if !slices.Equal(left, []string{"/sys/class/infiniband/mlx5_0", "/sys/class/infiniband_verbs/uverbs0"}) {
			t.Errorf("after the removal there are %v", left)
		}
	})
}

func TestControlWorksOnlyInsideARun(t *testing.T) {
	err := Control([]byte("jump"))
	if !supervised(t) {
		if !errors.Is(err, ErrNotSupervised) {
			t.Errorf("outside, got %v", err)
		}
	} else if err == nil || err.Error() != `no request "jump"` {
		t.Errorf("inside, got %v", err)
	}
}

// The supervisor opens our files with its own rights, which may be greater than the program's.
func TestTrappedPathCannotLeaveOurFiles(t *testing.T) {
	if !supervised(t, fmt.Sprint(forbidVariable, "=", unix.SYS_MOUNT)) {
		return
	}
	if _, err := os.ReadFile("/sys/class/infiniband" + strings.Repeat("/..", 20) + os.Args[0]); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestAliasFitsIn20Bytes(t *testing.T) {
	const highestPID = 1<<22 - 1
	for length, want := range map[int]string{19: "", 20: "/proc/4194303/fd/999", 21: "/proc/4194303/fd/999/"} {
		if got, fits := aliasOf(highestPID, 999, length); got != want || fits != (want != "") {
			t.Errorf("in %d bytes got %q and %v, want %q", length, got, fits, want)
		}
	}
}

func TestTrappedChdirWorksWith20BytesIfTheyAreWritable(t *testing.T) {
	if _, err := os.Stat(deviceDir); err == nil && os.Getenv(roleVariable) == "" {
		t.Skip("the host has the device files")
	}
	if !supervised(t, fmt.Sprint(forbidVariable, "=", unix.SYS_MOUNT)) {
		return
	}
	dir := "/dev/infiniband/////" // It has 20 bytes.
	page := must.Try(unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))(t)
	copy(page, dir)
	must.Succeed(t, unix.Mprotect(page, unix.PROT_READ))
	if _, _, errno := unix.Syscall(unix.SYS_CHDIR, uintptr(unsafe.Pointer(&page[0])), 0, 0); errno != unix.ENOENT {
		t.Errorf("with a path in read-only memory, got %v", errno)
	}
	must.Succeed(t, unix.Chdir(dir))
	must.Succeed(t, unix.Access("uverbs0", unix.F_OK))
}
