package stock

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
)

// BenchmarkWriteBandwidth runs two stock ib_write_bw processes, then loopback TCP,
// both with 1 MiB messages. It reports the best round of each.
func BenchmarkWriteBandwidth(b *testing.B) {
	const size, messages = 1 << 20, 2000
	var rdma, tcp float64
	for b.Loop() {
		report := perftest(b, setting{testenv.RDMA44, true}, fmt.Sprintf("ib_write_bw -s %d -n %d -N --report_gbits", size, messages))
		gbits := must.Try(strconv.ParseFloat(report[3], 64))(b)
		rdma = max(rdma, gbits)
		tcp = max(tcp, tcpGbits(b, size, messages))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rdma, "Gbit/s")
	b.ReportMetric(tcp, "tcp-Gbit/s")
	b.ReportMetric(rdma/tcp, "ratio")
}

// firstRelease is the commit against which adverb run's speed is stated.
const firstRelease = "e057147"

// buildRelease builds that commit's command from the repository's history.
func buildRelease(b *testing.B) string {
	dir := b.TempDir()
	if exec.Command(testenv.Program(b, "git", "git"), "cat-file", "-e", firstRelease).Run() != nil {
		b.Skip("needs a clone with the whole history")
	}
	build := exec.Command("bash", "-eo", "pipefail", "-c", `git -C ../../.. archive $0 | tar -xC "$1"; go -C "$1" build ./cmd/adverb`, firstRelease, dir)
	output(b, build)
	return filepath.Join(dir, "adverb")
}

// BenchmarkWritesBesideRelease runs two stock ib_write_bw processes under each command in turn. It
// reports the best round of each.
func BenchmarkWritesBesideRelease(b *testing.B) {
	commands := []string{testenv.Adverb(b), buildRelease(b)}
	program := testenv.Program(b, "ib_write_bw", "perftest")
	for size, messages := range map[int]int{64: 100_000, 64 << 10: 10_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			var best [2]float64
			for b.Loop() {
				for i, command := range commands {
					cmd := pair(b, nil, program, fmt.Sprintf("-F -N -s %d -n %d", size, messages))
					cmd.Path = command
					// That release now and then takes a torn doorbell record, and loses its round.
					out, _ := cmd.Output()
					if row := perftestRow(string(out)); row != nil {
						best[i] = max(best[i], must.Try(strconv.ParseFloat(row[4], 64))(b))
					}
				}
			}
			if best[0] == 0 || best[1] == 0 {
				b.Skipf("one command finished no round; their best were %v Mpps", best)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000/best[0], "ns/write")
			b.ReportMetric(1000/best[1], "ns/release-write")
			b.ReportMetric(best[0]/best[1], "speed/release")
		})
	}
}

func tcpGbits(b *testing.B, size, messages int) float64 {
	l := must.Try(net.Listen("tcp", "127.0.0.1:0"))(b)
	defer l.Close()
	sender := must.Try(net.Dial("tcp", l.Addr().String()))(b)
	receiver := must.Try(l.Accept())(b)
	defer receiver.Close()
	out, in := make([]byte, size), make([]byte, size)
	start := time.Now()
	go func() {
		defer sender.Close()
		for i := range out { // Untouched pages would all be the one zero page.
			out[i] = byte(i)
		}
		for range messages {
			_, _ = sender.Write(out) // The receiver reports a failure.
		}
	}()
	for range messages {
		must.Try(io.ReadFull(receiver, in))(b)
	}
	return float64(8*size*messages) / float64(time.Since(start))
}

// BenchmarkIdle reports the share of a core that each command's supervisor takes, a second at a time,
// while a program holds a connected QP and does nothing.
func BenchmarkIdle(b *testing.B) {
	program := testenv.RDMA44.Compile(b, "testdata/idle.c")
	ours, release := startIdle(b, testenv.Adverb(b), program), startIdle(b, buildRelease(b), program)
	ourStart, releaseStart := cpuTime(b, ours), cpuTime(b, release)
	for b.Loop() {
		time.Sleep(time.Second)
	}
	ourTime, releaseTime := float64(cpuTime(b, ours)-ourStart), float64(cpuTime(b, release)-releaseStart)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*ourTime/float64(b.Elapsed()), "%core")
	b.ReportMetric(100*releaseTime/float64(b.Elapsed()), "release-%core")
	b.ReportMetric(ourTime/releaseTime, "cpu/release")
}

// startIdle runs the program under a command until the benchmark ends, and returns the supervisor's pid.
func startIdle(b *testing.B, command, program string) int {
	cmd := testenv.Supervised(b, nil, program)
	cmd.Path = command
	must.Try(cmd.StdinPipe())(b) // The program waits for its end.
	stdout := must.Try(cmd.StdoutPipe())(b)
	must.Succeed(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() }) // The end of the context has killed it.
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		b.Fatalf("read %q, %v", line, err)
	}
	return cmd.Process.Pid
}

// cpuTime sums the scheduler's own count, since ticks miss short bursts.
func cpuTime(b *testing.B, pid int) (total time.Duration) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range paths {
		var ran time.Duration
		text, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(text), &ran)
		total += ran
	}
	if total == 0 {
		b.Skip("needs a kernel with CONFIG_SCHED_INFO")
	}
	return total
}
