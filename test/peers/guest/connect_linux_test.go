package guest

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/adverb-rdma/adverb"
	nicpci "github.com/adverb-rdma/adverb/internal/nic/pci"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
)

// connectQPs makes as many QPs as its argument says, and connects each to itself.
func connectQPs() {
	dev := must.Get(adverb.Open("mlx5_0"))
	pd, cq := must.Get(dev.NewPD()), must.Get(dev.NewCQ(adverb.CQConfig{}))
	for range must.Get(strconv.Atoi(os.Args[1])) {
		qp := must.Get(pd.NewQP(adverb.QPConfig{SendCQ: cq, RecvCQ: cq}))
		must.OK(qp.Connect(qp.Endpoint(), nil))
	}
}

// connectSource is connectQPs on libibverbs. Its second argument is the index of a GID.
const connectSource = `
#include <infiniband/verbs.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	struct ibv_context *ctx = ibv_open_device(*ibv_get_device_list(NULL));
	struct ibv_pd *pd = ibv_alloc_pd(ctx);
	struct ibv_cq *cq = ibv_create_cq(ctx, 511, NULL, NULL, 0);

	for (int n = atoi(argv[1]); n > 0; n--) {
		struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {128, 128, 1, 1}};
		struct ibv_qp *qp = ibv_create_qp(pd, &init);
		struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .timeout = 14, .ah_attr = {.is_global = 1, .port_num = 1}};
		struct ibv_port_attr port;

		if (!qp || ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS))
			return 1;
		a.ah_attr.grh = (struct ibv_global_route){.sgid_index = atoi(argv[2]), .hop_limit = 64};
		if (ibv_query_port(ctx, 1, &port) || ibv_query_gid(ctx, 1, a.ah_attr.grh.sgid_index, &a.ah_attr.grh.dgid))
			return 2;
		a.qp_state = IBV_QPS_RTR, a.path_mtu = port.active_mtu, a.dest_qp_num = qp->qp_num;
		if (ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER))
			return 3;
		a.qp_state = IBV_QPS_RTS;
		if (ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					  IBV_QP_MAX_QP_RD_ATOMIC))
			return 4;
	}
	return 0;
}
`

// A tally counts system calls or firmware commands by name.
type tally map[string]int

// add counts each name that a pattern finds in text, with a weight.
func (t tally) add(pattern, text string, weight int) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		t[match[1]] += weight
	}
}

// forEach divides the counts by n. That drops what the runtime or the driver has done on the side.
func (t tally) forEach(n int) (total int) {
	for name, count := range t {
		t[name] = (count + n/4) / n
		if t[name] <= 0 {
			delete(t, name)
		}
		total += t[name]
	}
	return total
}

// A connectCost is what it takes to make and connect a QP. The commands include its destruction.
type connectCost struct{ calls, commands int }

func measureConnecting(tb testing.TB) (ours, theirs connectCost) {
	const few, more = 20, 60 // The first QPs also allocate doorbell pages.
	testenv.Program(tb, "strace", "strace")
	var trace transcript
	g := boot(tb, guestConfig{card: newCard(tb, nicpci.Config{Trace: &trace})})[0]
	cost := func(program string) connectCost {
		system, firmware := tally{}, tally{}
		for n, weight := range map[int]int{few: -1, few + more: 1} {
			before := len(trace.String())
			out := g.run(tb, fmt.Sprintf("strace -f -qq -e trace=%%desc,%%file,%%net %s %d %s", program, n, mlx5(g).gid()))
			// The runtime's poller and its heap are no part of a connection, nor is the driver's cache of keys.
			system.add(`(?m)^(?:\[pid +\d+\] )?(\w+)\(`, regexp.MustCompile(`epoll_pwait\(|mmap\(`).ReplaceAllString(out, ""), weight)
			firmware.add(`command (\w+):`, trace.String()[before:], weight)
			delete(firmware, "CREATE_MKEY")
		}
		c := connectCost{system.forEach(more), firmware.forEach(more)}
		tb.Logf("each QP takes the system calls %v, and the firmware commands %v", system, firmware)
		return c
	}
	ours = cost("-E " + roleVariable + "=" + roleConnect + " " + must.Try(os.Executable())(tb))
	return ours, cost(g.compile(tb, "connect", connectSource))
}

func TestConnectingCostsNoMoreThanWithLibibverbs(t *testing.T) {
	ours, theirs := measureConnecting(t)
	if ours.calls > theirs.calls || ours.commands > theirs.commands || ours.calls == 0 || ours.commands == 0 {
		t.Errorf("a QP takes %+v, and with libibverbs %+v", ours, theirs)
	}
}

func BenchmarkConnecting(b *testing.B) {
	ours, theirs := measureConnecting(b)
	report := func(unit string, ours, theirs int) {
		b.ReportMetric(float64(ours), unit)
		b.ReportMetric(float64(theirs), "c-"+unit)
		b.ReportMetric(float64(ours)/float64(theirs), unit+"/c")
	}
	b.ReportMetric(0, "ns/op")
	report("calls", ours.calls, theirs.calls)
	report("commands", ours.commands, theirs.commands)
}
