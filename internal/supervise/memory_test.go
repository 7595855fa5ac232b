//go:build linux && (amd64 || arm64)

package supervise

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/dma"
	"github.com/adverb-rdma/adverb/internal/nic/mem"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/verbs"
)

// Only init runs on the first thread. In this role it prints the address of a page, and ends that thread
// alone once its input ends.
func init() {
	if os.Getenv(roleVariable) == "headless" {
		fmt.Println(dma.AddrOf(must.Get(unix.Mmap(-1, 0, dma.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))))
		must.Get(io.ReadAll(os.Stdin))
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	}
}

func TestUnpinnedMemoryOutlivesTheFirstThread(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"=headless")
	stdin, stdout := must.Try(cmd.StdinPipe())(t), must.Try(cmd.StdoutPipe())(t)
	must.Succeed(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the context has killed it.
	var addr uint64
	must.Try(fmt.Fscan(stdout, &addr))(t)
	pid := cmd.Process.Pid
	spaces := addressSpaces{byPID: map[int]*addressSpace{}}
	region := must.Try(spaces.hold(thread(pid), func(a *addressSpace) mem.Region { return mem.At(unpinned{a}, addr) }))(t)
	defer region.Release()

	must.Succeed(t, stdin.Close())
	got := make([]byte, 5)
	for deadline := time.Now().Add(time.Minute); !errors.Is(mem.Process(pid).Read(addr, got), unix.ESRCH); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the first thread has not exited")
		}
	}
	if region.Write(0, []byte("alive")) != mem.OK || region.Read(0, got) != mem.OK || string(got) != "alive" {
		t.Errorf("the page was not reached, and gave %q", got)
	}
	if (unpinned{spaces.byPID[pid]}).Read(0, got) == nil {
		t.Error("an address that is not mapped was read")
	}
}

func TestSharedDiskFileIsRefusedWithItsCause(t *testing.T) {
	dir := t.TempDir()
	var fs unix.Statfs_t
	must.Succeed(t, unix.Statfs(dir, &fs))
	if fs.Type == unix.TMPFS_MAGIC {
		t.Skip("TMPDIR is not on a disk")
	}
	if os.Getenv(roleVariable) != "program" {
		out, err := supervisor(t, os.Args[0], "-test.run=^"+t.Name()+"$").CombinedOutput()
		if err != nil || !strings.Contains(string(out), "shared mapping of a file on disk") {
			t.Errorf("%v, %s", err, out)
		}
		return
	}
	file := must.Try(os.CreateTemp(dir, "data"))(t)
	must.Succeed(t, file.Truncate(4096))
	b := must.Try(unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(t)
	pd := must.Try(must.Try(adverb.Open(deviceNames[0]))(t).NewPD())(t)
	must.Try(pd.RegisterMR(b, verbs.RemoteRead))(t)
	if _, err := pd.RegisterMR(b, verbs.LocalWrite); !errors.Is(err, unix.EFAULT) {
		t.Errorf("got %v, want EFAULT", err)
	}
}
