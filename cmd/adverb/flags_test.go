package main

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestFlagsAsPeopleTypeThem(t *testing.T) {
	kinds := map[string]func() pflag.Value{
		"size":     func() pflag.Value { return byteSize{new(int)} },
		"count":    func() pflag.Value { return count{new(int), 1, 1000} },
		"seconds":  func() pflag.Value { return new(seconds) },
		"chance":   func() pflag.Value { return new(chance) },
		"word":     func() pflag.Value { return oneOf{new(string), []string{"RC", "UD"}} },
		"networks": func() pflag.Value { return new(networks) },
	}
	for _, tt := range []struct{ kind, text, want, refusal string }{
		{kind: "size", text: "64k\r", want: "65536"},
		{kind: "size", text: "\ufeff4 MiB\r\n\r\n", want: "4194304"},
		{kind: "size", text: "1Gi", want: "1073741824"},
		{kind: "size", text: "512B", want: "512"},
		{kind: "size", text: "0x1B", want: "27"},
		{kind: "size", text: "0100", want: "100"},
		{kind: "size", text: "1.5M", refusal: "such as 512, 64K or 4M"},
		{kind: "size", text: "1,024", refusal: "such as 512"},
		{kind: "size", text: "2G", refusal: "under 2G"},
		{kind: "count", text: "\ufeff0X1f ", want: "31"},
		{kind: "count", text: "1e2", refusal: "whole number from 1 to 1000"},
		{kind: "seconds", text: "200MS\r", want: "0.2"},
		{kind: "seconds", text: "0,2", refusal: "such as 0.2"},
		{kind: "chance", text: "1 %\r", want: "0.01"},
		{kind: "word", text: " ud\r\n", want: "UD"},
		{kind: "networks", text: "\ufeff192.0.2.9/24\r\n\r\n2001:DB8::/32,\r\n ::ffff:198.51.100.7\r", want: "192.0.2.0/24 2001:db8::/32 198.51.100.7/32"},
		{kind: "networks", text: "192.0.2.0/24;198.51.100.0/24", refusal: `"192.0.2.0/24;198.51.100.0/24" is not a network`},
		{kind: "networks", text: "\r\n,", refusal: "need a network"},
	} {
		v := kinds[tt.kind]()
		switch err := v.Set(cleanArgs([]string{tt.text})[0]); {
		case tt.refusal == "" && (err != nil || v.String() != tt.want):
			t.Errorf("the %s %q is %v, %v; want %s", tt.kind, tt.text, v, err, tt.want)
		case tt.refusal != "" && (err == nil || !strings.Contains(err.Error(), tt.refusal)):
			t.Errorf("the %s %q gives %v, want %q", tt.kind, tt.text, err, tt.refusal)
		}
	}
}

func TestScriptSavedOnWindowsRuns(t *testing.T) {
	for _, line := range []string{"version\r", "devices -d SOFT\r", "clock --device=\ufeffsoft --json\r", "ping -d soft -c 1 -q\r"} {
		var stdout, stderr strings.Builder
		if status := run(strings.Split(line, " "), nil, &stdout, &stderr); status != exitOK || stdout.Len() == 0 {
			t.Errorf("%q: status %d: %s", line, status, &stderr)
		}
	}
}
