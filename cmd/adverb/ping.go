package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
)

type pingOptions struct {
	device, source            string
	port, count, size, tclass int
	interval, timeout, limit  seconds
	quiet, showTime           bool
}

func (a *app) pingCommand() *cobra.Command {
	o := pingOptions{size: probe.MinSize, interval: seconds(time.Second), timeout: seconds(probe.DefaultTimeout)}
	cmd := &cobra.Command{
		Use:   "ping",
		Short: "Measure round trips with the NIC's own timestamps",
		Long: `Measure round trips with the NIC's own timestamps, and split each into the time
in the network (rtt), in the responder and in this host.

With a card, it probes that card from itself. With none, or with -d soft, it
probes one embedded software NIC from another. Ctrl-C ends it with a summary, and
Ctrl-\ prints the figures so far. The exit status is 1 if any probe was lost.`,
		Example: `  adverb ping -c 5
  adverb ping -c 10000 -i 0 -q
  adverb ping -d soft -c 3 -i 0.2 --json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q: ping probes a device of this host, which -d chooses", args[0])
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.ping(cmd.Context(), o) },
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
	deviceFlag(cmd, &o.device, deviceUsage)
	return cmd
}

// pingWindow is how many probes may be in flight. A shorter interval than the
// responder can serve then slows down, rather than cause loss.
const pingWindow = 128

func (a *app) ping(ctx context.Context, o pingOptions) error {
	if o.timeout == 0 {
		return usagef("--timeout must be above 0")
	}
	if o.size < probe.MinSize {
		a.notef("probes are padded to %d bytes, the least that a responder answers", probe.MinSize)
		o.size = probe.MinSize
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second signal kills
	status := make(chan os.Signal, 1)
	signal.Notify(status, syscall.SIGQUIT)
	defer signal.Stop(status)

	near, err := a.openDevice(o.device)
	if err != nil {
		return err
	}
	defer near.close()
	cfg := probe.Config{Source: sourceOf(o.source, o.port), Depth: 2 * pingWindow}
	prober, err := probe.NewProber(near.Device, cfg)
	if err != nil {
		return err
	}
	defer prober.Close() //nolint:errcheck // as device.close

	far := near
	if near.embedded() {
		if far, err = openEmbedded(); err != nil {
			return err
		}
		defer far.close()
		cfg.Source = sourceOf("", 0)
	}
	responder, err := probe.NewResponder(far.Device, cfg)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer serve(responder, fail)()

	req := probe.Request{Target: responder.Endpoint(), Size: o.size, Timeout: time.Duration(o.timeout), TrafficClass: uint8(o.tclass)}
	if limit := prober.MaxSize(req.Target); o.size > limit {
		return usagef("--size %d is above the MTU of %s: a probe is one packet, of at most %d bytes", o.size, near.Info().Name, limit)
	}
	if o.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(o.limit))
		defer cancel()
	}

	report := a.newPingReport(o, near, prober, req)
	series := probe.Series{Request: req, Count: o.count, Interval: time.Duration(o.interval), Window: pingWindow}
	stopStatus := report.printStatusOn(status)
	err = prober.Run(ctx, series, report)
	stopStatus()
	if cause, ok := errors.AsType[responderError](context.Cause(ctx)); ok && err == nil {
		err = cause
	}
	return report.finish(err)
}

// responderError tells the responder's failure from the other reasons to stop.
type responderError struct{ error }

// serve runs r in the background. The function that it returns ends and closes r.
func serve(r *probe.Responder, fail func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := r.Serve(ctx); err != nil {
			fail(responderError{err})
		}
	}()
	return func() {
		cancel()
		<-done
		_ = r.Close() // as device.close
	}
}
