//go:build linux && (amd64 || arm64)

package differential

import (
	"flag"
	"path"
	"strconv"
	"testing"
	"time"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
)

var sampling = flag.Duration("sampling", 10*time.Second, "how long BenchmarkSpeed samples each release of rdma-core")

// measure returns an event for each call and workload, with each contender's nanoseconds for an item.
func (h *host) measure(tb testing.TB, probe string, core testenv.RDMACore, d time.Duration) []event {
	tb.Helper()
	out := must.Try(h.run(tb, core.Env(tb), probe, "speed", h.card, d.String()))(tb)
	events := parse(out)
	requireRelease(tb, events[0].fields["file"], core)
	return events[1:]
}

// BenchmarkSpeed compares the mlx5 provider with each release of libmlx5. It does its own sampling,
// so b.N means nothing to it.
func BenchmarkSpeed(b *testing.B) { hosts[0].reportSpeed(b) }

// BenchmarkInfiniHost is the same for libmthca.
func BenchmarkInfiniHost(b *testing.B) {
	b.Run("tavor", hostNamed("tavor").reportSpeed)
	b.Run("arbel", hostNamed("arbel").reportSpeed)
}

func (h *host) reportSpeed(b *testing.B) {
	probe := buildPlayer(b)
	for _, core := range testenv.RDMACores {
		b.Run(core.Version, func(b *testing.B) {
			for _, e := range h.measure(b, probe, core, *sampling) {
				b.Run(path.Join(e.kind, e.fields["rings"], e.fields["batch"]), e.report)
			}
		})
	}
}

func (e event) report(b *testing.B) {
	ns := func(who string) float64 { return must.Try(strconv.ParseFloat(e.fields[who], 64))(b) }
	b.ReportMetric(0, "ns/op")
	for _, who := range []string{"adverb", "c", "cgo", "verbs"} {
		if e.fields[who] != "" {
			b.ReportMetric(ns(who), "ns/"+who)
		}
	}
	b.ReportMetric(ns("adverb")/ns("c"), "time/c")
	if e.fields["bare"] != "" {
		b.ReportMetric(ns("bare")/ns("c"), "bare-time/c")
	}
}

// The probe itself checks that every call succeeds, and that all read the same.
func TestSpeedComparisonDoesTheSameWork(t *testing.T) {
	probe := buildPlayer(t)
	for name, want := range map[string]int{"default": 21, "tavor": 8, "arbel": 8} {
		if rows := hostNamed(name).measure(t, probe, testenv.RDMA44, time.Millisecond); len(rows) != want {
			t.Errorf("%s: got %d rows, want %d: %v", name, len(rows), want, rows)
		}
	}
}
