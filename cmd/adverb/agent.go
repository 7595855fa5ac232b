package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/agent"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
	"github.com/adverb-rdma/adverb/verbs"
)

type agentOptions struct {
	device, source, listen, http string
	port, maxProbes              int
	allow                        networks
	timeout                      seconds
}

func (a *app) agentCommand() *cobra.Command {
	o := agentOptions{maxProbes: 2048, timeout: seconds(time.Second)}
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Answer pings, and serve probes and the device's state to Prometheus",
		Long: `Answer pings, and serve probes and the device's state to Prometheus.

/probe?target=HOST probes another agent, and gives the loss and the time in the
network, in the responder and in this host. /metrics gives the ports' state and
counters, asynchronous events, and the NIC clock's offset.

It waits for a device that is missing or down, and takes an embedded NIC only with
-d soft. There is no authentication, so every address is loopback until you say
otherwise.`,
		Example:           `  adverb agent --listen 192.0.2.7 --http 192.0.2.7 --allow 192.0.2.0/24`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.agent(cmd.Context(), o) },
	}
	f, loopback := cmd.Flags(), "127.0.0.1:"+strconv.Itoa(probe.DefaultPort)
	f.StringVar(&o.listen, "listen", loopback, "answer lookups on this UDP `ADDRESS` or ADDRESS:PORT")
	f.StringVar(&o.http, "http", loopback, "serve HTTP on this `ADDRESS` or ADDRESS:PORT")
	f.Var(&o.allow, "allow", "probe only within these `NETWORKS`, separated by commas or lines (default: loopback)")
	f.Var(count{&o.maxProbes, 1, 1 << 16}, "max-probes", "serve at most `N` requests for /probe at once")
	f.VarP(&o.timeout, "timeout", "W", "count a lookup or a probe as lost after `SECONDS`")
	f.StringVarP(&o.source, "source", "I", "", "probe and answer from this `ADDRESS` or network interface")
	f.Var(count{&o.port, 1, math.MaxUint8}, "port", "use port `N` of the device")
	deviceFlag(cmd, &o.device, "use the device `NAME`, or \"soft\" for an embedded NIC (default: the one with the address of --listen, or the first active)")
	return cmd
}

// agentStart is the line that the agent prints once it is serving.
type agentStart struct {
	Type    string         `json:"type"`
	Address netip.AddrPort `json:"address"`
	HTTP    string         `json:"http"`
}

func (a *app) agent(ctx context.Context, o agentOptions) error {
	if o.timeout == 0 || time.Duration(o.timeout) > time.Minute {
		return usagef("--timeout must be above 0, and at most a minute")
	}
	if o.allow == nil {
		o.allow = networks{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	}
	ctx, stop := untilSignal(ctx)
	defer stop()
	directory, err := listenForLookups(ctx, o.listen)
	if err != nil {
		return err
	}
	defer directory.Close()
	listener, err := listenForHTTP(ctx, o.http)
	if err != nil {
		return err
	}
	defer listener.Close()

	source := sourceOf(o.source, o.port)
	choice := responderChoice(o.device, source, directory.Addr().Addr())
	var embedded device
	if strings.EqualFold(o.device, softName) {
		if embedded, err = choice.openEmbedded(); err != nil {
			return err
		}
		defer embedded.close()
		choice.name = embedded.Info().Name
	}
	var logs slog.Handler = slog.NewTextHandler(a.stderr, nil)
	if a.json {
		logs = slog.NewJSONHandler(a.stderr, nil)
	}
	return agent.New(agent.Config{
		Open: choice.reopen,
		Source: func(dev *adverb.Device) verbs.Source {
			return device{Device: dev, nic: embedded.nic}.source(source, choice.addr)
		},
		Directory: directory, Allow: o.allow, MaxProbes: o.maxProbes, Timeout: time.Duration(o.timeout), Log: slog.New(logs),
	}).Run(ctx, listener, func() {
		if a.json {
			_ = a.printJSON(agentStart{"listening", directory.Addr(), listener.Addr().String()}) // stdout keeps the error
		} else {
			fmt.Fprintf(a.stdout, "listening on %v, and serving http://%v\n", directory.Addr(), listener.Addr())
		}
	})
}

// listenForHTTP takes :PORT for every address, as exporters do.
func listenForHTTP(ctx context.Context, text string) (net.Listener, error) {
	if host, _, err := net.SplitHostPort(text); err != nil || host != "" {
		addr, err := resolve(ctx, text)
		if err != nil {
			return nil, err
		}
		text = addr.String()
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", text)
}

// reopen opens a device that is not embedded. Later calls open the same one, so that
// another card never passes for one that has gone.
func (c *deviceChoice) reopen() (*adverb.Device, error) {
	infos, err := adverb.Devices()
	if err == nil && len(infos) == 0 { // the library's advice here is for programs
		return nil, errors.New("this host has no RDMA device: 'adverb doctor' says why, and '-d soft' uses an embedded NIC")
	}
	dev, err := adverb.Open(cmp.Or(c.name, ownerOf(c.addr, infos)))
	if err == nil {
		c.name = dev.Info().Name
	}
	return dev, err
}
