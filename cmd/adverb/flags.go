package main

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/adverb-rdma/adverb/verbs"
)

// seconds is a flag that takes seconds, as ping(8) does, or a duration with its unit.
type seconds time.Duration

func (s *seconds) Type() string { return "seconds" }

func (s *seconds) String() string {
	return strconv.FormatFloat(time.Duration(*s).Seconds(), 'f', -1, 64)
}

func (s *seconds) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(f, 'f', -1, 64) + "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("need seconds, such as 0.2, or a duration, such as 200ms, and not a negative one")
	}
	*s = seconds(d)
	return nil
}

// count is a flag that takes a whole number. Unlike pflag's it is decimal even
// after a leading zero, and its errors are in plain words.
type count struct {
	n        *int
	min, max int
}

func (c count) Type() string   { return "int" }
func (c count) String() string { return strconv.Itoa(*c.n) }

func (c count) Set(text string) error {
	digits, hex := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), "0x")
	base := 10
	if hex {
		base = 16
	}
	n, err := strconv.ParseInt(digits, base, 0)
	if err != nil || int(n) < c.min || int(n) > c.max {
		return errors.New("need a whole number from " + strconv.Itoa(c.min) + " to " + strconv.Itoa(c.max))
	}
	*c.n = int(n)
	return nil
}

// sourceOf selects a local GID by its address or by its network interface.
func sourceOf(addrOrInterface string, port int) verbs.Source {
	if addr, err := netip.ParseAddr(addrOrInterface); err == nil {
		return verbs.Source{Port: port, GID: verbs.GIDFromAddr(addr), Interface: addr.Zone()}
	}
	return verbs.Source{Port: port, Interface: addrOrInterface}
}
