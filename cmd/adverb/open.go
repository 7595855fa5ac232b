package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/latency"
	"github.com/adverb-rdma/adverb/softnic"
	"github.com/adverb-rdma/adverb/verbs"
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
	nic     *softnic.NIC
	capture *os.File // that the NIC writes, or nil
}

func (d device) embedded() bool { return d.nic != nil }

func (d device) describe() string {
	if d.embedded() {
		return "embedded software NIC"
	}
	return d.Info().Name
}

// close has no error: by then the results are out, and the process is ending.
func (d device) close() { _ = d.finish() }

// finish closes the device, and reports whether its capture is whole. It may be repeated.
func (d device) finish() error {
	_ = d.Close()
	if !d.embedded() {
		return nil
	}
	err := d.nic.Close()
	if d.capture != nil {
		err = cmp.Or(err, d.capture.Close())
	}
	return err
}

// deviceChoice is what the command line says of a device.
type deviceChoice struct {
	name string     // from --device
	addr netip.Addr // a card that has it is preferred
	// wire, if set, gives the address for an embedded NIC to speak RoCEv2 from.
	wire func() (netip.Addr, error)
	pcap string
}

// openDevice opens what --device names.
func (a *app) openDevice(name string) (device, error) { return a.open(deviceChoice{name: name}) }

// open takes an embedded NIC unasked only on a host with no device at all, and
// says so: a broken card must not pass for a working one.
func (a *app) open(c deviceChoice) (device, error) {
	if strings.EqualFold(c.name, softName) {
		return c.openEmbedded()
	}
	infos, err := adverb.Devices()
	if err != nil {
		return device{}, err
	}
	if c.name == "" && len(infos) == 0 {
		a.notef("this host has no RDMA device, so embedded software NICs stand in")
		return c.openEmbedded()
	}
	if len(infos) == 0 { // the library's advice here is for programs
		return device{}, fmt.Errorf("open %s: this host has no RDMA device; '-d soft' uses an embedded NIC", c.name)
	}
	if c.pcap != "" {
		return device{}, usagef("--pcap records an embedded NIC, which '-d soft' chooses; for a card or rxe, use tcpdump")
	}
	dev, err := adverb.Open(cmp.Or(c.name, ownerOf(c.addr, infos)))
	if err != nil {
		return device{}, fmt.Errorf("%w\n'adverb devices' lists the devices, and '-d soft' uses an embedded NIC", err)
	}
	return device{Device: dev}, nil
}

// ownerOf returns the name of the device that has addr as a GID, or "".
func ownerOf(addr netip.Addr, infos []adverb.DeviceInfo) string {
	if !addr.IsValid() {
		return ""
	}
	for _, info := range infos {
		if dev, err := adverb.Open(info.Name); err == nil {
			_, err = dev.ResolveSource(verbs.Source{GID: verbs.GIDFromAddr(addr)})
			_ = dev.Close() // it holds nothing
			if err == nil {
				return info.Name
			}
		}
	}
	return ""
}

func openEmbedded() (device, error) { return deviceChoice{}.openEmbedded() }

func (c deviceChoice) openEmbedded() (d device, err error) {
	var cfg softnic.Config
	if cfg.Wire = c.wire != nil; cfg.Wire {
		if cfg.Addr, err = c.wire(); err != nil {
			return device{}, err
		}
	}
	if c.pcap != "" {
		if d.capture, err = os.Create(c.pcap); err != nil {
			return device{}, err
		}
		cfg.Capture = d.capture
	}
	if d.nic, err = softnic.New(cfg); err == nil {
		if d.Device, err = adverb.Open(d.nic.Name()); err == nil {
			return d, nil
		}
		err = errors.Join(err, d.nic.Close())
	}
	_ = d.capture.Close() // which may be nil
	return device{}, err
}

// source narrows src to addr, if src leaves the address open and the device has it.
// An embedded NIC on the wire was made with the one address that src allows.
func (d device) source(src verbs.Source, addr netip.Addr) verbs.Source {
	if d.embedded() {
		return verbs.Source{Port: src.Port}
	}
	if !src.GID.IsZero() || !addr.IsValid() {
		return src
	}
	narrow := src
	narrow.GID = verbs.GIDFromAddr(addr)
	if _, err := d.ResolveSource(narrow); err != nil {
		return src
	}
	return narrow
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
