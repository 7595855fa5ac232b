//go:build linux && (amd64 || arm64)

package supervise

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	abi "github.com/adverb-rdma/adverb/internal/abi/uverbs"
)

// checkHost finds what would keep us from the programs' memory.
func checkHost() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return fmt.Errorf("/proc does not show this process: %w (mount a proc file system for this PID namespace)", unix.ENOENT)
	}
	// Address zero is unmapped, so a call that is allowed gives EFAULT.
	for _, call := range []vmCall{unix.ProcessVMReadv, unix.ProcessVMWritev} {
		if err := transfer(call, os.Getpid(), []byte{0}, remote(0, 1)); err == unix.EPERM || err == unix.ENOSYS { //nolint:errorlint // a bare errno
			return fmt.Errorf("reach the command's memory: %w (allow process_vm_readv and process_vm_writev in the container's profile, or use --cap-add SYS_PTRACE)", err)
		}
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	capabilities, _ := strconv.ParseUint(thread(os.Getpid()).field("status", "CapEff"), 16, 64)
	return checkYama(strings.TrimSpace(string(scope)), capabilities>>unix.CAP_SYS_PTRACE&1 != 0)
}

// checkYama accepts the scopes in which a process may reach its descendants.
func checkYama(scope string, privileged bool) error {
	switch {
	case scope == "2" && !privileged:
		return fmt.Errorf("reach the command's memory: %w (kernel.yama.ptrace_scope is 2; set it to 1, or run as root)", unix.EPERM)
	case scope == "3":
		return fmt.Errorf("reach the command's memory: %w (kernel.yama.ptrace_scope is 3; set it to 1 in sysctl.conf, and reboot)", unix.EPERM)
	}
	return nil
}

// sysfsFiles returns what libibverbs and librdmacm look for, by path below /sys.
func sysfsFiles(cfg Config) map[string]string {
	const class = "class/infiniband_verbs/"
	files := map[string]string{
		class + "abi_version":               fmt.Sprintln(abi.IB_USER_VERBS_ABI_VERSION),
		class + uverbsName + "/abi_version": fmt.Sprintln(cfg.Device.Card.Identity().ABIVersion),
		class + uverbsName + "/ibdev":       fmt.Sprintln(cfg.Name),
		class + uverbsName + "/dev":         fmt.Sprintf("%d:%d\n", uverbsMajor, uverbsMinor),
	}
	for path, text := range cfg.Device.Sysfs() {
		files["class/infiniband/"+cfg.Name+"/"+path] = text
		if strings.HasPrefix(path, "device/") { // in sysfs, a link to the same directory
			files[class+uverbsName+"/"+path] = text
		}
	}
	for _, node := range cfg.Nodes {
		maps.Copy(files, node.Sysfs)
	}
	return files
}

// writeTree writes files below root, for any user to read: a program may change
// its user.
func writeTree(root string, files map[string]string) error {
	defer unix.Umask(unix.Umask(0))
	for path, text := range files {
		path = filepath.Join(root, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o444); err != nil {
			return err
		}
	}
	return os.Chmod(root, 0o755)
}
