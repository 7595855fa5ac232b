package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
)

type pingOptions struct {
	device, source, listen, pcap string
	flows                        int
	oneWay                       bool
	port, count, size, tclass    int
	interval, timeout, limit     seconds
	quiet, showTime              bool
}

func (a *app) pingCommand() *cobra.Command {
	o := pingOptions{size: probe.MinSize, interval: seconds(time.Second), timeout: seconds(probe.DefaultTimeout)}
	cmd := &cobra.Command{
		Use:   "ping [HOST | --listen ADDRESS]",
		Short: "Measure round trips with the NIC's own timestamps",
		Long: `Measure round trips with the NIC's own timestamps, and split each into the time
in the network (rtt), in the responder and in this host.

HOST must run 'adverb ping --listen' or 'adverb agent'. Either end may be a card,
rxe, or an embedded software NIC. The prober first asks HOST for its QP over UDP
port 18791, or over the port in HOST:PORT.

Without HOST, a card is probed from itself, or one embedded NIC from another.
Ctrl-C ends it with a summary, and Ctrl-\ prints the figures so far. The exit
status is 1 if any probe was lost.`,
		Example: `  adverb ping -c 5
  adverb ping --listen 192.0.2.7
  adverb ping 192.0.2.7 -c 10000 -i 0 -q
  adverb ping 192.0.2.7 -c 640 -i 0.01 -q --flows 64`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			if !cmd.Flags().Changed("listen") {
				return a.ping(ctx, o, args)
			}
			if len(args) > 0 {
				return usagef("--listen answers probes, so it takes no HOST")
			}
			for _, name := range proberFlags {
				if cmd.Flags().Changed(name) {
					return usagef("--%s is for the end that probes, not for --listen", name)
				}
			}
			return a.listen(ctx, o)
		},
	}
	f := cmd.Flags()
	f.VarP(count{&o.count, 1, math.MaxInt32}, "count", "c", "stop after `N` probes")
	f.VarP(&o.interval, "interval", "i", "wait `SECONDS` between probes; 0 sends each when the last has ended")
	f.VarP(count{&o.size, 0, math.MaxInt32}, "size", "s", "send `BYTES` in each probe, up to the MTU")
	f.VarP(&o.timeout, "timeout", "W", "count a probe as lost after `SECONDS`")
	f.VarP(&o.limit, "deadline", "w", "stop after `SECONDS`")
	f.VarP(count{&o.tclass, 0, math.MaxUint8}, "tclass", "Q", "set the traffic class (DSCP and ECN) to `N`")
	f.StringVarP(&o.source, "source", "I", "", "send from this `ADDRESS` or network interface")
	f.Var(count{&o.port, 1, math.MaxUint8}, "port", "send from port `N` of the device")
	f.BoolVarP(&o.quiet, "quiet", "q", false, "print only the summary")
	f.BoolVarP(&o.showTime, "timestamps", "D", false, "start each line with the time that the probe left")
	f.StringVar(&o.listen, "listen", "", "answer probes, and lookups on `ADDRESS` or ADDRESS:PORT")
	f.BoolVar(&o.oneWay, "one-way", false, "also give the delay in each direction, from the two wall clocks")
	f.Var(count{&o.flows, 1, maxFlows}, "flows", "spread the probes over `N` flow labels, and report each")
	f.StringVar(&o.pcap, "pcap", "", "write the embedded NIC's packets to `FILE`")
	deviceFlag(cmd, &o.device, deviceUsage)
	return cmd
}

var proberFlags = []string{"count", "interval", "size", "timeout", "tclass", "timestamps", "one-way", "flows"}

// untilSignal returns a context that SIGINT or SIGTERM ends. A second signal kills.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// withLimit ends ctx after limit, unless that is zero.
func withLimit(ctx context.Context, limit seconds) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(limit))
}

// pingWindow is how many probes may be in flight. A shorter interval than the
// responder can serve then slows down, rather than cause loss.
const pingWindow = 128

func (a *app) ping(ctx context.Context, o pingOptions, hosts []string) error {
	if o.timeout == 0 {
		return usagef("--timeout must be above 0")
	}
	if o.count > 0 && o.count < o.flows {
		return usagef("--count is for all flows together, so %d would leave some of the %d unprobed", o.count, o.flows)
	}
	if o.size < probe.MinSize {
		a.notef("probes are padded to %d bytes, the least that a responder answers", probe.MinSize)
		o.size = probe.MinSize
	}
	status := make(chan os.Signal, 1)
	signal.Notify(status, syscall.SIGQUIT)
	defer signal.Stop(status)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	target, choice := &pingTarget{timeout: time.Duration(o.timeout)}, deviceChoice{name: o.device, pcap: o.pcap}
	source := sourceOf(o.source, o.port)
	if len(hosts) > 0 {
		if err := target.find(ctx, hosts[0]); err != nil {
			return err
		}
		target.steer(&choice, source)
	}
	near, err := a.open(choice)
	if err != nil {
		return err
	}
	defer near.close()
	if target.remote() {
		source = near.source(source, choice.addr)
	}
	cfg := probe.Config{Source: source, Depth: 2 * pingWindow}
	prober, err := probe.NewProber(near.Device, cfg)
	if err != nil {
		return err
	}
	defer prober.Close() //nolint:errcheck // as device.close
	if !target.remote() {
		stop, err := target.startLocal(near, cfg, fail)
		if err != nil {
			return err
		}
		defer stop()
	}
	if limit := prober.MaxSize(target.endpoint()); o.size > limit {
		return usagef("--size %d is above the MTU of %s or of the responder: a probe is one packet, of at most %d bytes", o.size, near.Info().Name, limit)
	}
	ctx, cancel := withLimit(ctx, o.limit)
	defer cancel()

	report := a.newPingReport(o, near, prober, target)
	stopStatus := report.printStatusOn(status)
	err = prober.Run(ctx, probe.Series{
		Request: probe.Request{Size: o.size, Timeout: time.Duration(o.timeout), TrafficClass: uint8(o.tclass)},
		Count:   o.count, Interval: time.Duration(o.interval), Window: pingWindow,
		FlowLabels: report.flows.labels(), Retarget: target.endpoint,
	}, report)
	stopStatus()
	if cause, ok := errors.AsType[responderError](context.Cause(ctx)); ok && err == nil {
		err = cause
	}
	return report.finish(cmp.Or(err, near.finish()))
}
