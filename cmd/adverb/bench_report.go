package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/latency"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/perftest"
	"github.com/adverb-rdma/adverb/verbs"
)

// benchListening, benchStart and benchResult are the lines of bench's JSON.
type benchListening struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

type benchStart struct {
	Type          string    `json:"type"`
	Test          string    `json:"test"`
	Device        string    `json:"device"`
	Embedded      bool      `json:"embedded"`
	Peer          string    `json:"peer"`
	Local         string    `json:"local"`
	Remote        string    `json:"remote"`
	Connection    string    `json:"connection"`
	QPs           int       `json:"qps"`
	MTU           verbs.MTU `json:"mtu"`
	Inline        int       `json:"inline"`
	Bidirectional bool      `json:"bidirectional"`
}

type benchResult struct {
	Type       string           `json:"type"`
	Size       int              `json:"size"`
	Iterations int64            `json:"iterations"`
	Peak       float64          `json:"peak_bytes_per_second,omitempty"`
	Average    *float64         `json:"bytes_per_second,omitempty"`
	Rate       float64          `json:"messages_per_second"`
	Lost       int64            `json:"lost,omitempty"`
	Latency    *latency.Summary `json:"latency_ns,omitempty"`
	Split      *perftest.Split  `json:"split,omitempty"`
	Histogram  []latency.Bucket `json:"histogram,omitempty"`
}

// benchReport prints results in perftest's columns. Scripts take any line of five
// fields for a row of bandwidth, so no other line of such a test may have five.
type benchReport struct {
	*app
	opts      *benchOptions
	start     benchStart
	file      *os.File // of --out_json, or nil
	fileIsNew bool
	results   []perftest.Result
	lost      int64
	stamped   bool
	progress  *progressLine
}

const benchRule = "---------------------------------------------------------------------------------------"

// newBenchReport opens any file at once, so that a bad name does not cost a run.
func (a *app) newBenchReport(o *benchOptions) (r *benchReport, err error) {
	r = &benchReport{app: a, opts: o}
	if o.outJSON {
		_, err = os.Lstat(o.outFile)
		r.fileIsNew = errors.Is(err, os.ErrNotExist)
		r.file, err = os.OpenFile(o.outFile, os.O_WRONLY|os.O_CREATE, 0o666)
	}
	return r, err
}

func (r *benchReport) close() {
	r.progress.stop()
	_ = r.file.Close() // which may be nil; finish has reported on it
	if r.fileIsNew && r.results == nil {
		_ = os.Remove(r.opts.outFile) // an empty file would pass for a result
	}
}

func (r *benchReport) watch(p *perftest.Progress) { r.progress = showProgress(r.stderr, p, r.opts) }

func (r *benchReport) table() bool { return !r.json && r.opts.output == "" }

func (r *benchReport) listening(addr net.Addr) (err error) {
	if r.json {
		return r.printJSON(benchListening{"listening", addr.String()})
	}
	if r.table() {
		_, err = fmt.Fprintf(r.stdout, "waiting for a client to connect on %v\n", addr)
	}
	return err
}

func (r *benchReport) started(dev device, s perftest.Setup) error {
	t := &r.opts.test
	r.start = benchStart{
		"start", t.Name(), dev.Info().Name, dev.embedded(), s.Peer, s.Local, s.Remote, t.Type.String(), s.QPs, s.MTU, s.Inline, t.Duplex,
	}
	if r.stamped = s.Stamped; r.json {
		return r.printJSON(r.start)
	}
	if !r.table() {
		return nil
	}
	details := fmt.Sprintf("%v, MTU %d", t.Type, s.MTU)
	if s.QPs > 1 {
		details += fmt.Sprintf(", %d QPs", s.QPs)
	}
	if t.Duplex {
		details += ", both ways"
	}
	if t.Latency && !r.opts.client && t.Op != verbs.OpSend && t.Op != verbs.OpWrite {
		details += "; only the client measures"
	}
	_, err := fmt.Fprintf(r.stdout, "%s on %s (%s) with %s (%s): %s\n", t.Name(), s.Local, dev.describe(), s.Remote, s.Peer, details)
	return err
}

// figure is a column after the size and the iterations.
type figure struct {
	heading, key string // in perftest's table and in its file
	value        float64
	decimals     int
}

func (r *benchReport) figures(res perftest.Result) []figure {
	if l := res.Latency; l != nil {
		usec := func(name, key string, d time.Duration) figure {
			return figure{name + "[usec]", cmp.Or(key, name), float64(d) / float64(time.Microsecond), 2}
		}
		if r.opts.test.Duration > 0 {
			return []figure{usec("t_avg", "", l.Mean), {"tps average", "tps_average", res.Rate, 2}}
		}
		return []figure{
			usec("t_min", "", l.Min), usec("t_max", "", l.Max), usec("t_typical", "", l.P50), usec("t_avg", "", l.Mean),
			usec("t_stdev", "", l.StdDev), usec("99% percentile", "percentile_99", l.P99), usec("99.9% percentile", "percentile_99.9", l.P999),
		}
	}
	unit, name, decimals := float64(r.opts.test.Unit), "[MiB/sec]", 2
	if r.opts.gbits {
		name = "[Gb/sec]"
	}
	if res.Average/unit < 0.1 {
		decimals = 6
	}
	return []figure{
		{"BW peak" + name, "BW_peak", res.Peak / unit, decimals},
		{"BW average" + name, "BW_average", res.Average / unit, decimals},
		{"MsgRate[Mpps]", "MsgRate", res.Rate / 1e6, 6},
	}
}

func (r *benchReport) measured(res perftest.Result) (err error) {
	defer r.progress.hide()()
	first := r.results == nil
	if r.opts.test.Endless {
		r.results = r.results[:0]
	}
	r.results = append(r.results, res)
	r.lost += res.Lost
	switch {
	case r.json:
		line := benchResult{"result", res.Size, res.Iterations, res.Peak, nil, res.Rate, res.Lost, res.Latency, res.Split, res.Histogram}
		if res.Latency == nil {
			line.Average = &res.Average
		}
		err = r.printJSON(line)
	case r.opts.output == "bandwidth":
		_, err = fmt.Fprintf(r.stdout, "%f\n", res.Average/float64(r.opts.test.Unit))
	case r.opts.output == "message_rate":
		_, err = fmt.Fprintf(r.stdout, "%f\n", res.Rate/1e6)
	case r.opts.output == "latency":
		_, err = fmt.Fprintf(r.stdout, "%f\n", float64(res.Latency.Mean)/float64(time.Microsecond))
	default:
		err = r.printRow(res, first)
	}
	return err
}

func (r *benchReport) printRow(res perftest.Result, first bool) error {
	heading, row := " #bytes     #iterations", fmt.Sprintf(" %-10d %-11d", res.Size, res.Iterations)
	for _, f := range r.figures(res) {
		heading += "   " + f.heading
		row += fmt.Sprintf("   %-*.*f", len(f.heading), f.decimals, f.value)
	}
	if first {
		fmt.Fprintf(r.stdout, "%s\n%s\n", benchRule, heading)
	}
	_, err := fmt.Fprintln(r.stdout, strings.TrimRight(row, " "))
	return err
}

// finish ends the output, and returns an error for any loss.
func (r *benchReport) finish() error {
	r.progress.stop()
	if r.results == nil {
		return nil
	}
	if r.table() {
		fmt.Fprintln(r.stdout, benchRule)
		r.printSplits()
		if res := r.results[0]; len(r.results) == 1 && res.Latency != nil {
			fmt.Fprintln(r.stdout, "\nlatency histogram")
			latency.Draw(r.stdout, res.Histogram)
		}
	}
	if r.stamped && r.opts.output == "" && slices.ContainsFunc(r.results, func(res perftest.Result) bool { return res.Split == nil }) {
		r.notef("no split between NIC and host: the counter of %s could not be matched to the host's clock", r.start.Device)
	}
	if err := r.writeFile(); err != nil || r.lost == 0 {
		return err
	}
	return fmt.Errorf("%d of the peer's messages never came, and %v does not send them again: the figures are for the rest. Check that both ends have the same -n, or lower -t",
		r.lost, r.opts.test.Type)
}

func (r *benchReport) printSplits() {
	const format = "%-9v%10s%10s%10s%10s%10s\n"
	headed := false
	for _, res := range r.results {
		s := res.Split
		if s == nil {
			continue
		}
		if !headed {
			fmt.Fprintf(r.stdout, "\nsplit at the NIC's timestamps\n"+format, "bytes", "nic p50", "nic p99", "host p50", "host p99", "within")
			headed = true
		}
		fmt.Fprintf(r.stdout, format, res.Size, latency.Format(s.NIC.P50), latency.Format(s.NIC.P99),
			latency.Format(s.Host.P50), latency.Format(s.Host.P99), latency.Format(s.Bound))
	}
}

// writeFile writes the last result in the form of perftest's --out_json.
func (r *benchReport) writeFile() error {
	if r.file == nil {
		return nil
	}
	res := r.results[len(r.results)-1]
	results := map[string]any{"MsgSize": res.Size, "n_iterations": res.Iterations}
	for _, f := range r.figures(res) {
		results[f.key] = json.Number(fmt.Sprintf("%.*f", f.decimals, f.value))
	}
	info := map[string]any{
		"test": r.start.Test, "Device": r.start.Device, "Number_of_qps": r.start.QPs, "Connection_type": r.start.Connection, "Mtu": r.start.MTU,
	}
	_ = r.file.Truncate(0) // a pipe or a terminal has nothing to drop
	out := json.NewEncoder(r.file)
	out.SetIndent("", "  ")
	return cmp.Or(out.Encode(map[string]any{"test_info": info, "results": results}), r.file.Close())
}
