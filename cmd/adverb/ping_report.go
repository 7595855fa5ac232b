package main

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/latency"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
)

// probeLine is a line of ping's JSON. Only the types "probe" and "late" have times.
type probeLine struct {
	Type      string         `json:"type"`
	Seq       int            `json:"seq"`
	SentAt    time.Time      `json:"sent_at,omitzero"`
	RTT       *time.Duration `json:"rtt_ns,omitempty"`
	Responder *time.Duration `json:"responder_ns,omitempty"`
	Host      *time.Duration `json:"host_ns,omitempty"`
	Reason    string         `json:"reason,omitempty"`
}

// pingSummary is the last line. Sent is Received + Lost + InFlight.
type pingSummary struct {
	Type        string           `json:"type"`
	Device      string           `json:"device"`
	Embedded    bool             `json:"embedded"`
	Timestamps  probe.Stamps     `json:"timestamps"`
	Source      string           `json:"source"`
	Target      string           `json:"target"`
	Size        int              `json:"size"`
	Sent        int              `json:"sent"`
	Received    int              `json:"received"`
	Lost        int              `json:"lost"`
	LossPercent float64          `json:"loss_percent"`
	InFlight    int              `json:"in_flight"`
	Late        int              `json:"late"`
	Duplicates  int              `json:"duplicates"`
	Discarded   int              `json:"discarded"`
	Elapsed     time.Duration    `json:"elapsed_ns"`
	ClockOffset *time.Duration   `json:"clock_offset_ns,omitempty"`
	RTT         *latency.Summary `json:"rtt_ns,omitempty"`
	Responder   *latency.Summary `json:"responder_ns,omitempty"`
	Host        *latency.Summary `json:"host_ns,omitempty"`
	Histogram   []latency.Bucket `json:"histogram,omitempty"`
	Warnings    []string         `json:"warnings,omitempty"`
	Error       string           `json:"error,omitempty"`
}

// pingReport counts and prints what becomes of a series of probes.
type pingReport struct {
	*app
	opts  pingOptions
	start time.Time

	mu                   sync.Mutex // against the status line
	sum                  pingSummary
	rtt, responder, host *latency.Recorder
}

// newPingReport prints the heading and any warnings.
func (a *app) newPingReport(o pingOptions, dev device, prober *probe.Prober, req probe.Request) *pingReport {
	r := &pingReport{
		app: a, opts: o,
		rtt: latency.NewRecorder(), responder: latency.NewRecorder(), host: latency.NewRecorder(),
		sum: pingSummary{
			Type: "summary", Device: dev.Info().Name, Embedded: dev.embedded(), Timestamps: prober.Stamps(),
			Source: prober.Endpoint().GID.Addr().String(), Target: req.Target.GID.Addr().String(), Size: req.Size,
		},
	}
	clock := "NIC"
	if prober.Stamps() == probe.HostStamps {
		clock = "host"
		r.warn(r.sum.Device + " has no NIC clock, so times come from the host's, and rtt includes its delays")
	} else if offset, bound, err := dev.ClockOffset(); err == nil {
		r.sum.ClockOffset = &offset
		r.warn(offsetWarning(r.sum.Device, offset, bound))
	}
	if !a.json {
		path := r.sum.Device + ", to itself"
		if dev.embedded() {
			path = "embedded software NICs"
		}
		fmt.Fprintf(a.stdout, "PING %s from %s (%s): %d bytes, %s timestamps\n", r.sum.Target, r.sum.Source, path, req.Size, clock)
	}
	r.start = time.Now()
	return r
}

func (r *pingReport) warn(text string) {
	if text != "" {
		r.sum.Warnings = append(r.sum.Warnings, text)
		r.warnf("%s", text)
	}
}

// Sent is part of probe.Observer.
func (r *pingReport) Sent(seq int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sum.Sent = seq
}

// Result is part of probe.Observer.
func (r *pingReport) Result(seq int, res probe.Result) error {
	r.count(res)
	switch {
	case r.opts.quiet:
		return nil
	case r.json:
		return r.printJSON(lineOf(seq, res))
	}
	var prefix string
	if r.opts.showTime && !res.SentAt.IsZero() {
		prefix = "[" + res.SentAt.UTC().Format(nanoTime) + "] "
	}
	_, err := fmt.Fprintln(r.stdout, prefix+r.describe(seq, res))
	return err
}

func (r *pingReport) count(res probe.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch res.Outcome {
	case probe.Answered:
		r.sum.Received++
		r.rtt.Record(res.Network)
		r.responder.Record(res.Responder)
		r.host.Record(res.Host)
	case probe.Discarded:
		r.sum.Received++
		r.sum.Discarded++
	case probe.Lost:
		r.sum.Lost++
	case probe.Late:
		r.sum.Late++
	case probe.Duplicate:
		r.sum.Duplicates++
	case probe.Failed: // ends the series instead
	}
}

func lineOf(seq int, res probe.Result) probeLine {
	line := probeLine{Type: res.Outcome.String(), Seq: seq, SentAt: res.SentAt.UTC()}
	if res.Outcome == probe.Answered {
		line.Type = "probe"
	}
	if res.Err != nil {
		line.Reason = res.Err.Error()
	} else if res.Outcome == probe.Answered || res.Outcome == probe.Late {
		line.RTT, line.Responder, line.Host = &res.Network, &res.Responder, &res.Host
	}
	return line
}

func (r *pingReport) describe(seq int, res probe.Result) string {
	if res.Outcome == probe.Lost {
		return fmt.Sprintf("no reply from %s: seq=%d, after %s", r.sum.Target, seq, latency.Format(time.Duration(r.opts.timeout)))
	}
	text := fmt.Sprintf("reply from %s: seq=%d", r.sum.Target, seq)
	switch {
	case res.Outcome == probe.Duplicate:
		return text + " (DUP!)"
	case res.Err != nil:
		text += fmt.Sprintf(" discarded: %v", res.Err)
	default:
		text += fmt.Sprintf(" rtt=%s responder=%s host=%s",
			latency.Format(res.Network), latency.Format(res.Responder), latency.Format(res.Host))
	}
	if res.Outcome == probe.Late {
		text += " (LATE)"
	}
	return text
}

func (r *pingReport) summary() pingSummary {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sum
	s.InFlight, s.Elapsed = s.Sent-s.Received-s.Lost, time.Since(r.start)
	if s.Lost > 0 {
		s.LossPercent = 100 * float64(s.Lost) / float64(s.Received+s.Lost)
	}
	s.RTT, s.Responder, s.Host, s.Histogram = r.rtt.Summary(), r.responder.Summary(), r.host.Summary(), r.rtt.Buckets()
	return s
}

// printStatusOn writes the figures so far to stderr at each signal, until stopped.
func (r *pingReport) printStatusOn(signals <-chan os.Signal) (stop func()) {
	quit := make(chan struct{})
	go func() {
		for {
			select {
			case <-quit:
				return
			case <-signals:
			}
			s := r.summary()
			text := s.counts()
			if s.RTT != nil {
				text += fmt.Sprintf(", rtt p50 %s, p99 %s", latency.Format(s.RTT.P50), latency.Format(s.RTT.P99))
			}
			fmt.Fprintln(r.stderr, text)
		}
	}()
	return func() { quit <- struct{}{} }
}

// finish prints the summary of a series that ended with err, and returns the
// command's error.
func (r *pingReport) finish(err error) error {
	s := r.summary()
	if err != nil {
		s.Error = err.Error()
	}
	if r.json {
		_ = r.printJSON(s) // stdout keeps the error
	} else {
		r.printSummary(s)
	}
	switch {
	case err != nil:
		return err
	case s.Lost > 0 || s.Received == 0:
		return exitError(exitFailure)
	case s.RTT == nil:
		return fmt.Errorf("every sample was discarded, so nothing was measured: 'adverb clock -d %s' shows the clock", s.Device)
	}
	return nil
}

func (s pingSummary) counts() string {
	text := fmt.Sprintf("%d sent, %d received, %s%% loss", s.Sent, s.Received, formatPercent(s.LossPercent))
	for _, extra := range []struct {
		n    int
		what string
	}{{s.Late, "late"}, {s.Duplicates, "duplicated"}, {s.Discarded, "discarded"}, {s.InFlight, "still in flight"}} {
		if extra.n > 0 {
			text += fmt.Sprintf(", %d %s", extra.n, extra.what)
		}
	}
	return text
}

// formatPercent keeps four significant digits, so that rare loss is not 0%.
func formatPercent(p float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(p, 'g', 4, 64), 64) // parses what it made
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (r *pingReport) printSummary(s pingSummary) {
	w := r.stdout
	fmt.Fprintf(w, "\n--- %s ping statistics ---\n%s, time %s\n", s.Target, s.counts(), latency.Format(s.Elapsed))
	if s.RTT == nil {
		return
	}
	fmt.Fprintf(w, "%-9s%10s%10s%10s%10s%10s%10s%10s\n", "", "min", "mean", "p50", "p90", "p99", "p99.9", "max")
	row := func(name string, t *latency.Summary) {
		fmt.Fprintf(w, "%-9s", name)
		for _, d := range []time.Duration{t.Min, t.Mean, t.P50, t.P90, t.P99, t.P999, t.Max} {
			fmt.Fprintf(w, "%10s", latency.Format(d))
		}
		fmt.Fprintln(w)
	}
	row("rtt", s.RTT)
	row("responder", s.Responder)
	row("host", s.Host)
	fmt.Fprintln(w, "\nrtt histogram")
	latency.Draw(w, s.Histogram)
}
