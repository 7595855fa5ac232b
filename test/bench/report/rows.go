package main

import (
	"fmt"
	"strings"
)

// A run is one go test: a pattern of benchmarks, and its other arguments.
type run struct{ pattern, rest string }

var runs = []run{
	{"Speed/65", "-benchtime 1x ./test/peers/differential -sampling 20s"},
	{"^Benchmark(Send64|Write1MiB|IdleQPs|TwoPairs|Conn|HTTP2|WireLatency64|WireWrite.*|Wire1000QPs)$", "-count 5 ./test/bench"},
	{"RunIdleQPs", "-benchtime 3x ./test/bench"},
	{"IdleConnections", "-benchtime 1x ./test/bench"},
	{"^Benchmark(WritesBesideRelease|Idle)$", "-benchtime 5x ./test/peers/stock"},
	{"Connecting", "-benchtime 1x ./test/peers/guest"},
}

func (r run) arguments() []string {
	return append([]string{"test", "-run", "^$", "-bench", r.pattern}, strings.Fields(r.rest)...)
}

func (r run) String() string {
	return fmt.Sprintf("go test -run '^$' -bench '%s' %s", r.pattern, r.rest)
}

// A row is one benchmark. Its other strings are the units of that benchmark's metrics.
type row struct {
	work, benchmark string
	ours, baseline  string // These are times if they begin with "ns/". Both are empty if the figure is no ratio.
	figure, bare    string
	// A target is the most that a figure may be, or the least if that is a speed.
	target float64
	// headline names the row in the README's chart.
	headline string
}

type table struct {
	title, baseline string
	rows            []row
}

func call(work, name string, target float64) row {
	return row{work, "Speed/65/" + name, "ns/adverb", "ns/c", "time/c", "bare-time/c", target, ""}
}

func trip(work, benchmark, what string, target float64) row {
	return row{work, benchmark, "ns/" + what, "ns/tcp-" + what, "time/tcp", "", target, ""}
}

func bulk(work, benchmark string, target float64) row {
	return row{work, benchmark, "ns/MiB", "ns/tcp-MiB", "speed/tcp", "bare-speed/tcp", target, ""}
}

func (r row) charted(headline string) row {
	r.headline = headline
	return r
}

var tables = []table{
	{"The mlx5 provider, for each item", "libmlx5 65", []row{
		call("`Poll` of 1, with wall-clock time", "Poll/warm/1", 0.45).charted("Poll, 1 at a time"),
		call("`Poll` of 16", "Poll/warm/16", 0.35).charted("Poll, 16 at a time"),
		call("`StartPoll` of 1, with wall-clock time", "StartPoll/warm/1", 0.6),
		call("`StartPoll` of 16", "StartPoll/warm/16", 0.45),
		call("`PostSend` of 1", "PostSend/warm/1", 0.75).charted("Send, 1 at a time"),
		call("`PostSend` of 16", "PostSend/warm/16", 0.5).charted("Send, 16 at a time"),
		call("`PostRecv` of 1", "PostRecv/warm/1", 0.7).charted("Receive, 1 at a time"),
		call("`PostRecv` of 16", "PostRecv/warm/16", 0.6).charted("Receive, 16 at a time"),
		call("`PostSend` of 1, with 64 bytes inline", "PostSend/inline/1", 1),
		call("`PostSend` of 16, the same", "PostSend/inline/16", 1),
		call("`Poll` of 1, from 1,000 QPs in turn", "Poll/cold/1", 1),
		call("`PostSend` of 1, the same", "PostSend/cold/1", 1),
		call("`PostRecv` of 1, the same", "PostRecv/cold/1", 1),
		call("`Poll` of 1, from 1,000 QPs in a shuffled order", "Poll/shuffled/1", 1),
		call("`PostSend` of 1, the same", "PostSend/shuffled/1", 1),
		call("`PostRecv` of 1, the same", "PostRecv/shuffled/1", 1),
		call("`PostSend` of 1 on DC", "PostSend/dc/1", 0.9),
		call("`PostSend` of 16 on DC", "PostSend/dc/16", 0.9),
		call("A frame from `capture`, beside a poll and a repost", "Read/capture/64", 0.5),
	}},
	{"Within the process", "Baseline", []row{
		{"A 64-byte send with its two posts and two completions, beside half of TCP's round trip", "Send64",
			"ns/send", "ns/tcp-half-trip", "time/tcp-half-trip", "", 0.05, ""},
		{"The same among 10,000 idle QPs, beside one QP", "IdleQPs",
			"ns/send-among-10000", "ns/send-alone", "time/alone", "", 0, ""},
		{"The same on two pairs of NICs at once, beside one pair", "TwoPairs",
			"ns/send-of-two-pairs", "ns/send-alone", "speed/one-pair", "", 1.7, ""},
		{"A 1 MiB WRITE, beside `copy`", "Write1MiB", "ns/write", "ns/copy", "speed/copy", "", 0, ""},
		trip("`rdmanet`: a 64-byte round trip, beside TCP", "Conn/InProcess/RoundTrip64", "round-trip", 0),
		bulk("`rdmanet`: 1 MiB writes, beside TCP", "Conn/InProcess/Write1MiB", 0),
	}},
	{"On the wire, between two processes", "TCP", []row{
		trip("A 64-byte round trip of RC sends, polled", "WireLatency64", "round-trip", 0),
		bulk("1 MiB WRITEs, four in flight", "WireWrite1MiB", 0.9),
		bulk("The same with 1% loss each way, beside TCP without loss", "WireWrite1MiBWithLoss", 0.3),
		bulk("A MiB of 64 KiB WRITEs on 1,000 busy QPs", "Wire1000QPs", 0.6),
		trip("`rdmanet`: a 64-byte round trip", "Conn/Wire/RoundTrip64", "round-trip", 1.3),
		bulk("`rdmanet`: 1 MiB writes", "Conn/Wire/Write1MiB", 0.5),
		trip("HTTP/2 on `rdmanet`: a GET of 64 bytes", "HTTP2/Get64", "request", 0),
		bulk("HTTP/2 on `rdmanet`: a GET of 1 MiB", "HTTP2/Get1MiB", 0),
	}},
	{"Under adverb run", "Baseline", []row{
		{"A 64-byte WRITE of stock `ib_write_bw`, beside the first release", "WritesBesideRelease/64",
			"ns/write", "ns/release-write", "speed/release", "", 8, ""},
		{"A 64 KiB WRITE, the same", "WritesBesideRelease/65536",
			"ns/write", "ns/release-write", "speed/release", "", 1.4, ""},
		{"One 64-byte WRITE at a time among 10,000 idle QPs, beside one QP", "RunIdleQPs",
			"ns/write-among-10000", "ns/write-alone", "time/alone", "", 3, ""},
		{"Percent of a core while a program holds an idle QP, beside the first release", "Idle",
			"%core", "release-%core", "cpu/release", "", 1, ""},
	}},
	{"`NewQP` and `Connect` on Linux's mlx5 driver", "libibverbs", []row{
		{"System calls on files", "Connecting", "calls", "c-calls", "calls/c", "", 1, ""},
		{"Firmware commands, with the QP's destruction", "Connecting", "commands", "c-commands", "commands/c", "", 1, ""},
	}},
	{"Idle", "", []row{
		{work: "Cores for 10,000 `rdmanet` connections on the wire, both ends", benchmark: "Wire10000IdleConnections",
			figure: "cores", target: 0.1},
		{work: "KiB of heap for each of those ends", benchmark: "Wire10000IdleConnections", figure: "KiB/end", target: 32},
	}},
}
