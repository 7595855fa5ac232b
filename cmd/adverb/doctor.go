package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what keeps RDMA from working on this host, and the cure",
		Long: `Find what keeps RDMA from working on this host, and the cure.

Run it as the user, and in the container, that your program runs in. It changes
nothing, and sends nothing to another host. The exit status is 1 if a check fails;
a warning leaves it 0.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.doctor(cmd.Context(), name) },
	}
	deviceFlag(cmd, &name, "check only the device `NAME`; \"soft\" is an embedded NIC")
	return cmd
}

func (a *app) doctor(ctx context.Context, name string) error {
	if strings.EqualFold(name, softName) {
		dev, err := openEmbedded()
		if err != nil {
			return err
		}
		defer dev.close()
		name = dev.Info().Name
	}
	devices, err := adverb.Devices()
	if err != nil {
		return err
	}
	if name != "" && len(devices) > 0 {
		if devices = slices.DeleteFunc(devices, func(d adverb.DeviceInfo) bool { return d.Name != name }); len(devices) == 0 {
			return fmt.Errorf("no device is named %q: without -d, doctor checks all that there are", name)
		}
	}

	counts, heading := map[doctor.Level]int{}, ""
	report := func(f doctor.Finding) {
		counts[f.Level]++
		if a.json {
			_ = a.printJSON(f) // stdout keeps the error
			return
		}
		if subject := subjectOf(f); subject != heading {
			heading = subject
			fmt.Fprintln(a.stdout, heading)
		}
		fmt.Fprintf(a.stdout, "  %-5s %-11s %s\n", levelWords[f.Level], f.Check, f.Message)
		if f.Cure != "" {
			fmt.Fprintf(a.stdout, "  %-5s %-11s %s\n", "", "cure:", f.Cure)
		}
	}
	doctor.Host(devices, report)
	for _, d := range devices {
		doctor.Device(ctx, d, report)
	}
	if !a.json {
		fmt.Fprintf(a.stdout, "\n%d passed, %d warned, %d failed\n", counts[doctor.OK], counts[doctor.Warn], counts[doctor.Fail])
	}
	if counts[doctor.Fail] > 0 {
		return exitError(exitFailure)
	}
	return nil
}

var levelWords = map[doctor.Level]string{doctor.OK: "ok", doctor.Warn: "WARN", doctor.Fail: "FAIL"}

func subjectOf(f doctor.Finding) string {
	switch {
	case f.Port != 0:
		return fmt.Sprintf("%s port %d", f.Device, f.Port)
	case f.Device != "":
		return f.Device
	}
	return "host"
}
