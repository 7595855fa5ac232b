//go:build unix

package main

import "testing"

func TestInterruptedSelftestSaysWhatDidNotRun(t *testing.T) {
	d := startDaemon(t, withEnv(command(t, "adverb", "selftest", "--json", "--run", "^send/sizes", "-W", "1000"), "CARD=-latency=1h"))
	rest, err := d.stop()
	if s := lastJSON[selftestSummary](t, rest); err == nil || s.NotRun == 0 || s.Passed != 0 {
		t.Errorf("got %+v, %v", s, err)
	}
}
