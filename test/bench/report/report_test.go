package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/adverb-rdma/adverb/internal/testutil/must"
)

// madeUp returns three runs of every row's benchmark, in which the figure is 2, 0.25 and 0.5.
func madeUp() *results {
	var out strings.Builder
	out.WriteString("goos: linux\ncpu: A <CPU>\n")
	figures := map[string][]string{}
	for _, t := range tables {
		for _, r := range t.rows {
			figures[r.benchmark] = append(figures[r.benchmark], r.figure)
			if r.ours != "" {
				figures[r.benchmark] = append(figures[r.benchmark], "\t12.34 "+r.ours+"\t123456 "+r.baseline)
			}
		}
	}
	for name, units := range figures {
		for _, figure := range []string{"2", "0.25", "0.5"} {
			fmt.Fprintf(&out, "Benchmark%s-2 \t 7", name)
			for _, unit := range units {
				if !strings.HasPrefix(unit, "\t") {
					unit = "\t" + figure + " " + unit
				}
				out.WriteString(unit)
			}
			out.WriteString("\n")
		}
	}
	rs := newResults()
	rs.parse(out.String())
	return rs
}

func TestTablesJudgeTheMedianRun(t *testing.T) {
	text := must.Try(madeUp().tables())(t)
	for _, want := range []string{
		"| `Poll` of 16 | 12.3ns | 123µs | 0.50 of the time | 0.35, **missed** |  |\n",
		"| `PostRecv` of 16 | 12.3ns | 123µs | 0.50 of the time | 0.6 |  |\n",
		"four in flight | 12.3ns | 123µs | 0.50 of the speed | 0.9, **missed** |  |\n",
		"without loss | 12.3ns | 123µs | 0.50 of the speed | 0.3 |  |\n",
		"System calls on files | 12.3 | 1.23e+05 | 0.50 | 1 |  |\n",
		"of those ends | 0.5 | 32 |\n",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the tables lack %q:\n%s", want, text)
		}
	}
}

func TestRatioNearItsTargetShowsItsSide(t *testing.T) {
	if got := (row{figure: "time/c", target: 0.45}).ratioCell(0.453); got != "0.453 of the time" {
		t.Errorf("got %q", got)
	}
}

func TestSkippedBenchmarkIsAnError(t *testing.T) {
	rs := madeUp()
	delete(rs.runs, "Send64")
	if _, err := rs.tables(); err == nil || !strings.Contains(err.Error(), "benchmark Send64") {
		t.Errorf("got %v", err)
	}
}

func TestChartIsXML(t *testing.T) {
	var chart struct {
		Text []string `xml:"text"`
	}
	must.Succeed(t, xml.Unmarshal([]byte(madeUp().chart()), &chart))
	if text := strings.Join(chart.Text, "\n"); !strings.Contains(text, "0.50: 12.3 of") || !strings.Contains(text, "A <CPU>") {
		t.Errorf("the chart says:\n%s", text)
	}
}

func TestManualHasAPlaceForTheTables(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	must.Succeed(t, os.WriteFile(path, must.Try(os.ReadFile(filepath.Join("../../..", manualPath)))(t), 0o600))
	must.Succeed(t, replaceTables(path, "new\n"))
	if page := string(must.Try(os.ReadFile(path))(t)); !strings.Contains(page, tablesBegin+"new\n"+tablesEnd+"\n#") {
		t.Errorf("the page is now:\n%s", page)
	}
}
