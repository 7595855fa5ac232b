//go:build amd64 || arm64

package uverbs

import (
	"net/netip"
	"syscall"
)

// interfaceAddrs is net.InterfaceAddrs without package net, which would link the C library
// into any program that is built with cgo enabled.
func interfaceAddrs() ([]netip.Addr, error) {
	dump, err := syscall.NetlinkRIB(syscall.RTM_GETADDR, syscall.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseNetlinkMessage(dump)
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	for _, m := range messages {
		if m.Header.Type != syscall.RTM_NEWADDR {
			continue
		}
		attrs, err := syscall.ParseNetlinkRouteAttr(&m)
		if err != nil {
			return nil, err
		}
		// On a point-to-point link IFA_ADDRESS is the peer's, and IFA_LOCAL overrides it.
		var own []byte
		for _, a := range attrs {
			if a.Attr.Type == syscall.IFA_LOCAL || a.Attr.Type == syscall.IFA_ADDRESS && own == nil {
				own = a.Value
			}
		}
		if addr, ok := netip.AddrFromSlice(own); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}
