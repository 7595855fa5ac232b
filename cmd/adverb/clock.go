package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/latency"
	"github.com/adverb-rdma/adverb/verbs"
)

func (a *app) clockCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "clock",
		Short: "Show a NIC's clock, save a snapshot of it, or convert raw stamps",
		Long: `Show a NIC's clock: its time, its offset from the host's, its frequency, how long
a snapshot stays current, and the clock page itself.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return a.showClock(name) },
	}
	deviceFlag(cmd, &name, deviceUsage)

	save := &cobra.Command{
		Use:   "save FILE",
		Short: "Save a snapshot of the clock, to convert raw stamps with later",
		Long:  "Save a snapshot of the clock as JSON, to convert raw stamps with later. FILE may be -.",
		Args:  needFile(cobra.MaximumNArgs(1), "name the file to write, or - for standard output"),
		RunE:  func(_ *cobra.Command, args []string) error { return a.saveClock(name, args[0]) },
	}

	var hex bool
	convert := &cobra.Command{
		Use:   "convert SNAPSHOT [STAMP...]",
		Short: "Convert raw stamps to wall time with a saved snapshot",
		Long: `Convert raw stamps to wall time with a saved snapshot. It needs no device.

A stamp is decimal, or hexadecimal after 0x. With no STAMP, they are read from
standard input, one a line; blank lines and comments after # are skipped.`,
		Args: needFile(cobra.ArbitraryArgs, "name a snapshot that 'adverb clock save' wrote"),
		RunE: func(_ *cobra.Command, args []string) error { return a.convert(args[0], args[1:], hex) },
	}
	convert.Flags().BoolVarP(&hex, "hex", "x", false, "read stamps as hexadecimal even without 0x")

	cmd.AddCommand(save, convert)
	return cmd
}

func needFile(rest cobra.PositionalArgs, missing string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New(missing)
		}
		return rest(cmd, args)
	}
}

type clockReport struct {
	Device      string         `json:"device"`
	Embedded    bool           `json:"embedded"`
	RealTime    bool           `json:"real_time"`
	Time        time.Time      `json:"time,omitzero"`
	Ticks       *uint64        `json:"ticks,omitempty,string"`
	Offset      *time.Duration `json:"offset_ns,omitempty"`
	OffsetBound *time.Duration `json:"offset_bound_ns,omitempty"`
	Hz          float64        `json:"hz"`
	NominalHz   uint64         `json:"nominal_hz"`
	MaxAge      time.Duration  `json:"max_age_ns"`
	Snapshot    verbs.Clock    `json:"snapshot"`
}

// snapshot reads the clock page, waiting out an update.
func snapshot(dev device) (verbs.Clock, error) {
	for deadline := time.Now().Add(time.Second); ; time.Sleep(time.Millisecond) {
		c, err := dev.Clock()
		if !errors.Is(err, verbs.ErrClockBusy) {
			return c, err
		}
		if time.Now().After(deadline) {
			return c, fmt.Errorf("the clock page of %s stayed mid-update for a second: look for driver errors in the kernel's log", dev.Info().Name)
		}
	}
}

func (a *app) showClock(name string) error {
	dev, err := a.openDevice(name)
	if err != nil {
		return err
	}
	defer dev.close()
	c, err := snapshot(dev)
	if err != nil {
		return err
	}
	info := dev.Info()
	r := clockReport{
		Device: info.Name, Embedded: dev.embedded(), RealTime: info.Features.Has(verbs.FeatureRealTime),
		Hz: c.Hz(), NominalHz: info.ClockHz, MaxAge: c.MaxAge(), Snapshot: c,
	}
	// Some hosts can map the page but not the counter.
	if ticks, err := dev.Ticks(); err == nil {
		r.Ticks, r.Time = &ticks, c.Time(ticks).UTC()
	}
	if offset, bound, err := dev.ClockOffset(); err != nil {
		a.warnf("the offset from the host's clock is unknown: %v", err)
	} else {
		r.Offset, r.OffsetBound = &offset, &bound
		if warning := offsetWarning(info.Name, offset, bound); warning != "" {
			a.warnf("%s", warning)
		}
	}
	if a.json {
		return a.printJSON(r)
	}
	r.print(a.stdout)
	return nil
}

// nanoTime is RFC 3339 with a fixed width, so that times line up and sort.
const nanoTime = "2006-01-02T15:04:05.000000000Z07:00"

func (r clockReport) print(w io.Writer) {
	row := func(label, format string, args ...any) {
		fmt.Fprintf(w, "%-10s %s\n", label, fmt.Sprintf(format, args...))
	}
	if r.Embedded {
		row("device", "%s (embedded software NIC)", r.Device)
	} else {
		row("device", "%s", r.Device)
	}
	if r.RealTime {
		row("mode", "real-time: the NIC can stamp wall time itself")
	} else {
		row("mode", "free-running: stamps are ticks, converted with the page")
	}
	if r.Ticks != nil {
		row("time", "%s, at tick %d", r.Time.Format(nanoTime), *r.Ticks)
	}
	if r.Offset != nil {
		row("offset", "%v (NIC minus host), within %v", *r.Offset, *r.OffsetBound)
	}
	if r.NominalHz == 0 {
		row("frequency", "%.6f MHz", r.Hz/1e6)
	} else {
		slew := (float64(r.NominalHz)/r.Hz - 1) * 1e9
		row("frequency", "%.6f MHz, slewed by %d ppb", float64(r.NominalHz)/1e6, int64(math.Round(slew)))
	}
	row("safe age", "%s", latency.Format(r.MaxAge))
	c := r.Snapshot
	row("page", "nsec %d, cycles %d, frac %d", c.Nsec, c.Cycles, c.Frac)
	row("", "mult %d, shift %d, mask %#x", c.Mult, c.Shift, c.Mask)
}

type savedClock struct {
	Device   string      `json:"device"`
	Embedded bool        `json:"embedded"`
	File     string      `json:"file"`
	Snapshot verbs.Clock `json:"snapshot"`
}

func (a *app) saveClock(name, path string) error {
	dev, err := a.openDevice(name)
	if err != nil {
		return err
	}
	defer dev.close()
	c, err := snapshot(dev)
	if err != nil {
		return err
	}
	if path == "-" {
		return a.printJSON(c)
	}
	b, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, append(b, '\n'), 0o666); err != nil { //nolint:gosec // a snapshot is no secret
		return err
	}
	if a.json {
		return a.printJSON(savedClock{dev.Info().Name, dev.embedded(), path, c})
	}
	_, err = fmt.Fprintf(a.stdout, "saved the clock of %s to %s\n", dev.Info().Name, path)
	return err
}
