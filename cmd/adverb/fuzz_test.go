package main

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/perftest"
	"github.com/adverb-rdma/adverb/cmd/adverb/internal/probe"
)

// What a flag accepts is within its range, and means the same when it is printed and typed
// again. So does an address.
func FuzzArguments(f *testing.F) {
	for _, text := range []string{"64K", " 1GiB", "0x10", "007", "0.2", "1h2ms", "1e-3", "5%", "192.0.2.1/24,::ffff:10.0.0.0/104", "[fe80::1%eth0]:18515", "host-1.example"} {
		f.Add(text)
	}
	within := func(low, high float64) func(string) bool {
		return func(printed string) bool {
			v, err := strconv.ParseFloat(printed, 64)
			return err == nil && v >= low && v <= high
		}
	}
	flags := []struct {
		make  func() pflag.Value
		valid func(printed string) bool
	}{
		{func() pflag.Value { return byteSize{new(int)} }, within(1, perftest.MaxSize)},
		{func() pflag.Value { return count{new(int), -5, 1000} }, within(-5, 1000)},
		{func() pflag.Value { return new(seconds) }, within(0, 1e10)},
		{func() pflag.Value { return new(chance) }, within(0, 1)},
		{func() pflag.Value { return new(networks) }, func(printed string) bool { return !strings.Contains(printed, "invalid") }},
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, flag := range flags {
			v, again := flag.make(), flag.make()
			if err := v.Set(text); err != nil {
				if strings.ContainsFunc(err.Error(), unicode.IsControl) {
					t.Fatalf("%q has a control character", err)
				}
				continue
			}
			if err := again.Set(strings.ReplaceAll(v.String(), " ", ",")); err != nil || again.String() != v.String() || !flag.valid(v.String()) {
				t.Fatalf("the %s %q is printed as %s, and read again as %s, %v", v.Type(), text, v, again, err)
			}
		}
		if a, err := probe.ParseAddress(text); err == nil {
			if again, err := probe.ParseAddress(net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port)))); again != a || err != nil {
				t.Fatalf("the address %q is %+v, and is read again as %+v, %v", text, a, again, err)
			}
		}
	})
}
