package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
	"github.com/adverb-rdma/adverb/verbs"
)

// listenStart and listenSummary are the two lines of JSON of ping --listen.
type listenStart struct {
	Type       string         `json:"type"`
	Address    netip.AddrPort `json:"address"`
	Device     string         `json:"device"`
	Embedded   bool           `json:"embedded"`
	Timestamps probe.Stamps   `json:"timestamps"`
	GID        netip.Addr     `json:"gid"`
	QPN        uint32         `json:"qpn"`
}

type listenSummary struct {
	Type     string `json:"type"`
	Answered uint64 `json:"answered"`
	Ignored  uint64 `json:"ignored"`
	Error    string `json:"error,omitempty"`
}

// listenForLookups binds the address that --listen gives.
func listenForLookups(ctx context.Context, text string) (*probe.Directory, error) {
	addr, err := resolve(ctx, text)
	if err != nil {
		return nil, err
	}
	if !probe.IsHost(addr.Addr()) {
		return nil, usagef("--listen %s: name one address of this host", text)
	}
	return probe.Listen(addr)
}

// responderChoice chooses the device of a responder that is looked up at addr.
func responderChoice(name string, src verbs.Source, addr netip.Addr) deviceChoice {
	var err error
	if !src.GID.IsZero() || src.Interface != "" {
		addr, err = addressOf(src, addr)
	}
	return deviceChoice{name: name, addr: addr, wire: func() (netip.Addr, error) { return addr, err }}
}

// listen answers probes until ctx ends.
func (a *app) listen(ctx context.Context, o pingOptions) error {
	directory, err := listenForLookups(ctx, o.listen)
	if err != nil {
		return err
	}
	defer directory.Close()
	source := sourceOf(o.source, o.port)
	choice := responderChoice(o.device, source, directory.Addr().Addr())
	choice.pcap = o.pcap
	dev, err := a.open(choice)
	if err != nil {
		return err
	}
	defer dev.close()
	responder, err := probe.NewResponder(dev.Device, probe.Config{Source: dev.source(source, choice.addr)})
	if err != nil {
		return err
	}
	l := responder.Listing()
	directory.Publish(l)
	if a.json {
		err = a.printJSON(listenStart{"listening", directory.Addr(), dev.Info().Name, dev.embedded(), l.Stamps, l.Endpoint.GID.Addr(), l.Endpoint.QPN})
	} else {
		_, err = fmt.Fprintf(a.stdout, "listening on %v: QP %d at %v (%s), %s\n",
			directory.Addr(), l.Endpoint.QPN, l.Endpoint.GID.Addr(), dev.describe(), describeStamps(l.Stamps))
	}
	if err != nil {
		return err
	}

	ctx, cancel := withLimit(ctx, o.limit)
	defer cancel()
	ended := make(chan error)
	go func() { ended <- directory.Serve(ctx) }()
	go func() { ended <- responder.Serve(ctx) }()
	err = <-ended
	cancel()
	err = cmp.Or(err, <-ended, dev.finish())

	s := listenSummary{Type: "summary"}
	s.Answered, s.Ignored = responder.Counts()
	if err != nil {
		s.Error = err.Error()
	}
	if a.json {
		_ = a.printJSON(s) // stdout keeps the error
	} else {
		fmt.Fprintf(a.stdout, "%d answered, %d ignored\n", s.Answered, s.Ignored)
	}
	return err
}
