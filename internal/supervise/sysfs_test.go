//go:build linux && (amd64 || arm64)

package supervise

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/adverb-rdma/adverb/internal/nic"
	"github.com/adverb-rdma/adverb/internal/nic/fabric"
	"github.com/adverb-rdma/adverb/internal/nic/kernel"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
)

// Any file would lag as a counter does, and the port's state is the easiest to change.
func TestFilesLagByAtMost100msUnderEndlessTraffic(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		host := kernel.NewHost()
		n := must.Try(nic.New(nic.Config{Name: "mlx5_0", Host: host, Fabric: fabric.New()}))(t)
		defer n.Close()
		files := must.Try(newLiveSysfs(dir, &Config{Host: host, Warn: t.Errorf}))(t)
		stop := make(chan struct{})
		defer time.Sleep(time.Second) // The last wait for a lull must end within the test.
		defer close(stop)
		go files.follow(stop)

		n.SetLink(false)
		for range 100 {
			files.markStale()
			time.Sleep(time.Millisecond)
		}
		synctest.Wait()
		state := must.Try(os.ReadFile(filepath.Join(dir, "class/infiniband/mlx5_0/ports/1/state")))(t)
		if got := strings.TrimSpace(string(state)); got != "1: DOWN" {
			t.Errorf("after 100 ms the state is %q", got)
		}
	})
}
