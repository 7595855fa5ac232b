package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// metrics is one run of a benchmark, by unit.
type metrics map[string]float64

// results is what go test has printed.
type results struct {
	cpu  string
	runs map[string][]metrics
}

func newResults() *results { return &results{runs: map[string][]metrics{}} }

// resultLine matches a benchmark's name, without GOMAXPROCS, and its metrics.
var resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?[ \t]+\d+[ \t]+(.*)$`)

func (rs *results) parse(output string) {
	if _, rest, found := strings.Cut(output, "\ncpu: "); found {
		rs.cpu, _, _ = strings.Cut(rest, "\n")
	}
	for _, match := range resultLine.FindAllStringSubmatch(output, -1) {
		m := metrics{}
		for fields := strings.Fields(match[2]); len(fields) >= 2; fields = fields[2:] {
			if value, err := strconv.ParseFloat(fields[0], 64); err == nil {
				m[fields[1]] = value
			}
		}
		rs.runs[match[1]] = append(rs.runs[match[1]], m)
	}
}

// median returns the run with the row's median figure, or nil if any lacks that.
func (rs *results) median(r row) metrics {
	runs := slices.SortedFunc(slices.Values(rs.runs[r.benchmark]), func(a, b metrics) int {
		return cmp.Compare(a[r.figure], b[r.figure])
	})
	if len(runs) == 0 || runs[0][r.figure] == 0 {
		return nil
	}
	return runs[len(runs)/2]
}

func (r row) isSpeed() bool { return strings.HasPrefix(r.figure, "speed/") }

func (r row) misses(figure float64) bool {
	return r.isSpeed() && figure < r.target || !r.isSpeed() && figure > r.target
}

// targetCell gives the target, and whether a run misses it.
func (r row) targetCell(m metrics) string {
	switch {
	case r.target == 0:
		return ""
	case r.misses(m[r.figure]) && m[r.bare] != 0 && r.misses(m[r.bare]):
		return fmt.Sprintf("%g, **missed**, as by the bare loop", r.target)
	case r.misses(m[r.figure]):
		return fmt.Sprintf("%g, **missed**", r.target)
	}
	return fmt.Sprint(r.target)
}

func (r row) ratioCell(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	text := fmt.Sprintf("%.2f", ratio)
	if ratio < 0.1 || text == fmt.Sprintf("%.2f", r.target) && ratio != r.target { // It must show on which side it is.
		text = fmt.Sprintf("%.3f", ratio)
	}
	if measure, _, _ := strings.Cut(r.figure, "/"); measure == "speed" || measure == "time" {
		return text + " of the " + measure
	}
	return text
}

// cell gives one of a run's metrics.
func (m metrics) cell(unit string) string {
	if strings.HasPrefix(unit, "ns/") {
		return timeCell(m[unit])
	}
	return fmt.Sprintf("%.3g", m[unit])
}

func timeCell(ns float64) string {
	if ns < 100 {
		return fmt.Sprintf("%.1fns", ns)
	}
	threeDigits, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", ns), 64) // It has just been printed as a number.
	return time.Duration(threeDigits).String()
}

func (rs *results) tables() (string, error) {
	var text strings.Builder
	for _, t := range tables {
		if t.baseline == "" {
			fmt.Fprintf(&text, "| %s | adverb | Target |\n|---|--:|--:|\n", t.title)
		} else {
			fmt.Fprintf(&text, "| %s | adverb | %s | Ratio | Target | A bare loop |\n|---|--:|--:|--:|--:|--:|\n", t.title, t.baseline)
		}
		for _, r := range t.rows {
			m := rs.median(r)
			switch figure := m[r.figure]; {
			case m == nil:
				return "", fmt.Errorf("benchmark %s gave no %s; run it with -v to see what it lacks", r.benchmark, r.figure)
			case t.baseline == "":
				fmt.Fprintf(&text, "| %s | %.3g | %s |\n", r.work, figure, r.targetCell(m))
			default:
				fmt.Fprintf(&text, "| %s | %s | %s | %s | %s | %s |\n", r.work, m.cell(r.ours), m.cell(r.baseline),
					r.ratioCell(figure), r.targetCell(m), r.ratioCell(m[r.bare]))
			}
		}
		text.WriteString("\n")
	}
	return text.String(), nil
}
