package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/perftest"
	"github.com/adverb-rdma/adverb/verbs"
)

func (a *app) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure latency and bandwidth, against perftest or adverb",
		Long: `Measure latency and bandwidth. The other end is adverb bench or stock perftest:
write-bw pairs with ib_write_bw, and so on, in either role and with its flags.

Without HOST a test is the server, and waits for one client on TCP port 18515.
Give both ends the same test and options.`,
		Example: `  adverb bench write-bw -D 10 --report_gbits
  adverb bench write-bw -D 10 --report_gbits 192.0.2.7
  adverb bench send-lat -c UD -s 1K 192.0.2.7`,
		Args:               cobra.ArbitraryArgs,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true}, // the test's name is the mistake
		RunE: func(*cobra.Command, []string) error {
			return usagef("name a test: send-lat, send-bw, write-lat, write-bw, read-lat, read-bw, atomic-lat or atomic-bw")
		},
	}
	for _, op := range []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead, verbs.OpFetchAdd} {
		cmd.AddCommand(a.benchTestCommand(op, true), a.benchTestCommand(op, false))
	}
	return cmd
}

func (a *app) benchTestCommand(op verbs.Op, latency bool) *cobra.Command {
	o := newBenchOptions(op, latency)
	name, measure := o.test.Name(), "bandwidth"
	if latency {
		measure = "latency"
	}
	stock := "ib_" + strings.ReplaceAll(name, "-", "_")
	verb, _, _ := strings.Cut(name, "-")
	cmd := &cobra.Command{
		Use:               name + " [HOST]",
		Aliases:           []string{stock, strings.TrimPrefix(stock, "ib_")},
		Short:             fmt.Sprintf("Measure the %s of %ss, as %s does", measure, verb, stock),
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.settle(cmd, a.json); err != nil {
				return usageError{err}
			}
			if o.client = len(args) > 0; o.client {
				if o.host = strings.Trim(args[0], "[]"); o.host == "" {
					return usagef("HOST is empty: name the server, or leave it out to be one")
				}
				if _, _, err := net.SplitHostPort(args[0]); err == nil {
					return usagef("%s: give the port with -p", args[0])
				}
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			err := a.bench(ctx, o)
			if err != nil && ctx.Err() != nil {
				return errors.New("interrupted")
			}
			return err
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (a *app) bench(ctx context.Context, o *benchOptions) error {
	report, err := a.newBenchReport(o)
	if err != nil {
		return err
	}
	defer report.close()
	// A card is checked before anyone waits for it. An embedded NIC takes its address
	// from the connection, so that comes first.
	connect := sync.OnceValues(func() (net.Conn, error) {
		if o.client {
			return o.dial(ctx)
		}
		return o.accept(ctx, report.listening)
	})
	dev, err := a.open(deviceChoice{name: o.device, addr: o.sourceIP, wire: func() (netip.Addr, error) {
		conn, err := connect()
		if err != nil {
			return netip.Addr{}, err
		}
		return o.embeddedAddr(conn), nil
	}})
	if err != nil {
		return err
	}
	defer dev.close()
	source, err := o.source(dev, netip.Addr{})
	if err == nil {
		err = o.test.CheckDevice(dev.Device, source)
	}
	if err != nil {
		return err
	}
	conn, err := connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	if source, err = o.source(dev, addrOf(conn.LocalAddr())); err != nil {
		return err
	}

	var progress perftest.Progress
	report.watch(&progress)
	err = perftest.Run(ctx, o.test, perftest.End{
		Conn: conn, Client: o.client, Device: dev.Device, Source: source, UseGID: o.gidIndex != perftest.Auto,
		Started:  func(s perftest.Setup) error { return report.started(dev, s) },
		Measured: report.measured,
		Progress: &progress,
	})
	if err != nil {
		err = fmt.Errorf("with %v: %w", addrOf(conn.RemoteAddr()), err)
	}
	return cmp.Or(err, report.finish())
}

func addrOf(a net.Addr) netip.Addr { return a.(*net.TCPAddr).AddrPort().Addr().Unmap() }

// accept waits for one client.
func (o *benchOptions) accept(ctx context.Context, listening func(net.Addr) error) (net.Conn, error) {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(o.sourceIP, uint16(o.port))))
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w: another server may be waiting there; choose a port with -p", err)
	}
	if err != nil {
		return nil, err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	if err := listening(l.Addr()); err != nil {
		return nil, err
	}
	return l.Accept()
}

// dial tries for a moment, so that a script may start both ends at once.
func (o *benchOptions) dial(ctx context.Context) (net.Conn, error) {
	d := net.Dialer{Timeout: o.test.Timeout}
	if o.sourceIP.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(o.sourceIP, 0))
	}
	for deadline := time.Now().Add(min(o.test.Timeout, 5*time.Second)); ; time.Sleep(50 * time.Millisecond) {
		conn, err := d.DialContext(ctx, "tcp", net.JoinHostPort(o.host, strconv.Itoa(o.port)))
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return conn, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%w: start the server first, with 'adverb bench %s' or perftest, on the same -p", err, o.test.Name())
		}
	}
}

// embeddedAddr returns the address for an embedded NIC: the connection's, unless the
// peer is on this host and would want the same.
func (o *benchOptions) embeddedAddr(conn net.Conn) netip.Addr {
	local := addrOf(conn.LocalAddr())
	if local == addrOf(conn.RemoteAddr()) || local.IsLoopback() && local.Is4() && !o.sourceIP.IsValid() {
		return spareLoopback()
	}
	return local
}

// source chooses the GID. Without -x it is the connection's address if the device
// has that, or else one of the IP version that perftest would choose.
func (o *benchOptions) source(dev device, local netip.Addr) (verbs.Source, error) {
	best, err := dev.ResolveSource(verbs.Source{Port: o.devicePort})
	if err != nil {
		return verbs.Source{}, err
	}
	gids, err := dev.GIDs(best.Port)
	if err != nil {
		return verbs.Source{}, err
	}
	choice := best.Source()
	var rows []string
	for _, g := range gids {
		addr := g.GID.Addr()
		switch {
		case g.Index == o.gidIndex:
			return g.Source(), nil
		case o.gidIndex != perftest.Auto:
			rows = append(rows, fmt.Sprintf("%d (%v, %v)", g.Index, addr, g.Type))
		case g.Type != best.Type:
		case addr == local.WithZone("") && (addr.Is6() || !o.ipv6):
			return g.Source(), nil
		case addr.Is6() == o.ipv6 && choice.GID.Addr().Is6() != o.ipv6 && !addr.IsLinkLocalUnicast():
			choice = g.Source()
		}
	}
	if o.gidIndex != perftest.Auto {
		return choice, fmt.Errorf("-x %d: port %d of %s has only the GID indexes %s", o.gidIndex, best.Port, dev.Info().Name, strings.Join(rows, ", "))
	}
	return choice, nil
}
