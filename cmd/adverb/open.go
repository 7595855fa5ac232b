package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/latency"
	"github.com/adverb-rdma/adverb/softnic"
)

// softName, given to --device, asks for an embedded NIC.
const softName = "soft"

// deviceFlag adds --device, which completes to the devices present.
func deviceFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.PersistentFlags().StringVarP(name, "device", "d", "", usage)
	complete := func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
		infos, _ := adverb.Devices() // there is nowhere to show an error
		var names []cobra.Completion
		for _, info := range infos {
			names = append(names, info.Name)
		}
		return append(names, softName), cobra.ShellCompDirectiveNoFileComp
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("device", complete)) // fails only without the flag
}

const deviceUsage = "use the device `NAME`, or \"soft\" for an embedded NIC (default: the first with an active port)"

// device is an open device, with its NIC if that is embedded.
type device struct {
	*adverb.Device
	nic *softnic.NIC
}

func (d device) embedded() bool { return d.nic != nil }

// close has no error: by then the results are out, and the process is ending.
func (d device) close() {
	_ = d.Close()
	if d.embedded() {
		_ = d.nic.Close()
	}
}

// openDevice opens what --device names. It takes an embedded NIC unasked only on
// a host with no device at all, and says so: a broken card must not pass for a
// working one.
func (a *app) openDevice(name string) (device, error) {
	if strings.EqualFold(name, softName) {
		return openEmbedded()
	}
	infos, err := adverb.Devices()
	if err != nil {
		return device{}, err
	}
	if name == "" && len(infos) == 0 {
		a.notef("this host has no RDMA device, so embedded software NICs stand in")
		return openEmbedded()
	}
	if len(infos) == 0 { // the library's advice here is for programs
		return device{}, fmt.Errorf("open %s: this host has no RDMA device; '-d soft' uses an embedded NIC", name)
	}
	dev, err := adverb.Open(name)
	if err != nil {
		return device{}, fmt.Errorf("%w\n'adverb devices' lists the devices, and '-d soft' uses an embedded NIC", err)
	}
	return device{Device: dev}, nil
}

func openEmbedded() (device, error) {
	nic, err := softnic.New(softnic.Config{})
	if err != nil {
		return device{}, err
	}
	dev, err := adverb.Open(nic.Name())
	if err != nil {
		return device{}, errors.Join(err, nic.Close())
	}
	return device{dev, nic}, nil
}

// offsetWarning explains a NIC clock that is surely over a second from the
// host's. It returns "" for any other.
func offsetWarning(name string, offset, bound time.Duration) string {
	const taiAhead = 37 * time.Second // of UTC, since 2017
	if offset.Abs()-bound <= time.Second {
		return ""
	}
	way, cause := "ahead of", "it is probably not disciplined, which phc2sys or ptp4l would cure"
	if offset < 0 {
		way = "behind"
	}
	if (offset - taiAhead).Abs() < time.Second/2 {
		cause = "it probably keeps TAI, as PTP does"
	}
	return fmt.Sprintf("the clock of %s is %s %s the host's: %s. Intervals are right, but times of day differ by that much",
		name, latency.Format(offset.Abs()), way, cause)
}
