package main

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/adverb-rdma/adverb/cmd/adverb/internal/perftest"
	"github.com/adverb-rdma/adverb/verbs"
)

// benchOptions is a command line in perftest's terms.
type benchOptions struct {
	test   perftest.Test
	client bool
	host   string

	device                     string
	port, devicePort, gidIndex int
	sourceIP                   netip.Addr
	ipv6                       bool

	gbits, outJSON  bool
	output, outFile string

	// These go into test once they are all known.
	connection, atomicType                        string
	mtu, qpTimeout, sl, tclass, hops, label, pkey int
}

func newBenchOptions(op verbs.Op, latency bool) *benchOptions {
	return &benchOptions{
		test: perftest.Test{Op: op, Latency: latency, Inline: perftest.Auto, Margin: perftest.Auto, Timeout: perftest.DefaultTimeout},
		port: perftest.DefaultPort, gidIndex: perftest.Auto, connection: "RC", atomicType: "FETCH_AND_ADD", qpTimeout: 14, hops: 64,
	}
}

// addFlags gives every test every flag, as perftest does, so that a script can pass
// one set to all. The help shows those that matter to this one.
func (o *benchOptions) addFlags(cmd *cobra.Command) {
	f, t := cmd.Flags(), &o.test
	f.SortFlags = false
	f.VarP(byteSize{&t.Size}, "size", "s", "send messages of `SIZE` bytes, such as 512, 64K or 4M (default: 2 for latency, 64K for bandwidth)")
	f.BoolVarP(&t.AllSizes, "all", "a", false, "run every power of two from 2 bytes to 8M")
	f.VarP(count{&t.Iterations, perftest.MinIterations, math.MaxInt32}, "iters", "n", "send `N` messages on each QP (default: 1000, or 5000 for write-bw)")
	f.VarP((*seconds)(&t.Duration), "duration", "D", "run for `SECONDS`, in place of -n")
	f.VarP((*seconds)(&t.Margin), "margin", "f", "leave `SECONDS` unmeasured at each end of -D (default: a quarter, rounded down)")
	f.BoolVar(&t.Endless, "run_infinitely", false, "run until interrupted, with a result every -D seconds")
	f.VarP(oneOf{&o.connection, []string{"RC", "UC", "UD"}}, "connection", "c", "use the transport `TYPE`: RC, UC or UD")
	f.VarP(oneOf{&o.atomicType, []string{"FETCH_AND_ADD", "CMP_AND_SWAP"}}, "atomic_type", "A", "use the atomic `TYPE`: FETCH_AND_ADD or CMP_AND_SWAP")
	f.BoolVarP(&t.Duplex, "bidirectional", "b", false, "run both ways at once, and give the sum")
	f.VarP(count{&t.QPs, 1, perftest.MaxQPs}, "qp", "q", "use `N` QPs")
	f.VarP(count{&t.SendDepth, 1, 1 << 16}, "tx-depth", "t", "keep `N` requests outstanding on each QP (default 128)")
	f.VarP(count{&t.RecvDepth, 1, 1 << 16}, "rx-depth", "r", "keep `N` receives posted on each QP (default 512)")
	f.VarP(count{&t.PostList, 1, 1 << 16}, "post_list", "l", "post `N` requests at a time")
	f.Var(count{&t.RecvPostList, 1, 1 << 14}, "recv_post_list", "post `N` receives at a time")
	f.VarP(count{&t.Moderation, 1, 1 << 16}, "cq-mod", "Q", "ask for a completion every `N` requests (default: 100, or 1 above 8K)")
	f.VarP(count{&t.Inline, 0, 1 << 16}, "inline_size", "I", "send messages of up to `BYTES` inline (default: about 200 for latency)")
	f.VarP(count{&t.Path.MaxReads, 1, math.MaxUint8}, "outs", "o", "keep `N` reads or atomics in flight (default: what both devices allow)")
	f.BoolVarP(&t.Events, "events", "e", false, "sleep until a completion, in place of polling")
	f.VarP(count{&t.Vector, 0, 1 << 16}, "vector", "X", "take events from the interrupt vector `N`")
	f.BoolVar(&t.WarmUp, "perform_warm_up", false, "fill the send queues once before measuring")
	f.BoolVar(&t.StrictOrdering, "disable_pcie_relaxed", false, "register memory without relaxed ordering")

	f.VarP(count{&o.port, 1, math.MaxUint16}, "port", "p", "meet the peer on TCP port `N`")
	f.TextVar(&o.sourceIP, "source_ip", netip.Addr{}, "listen on, or connect from, this `ADDRESS` only")
	f.Var((*seconds)(&t.Timeout), "timeout", "give up on a peer that does nothing for `SECONDS`")
	deviceFlag(cmd, &o.device, deviceUsage)
	f.VarP(count{&o.devicePort, 1, math.MaxUint8}, "ib-port", "i", "use port `N` of the device (default: the first that is active)")
	f.VarP(count{&o.gidIndex, 0, math.MaxUint16}, "gid-index", "x", "use the GID at `INDEX` (default: the address of the TCP connection, or the best)")
	f.BoolVar(&o.ipv6, "ipv6", false, "prefer an IPv6 GID")
	f.VarP(count{&o.mtu, 256, 4096}, "mtu", "m", "put at most `BYTES` in a packet (default: the smaller of the ports' MTUs)")
	f.VarP(count{&o.qpTimeout, 0, 31}, "qp-timeout", "u", "retry after 4.096 us * 2^`N`; 0 never does")
	f.VarP(count{&o.sl, 0, 15}, "sl", "S", "use the service level `N`")
	f.Var(count{&o.tclass, 0, math.MaxUint8}, "tclass", "set the traffic class (DSCP and ECN) to `N`")
	f.VarP(count{&o.hops, 1, math.MaxUint8}, "hop_limit", "L", "set the hop limit to `N`")
	f.Var(count{&o.label, 0, 1<<20 - 1}, "flow_label", "set the flow label to `N`")
	f.Var(count{&o.pkey, 0, math.MaxUint16}, "pkey_index", "use the partition key at `INDEX`")

	f.BoolVar(&o.gbits, "report_gbits", false, "give bandwidth in Gb/s, in place of MiB/s")
	f.BoolVarP(&t.NoPeak, "noPeak", "N", false, "do not measure the peak")
	f.Var(oneOf{&o.output, []string{"bandwidth", "message_rate", "latency"}}, "output", "print only the average `FIGURE`: bandwidth, message_rate or latency")
	f.BoolVar(&o.outJSON, "out_json", false, "also write the last result to a file, with perftest's keys")
	f.StringVar(&o.outFile, "out_json_file", "perftest_out.json", "name that `FILE`")
	f.BoolP("CPU-freq", "F", false, "do nothing: times do not depend on the CPU's frequency")
	f.Bool("use_old_post_send", false, "do nothing: there is one way to post")

	for _, name := range []string{"margin", "inline_size", "gid-index"} {
		f.Lookup(name).DefValue = "0" // which the help leaves out, unlike Auto
	}
	for _, name := range o.idleFlags() {
		f.Lookup(name).Hidden = true
	}
	speakPerftest(cmd)
}

// idleFlags returns the flags that this test has no use for.
func (o *benchOptions) idleFlags() []string {
	names := []string{"use_old_post_send"}
	add := func(when bool, more string) {
		if when {
			names = append(names, strings.Fields(more)...)
		}
	}
	op, isAtomic := o.test.Op, o.test.Op == verbs.OpFetchAdd
	add(o.test.Latency, "run_infinitely bidirectional qp tx-depth post_list recv_post_list cq-mod perform_warm_up disable_pcie_relaxed report_gbits noPeak")
	add(o.test.Latency && op == verbs.OpWrite, "events vector")
	add(op == verbs.OpSend, "perform_warm_up")
	add(op != verbs.OpSend, "rx-depth recv_post_list")
	add(op == verbs.OpSend || op == verbs.OpWrite, "outs")
	add(op == verbs.OpRead || isAtomic, "inline_size connection")
	add(isAtomic, "size all")
	add(!isAtomic, "atomic_type")
	return names
}

// settle completes o.test, and checks it.
func (o *benchOptions) settle(cmd *cobra.Command, json bool) error {
	t, p := &o.test, &o.test.Path
	t.Type = map[string]verbs.QPType{"RC": verbs.RC, "UC": verbs.UC, "UD": verbs.UD}[o.connection]
	if t.Op == verbs.OpFetchAdd && o.atomicType == "CMP_AND_SWAP" {
		t.Op = verbs.OpCompareSwap
	}
	if t.Unit = perftest.MiB; o.gbits {
		t.Unit = perftest.Gbit
	}
	if p.Timeout = 4096 * time.Nanosecond << o.qpTimeout; o.qpTimeout == 0 {
		p.Timeout = verbs.NoTimeout
	}
	p.MTU, p.SL, p.TrafficClass, p.HopLimit, p.FlowLabel = verbs.MTU(o.mtu), uint8(o.sl), uint8(o.tclass), uint8(o.hops), uint32(o.label)
	t.PKeyIndex = uint16(o.pkey)
	o.outJSON = o.outJSON || cmd.Flags().Changed("out_json_file")
	if o.sourceIP = o.sourceIP.Unmap(); o.sourceIP.IsUnspecified() {
		o.sourceIP = netip.Addr{}
	}
	switch {
	case o.mtu != 0 && !p.MTU.Valid():
		return errors.New("-m must be 256, 512, 1024, 2048 or 4096")
	case t.Timeout == 0:
		return errors.New("--timeout must be above 0")
	case t.Duration == 0 && cmd.Flags().Changed("duration"):
		return errors.New("-D must be above 0")
	case o.output != "" && (o.output == "latency") != t.Latency:
		return fmt.Errorf("%s does not measure --output=%s", t.Name(), o.output)
	case o.output != "" && json:
		return errors.New("choose one of --output and --json")
	}
	return t.Check()
}

// lackedFlags are perftest's other flags, up to release 26.04, under what to do instead.
var lackedFlags = map[string]string{
	"leave it out at both ends, and they meet over TCP":       "R,rdma_cm z,comm_rdma_cm com_rdma_cm retry_count connectionless",
	"--tclass sets the same bits":                             "T,tos",
	"a histogram follows the result, and --json gives it too": "H,report-histogram report-histogrm U,report-unsorted",
	"run 'adverb version'":                                    "V,version",
	"swap the client and the server":                          "reversed",
	"use taskset or numactl":                                  "cpu_id pin_cores numa_node disable_numa",
	"it measures host memory only": `use_cuda use_cuda_bus_id use_cuda_dmabuf use_cuda_pcie_mapping cuda_mem_type gpu_touch
		use_data_direct use_hl use_ib_dm_dmabuf use_mlu use_mlu_dmabuf use_musa use_musa_bus_id use_musa_dmabuf use_musa_pcie_mapping
		use_neuron use_neuron_dmabuf use_opencl opencl_platform_id use_rocm use_rocm_dmabuf mmap mmap-offset`,
	"leave it out": `C,report-cycles O,dualport g,mcg M,MGID W,report-counters w,limit_bw y,limit_msgrate
		aes_block_size aes_xts burst_size congest_type cpu_util cqe_poll credentials_path data_enc_key_app_path data_enc_keys_number
		data_validation data_validation_debug disable_dynamic_polling dlid dont_xchg_versions encrypt_on_tx flows flows_burst force-link
		inline_recv kek_path latency_gap log_active_dci_streams log_dci_streams mr_per_qp no_enhanced_reorder no_lock odp
		payload_file_path ph rate_limit rate_limit_type rate_units reply_every report-both report-per-port send_with_imm sig_before
		sig_offload tph_mem typical_pkt_size unsolicited_write use-null-mr use-srq use_hugepages use_ooo wait_destroy write_with_imm`,
}

// lacked is a flag whose use is this error.
type lacked struct{ name, advice string }

func (l lacked) Error() string    { return "perftest's " + l.name + " is not supported: " + l.advice }
func (l lacked) Set(string) error { return l }
func (l lacked) Type() string     { return "" }
func (l lacked) String() string   { return "" }

// speakPerftest makes cmd refuse perftest's other flags by name, and take any
// unambiguous start of a long flag, as getopt_long does.
func speakPerftest(cmd *cobra.Command) {
	f := cmd.Flags()
	for advice, flags := range lackedFlags {
		for _, name := range strings.Fields(flags) {
			var short, shown string
			if letter, long, ok := strings.Cut(name, ","); ok {
				short, name, shown = letter, long, "-"+letter+", "
			}
			flag := f.VarPF(lacked{shown + "--" + name, advice}, name, short, "")
			flag.Hidden, flag.NoOptDefVal = true, "given"
		}
	}
	names := map[string]string{
		"device": "device", "json": "json", "help": "help",
		"ib-dev": "device", "bind_source_ip": "source_ip", "ipv6-addr": "ipv6",
	}
	f.VisitAll(func(flag *pflag.Flag) { names[flag.Name] = flag.Name })
	meanings := func(start string) []string {
		if name, ok := names[start]; ok {
			return []string{name}
		}
		found := map[string]bool{}
		for spelling, name := range names {
			if strings.HasPrefix(spelling, start) {
				found[name] = true
			}
		}
		return slices.Sorted(maps.Keys(found))
	}
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if found := meanings(name); len(found) == 1 {
			name = found[0]
		}
		return pflag.NormalizedName(name)
	})
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if l, ok := errors.AsType[lacked](err); ok {
			return l
		}
		if e, ok := errors.AsType[*pflag.NotExistError](err); ok && e.GetSpecifiedShortnames() == "" {
			if found := meanings(e.GetSpecifiedName()); len(found) > 1 {
				return fmt.Errorf("--%s is ambiguous: it starts --%s", e.GetSpecifiedName(), strings.Join(found, ", --"))
			}
		}
		return err
	})
}
