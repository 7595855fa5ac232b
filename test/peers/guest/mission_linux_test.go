package guest

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/adverb-rdma/adverb"
	"github.com/adverb-rdma/adverb/internal/conformance/rig"
	"github.com/adverb-rdma/adverb/internal/testutil/must"
	"github.com/adverb-rdma/adverb/internal/testutil/testenv"
	"github.com/adverb-rdma/adverb/verbs"
)

// TestMission puts our provider on the kernel's own clock page and CQ resizing.
func TestMission(t *testing.T) {
	testenv.Program(t, "phc_ctl", "linuxptp")
	inBothClockModes(t, func(t *testing.T, g *guest) {
		g.compile(t, converterName, converterSource)
		g.test(t, func(t *testing.T) {
			t.Cleanup(func() { must.Succeed(t, must.Catch(func() { phcCtl("freq 0 set") })) })
			t.Run("completions outlast steps and slews", onCard(completionsOutlastAdjustments))
			t.Run("conversion equals libmlx5", onCard(conversionEqualsLibmlx5))
			t.Run("large CQ resizes", onCard(largeCQResizes))
			t.Run("post in RESET is refused", onCard(postInResetIsRefused))
		}, nil)
	})
}

func inBothClockModes(t *testing.T, test func(*testing.T, *guest)) {
	t.Run("free-running", func(t *testing.T) { test(t, shared(t)) })
	t.Run("real-time", func(t *testing.T) { test(t, sharedRealTime(t)) })
}

// onCard returns a test that runs a check on the guest's card, which it opens twice.
func onCard(check func(*rig.Rig)) func(*testing.T) {
	return func(t *testing.T) {
		must.Succeed(t, rig.Run(t.Context(), rig.Target{Devices: [2]string{"mlx5_0", "mlx5_0"}, Limit: patience / 2}, check))
	}
}

// compile builds a program for libmlx5 on the host, and returns its path in the guest's scratch directory.
func (g *guest) compile(tb testing.TB, name, source string) string {
	tb.Helper()
	path := filepath.Join(g.scratch, name)
	if !inGuest() {
		if out, err := testenv.GCC(tb, source, "-x", "c", "-", "-o", path, "-lmlx5", "-libverbs"); err != nil {
			tb.Fatalf("%v\n%s", err, out)
		}
	}
	return path
}

const ptpDevice = "/dev/ptp0"

var stamped = rig.Setup{CQ: adverb.CQConfig{Timestamps: adverb.WallClock}}

// phcCtl adjusts the card's clock. phc_ctl exits with 0 whatever happens, so its callers check the effect.
func phcCtl(commands string) {
	args := append([]string{"-q", ptpDevice, "--"}, strings.Fields(commands)...)
	out, err := exec.Command("phc_ctl", args...).CombinedOutput()
	must.Hold(err == nil && !strings.Contains(string(out), "failed"), "phc_ctl %s: %v\n%s", commands, err, out)
}

// ptpClock returns a function that asks the kernel for the card's time.
func ptpClock(r *rig.Rig) func() time.Time {
	file := must.Get(os.Open(ptpDevice))
	r.Defer(func() { must.OK(file.Close()) })
	id := unix.FdToClockID(int(file.Fd()))
	return func() time.Time {
		var now unix.Timespec
		must.OK(unix.ClockGettime(id, &now))
		return time.Unix(now.Unix())
	}
}

// completionsOutlastAdjustments streams numbered messages, each of which must arrive once and in order, while
// phc_ctl steps and slews the clock.
func completionsOutlastAdjustments(r *rig.Rig) {
	const window = 16
	var passed atomic.Int64
	var stop atomic.Bool
	defer stop.Store(true)
	a, b := r.Pair(stamped)
	join := r.Go(func() {
		for first := 0; !stop.Load(); first += window {
			b.Listen(first, window)
			a.Say(first, window)
			for id := range uint64(window) {
				received, sent := b.Received(uint64(first)+id), a.Sent(uint64(first)+id)
				b.CheckNote(received)
				must.Hold(!received.Time().IsZero() && !sent.Time().IsZero(), "message %d has no time", received.ID)
			}
			passed.Add(window)
		}
	})

	now := ptpClock(r)
	c, d := r.Pair(stamped)
	adjust := func(commands string) {
		before := passed.Load()
		phcCtl(commands)
		r.Until("more messages", func() bool { return passed.Load() > before+window })
		// A fresh completion has the adjusted time.
		d.Listen(0, 1)
		earliest := now()
		wc := c.Do(c.Note(0))
		latest := now()
		d.Heard(0, 1)
		must.Hold(!wc.Time().Before(earliest) && !wc.Time().After(latest),
			"after %.20q, a completion has the time %v, which is not from %v to %v", commands, wc.Time(), earliest, latest)
	}
	// The kernel sets a real-time clock for a long step, and adds only a short one.
	for _, step := range []time.Duration{time.Hour, -48 * time.Hour, 10 * time.Microsecond} {
		start, before := time.Now(), now()
		adjust(fmt.Sprintf("adj %f", step.Seconds()))
		moved := now().Sub(before) - step
		must.Hold(moved > 0 && moved < 2*time.Since(start), "a step of %v moved the clock by %v more", step, moved)
	}
	adjust("set 1000000000")
	must.Hold(now().Sub(time.Unix(1e9, 0)).Abs() < time.Hour, "the clock was not set: it reads %v", now())
	for _, ppb := range []float64{50e6, -50e6, 0} {
		adjust(fmt.Sprintf("freq %.0f", ppb))
		checkSlew(r.A.Dev, now, ppb)
	}
	// The kernel now rewrites the page as fast as it can.
	adjust(strings.Repeat("adj 0.25 freq 1000000 adj -0.25 freq 0 ", 100))

	stop.Store(true)
	join()
	rig.Empty(a.SendCQ, b.RecvCQ)
	fmt.Printf("%d messages passed during 408 adjustments\n", passed.Load())
}

// checkSlew measures the clock against the card's cycles, until it knows the rate to within one percent.
func checkSlew(dev *adverb.Device, now func() time.Time, ppb float64) {
	read := func() (before uint64, t time.Time, after uint64) {
		return must.Get(dev.Ticks()), now(), must.Get(dev.Ticks())
	}
	outer, start, inner := read()
	for {
		before, end, after := read()
		nominal := end.Sub(start).Seconds() * float64(dev.Info().ClockHz)
		least, most := nominal/float64(after-outer), nominal/float64(before-inner)
		if most-least < 0.01 {
			const rounding = 1e-4
			want := 1 + ppb/1e9
			must.Hold(least-rounding < want && want < most+rounding, "at %v ppb the clock's rate is from %v to %v", ppb, least, most)
			return
		}
	}
}

// converterSource is a program that prints libmlx5's reading of the clock page, and then its time for each
// argument.
const converterSource = `
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <infiniband/mlx5dv.h>

int main(int argc, char **argv) {
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct mlx5dv_clock_info c;
	if (!context || mlx5dv_get_clock_info(context, &c)) {
		perror("read the clock page");
		return 1;
	}
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %u %u\n", c.nsec, c.last_cycles, c.frac, c.mask, c.mult, c.shift);
	for (int i = 1; i < argc; i++)
		printf("%" PRIu64 "\n", mlx5dv_ts_to_ns(&c, strtoull(argv[i], NULL, 10)));
	return 0;
}
`

// converterName is that program's, in the scratch directory.
const converterName = "convert"

// conversionEqualsLibmlx5 converts stamps from before and after the page was written.
func conversionEqualsLibmlx5(r *rig.Rig) {
	setup := stamped
	if r.A.Dev.Info().Features.Has(verbs.FeatureRealTime) {
		setup.CQ.Timestamps = adverb.RawTicks // Wall-clock stamps would not be cycles.
	}
	a, b := r.Pair(setup)
	complete := func() verbs.WC {
		b.Listen(0, 1)
		defer b.Heard(0, 1)
		return a.Do(a.Note(0))
	}
	for _, commands := range []string{"adj 86400.5", "freq 12345678", "freq -49999999 adj -0.000001"} {
		// The kernel also rewrites the page by itself every few seconds, which calls for another try.
		r.Until("a page that stays the same", func() bool {
			older := complete()
			phcCtl(commands)
			clock, err := r.A.Dev.Clock()
			return err == nil && compareConversions(r.A.Dev, clock, older, complete())
		})
	}
}

// compareConversions reports false if the page is no longer that of clock.
func compareConversions(dev *adverb.Device, clock verbs.Clock, older, newer verbs.WC) bool {
	stamps := []uint64{newer.Ticks(), older.Ticks(), clock.Cycles}
	for cycles := 1.0; cycles < clock.MaxAge().Seconds()*clock.Hz(); cycles = math.Ceil(cycles * 1.3) {
		stamps = append(stamps, clock.Cycles+uint64(cycles), clock.Cycles-uint64(cycles))
	}
	want := fmt.Sprintln(clock.Nsec, clock.Cycles, clock.Frac, clock.Mask, clock.Mult, clock.Shift)
	var args []string
	for _, stamp := range stamps {
		args = append(args, fmt.Sprint(stamp))
		want += fmt.Sprintln(clock.UnixNano(stamp))
	}
	got, err := exec.Command(filepath.Join(testenv.Scratch(), converterName), args...).CombinedOutput()
	must.Hold(err == nil, "%v: %s", err, got)
	if after, err := dev.Clock(); err != nil || after != clock {
		return false
	}
	must.Equal("libmlx5's page and times", string(got), want)
	if !newer.Time().IsZero() {
		must.Equal("the completion's own time", fmt.Sprint(newer.Time().UnixNano()), strings.Split(string(got), "\n")[1])
	}
	return true
}

// largeCQResizes changes a ring of 16 pages to one of 256, and then to 64 and 16. Each time it holds hundreds of
// completions, and the first time they wrap around its end.
func largeCQResizes(r *rig.Rig) {
	const most = 4096
	a, b := r.Join(r.Prepare(r.A, rig.Setup{}), r.Prepare(r.B, rig.Setup{
		CQ: adverb.CQConfig{Depth: 1023, Timestamps: adverb.RawTicks}, QP: adverb.QPConfig{RecvDepth: most}, Size: 128 * most,
	}))
	var sent, heard int
	var lastStamp uint64
	for _, step := range []struct{ send, depth, hear int }{
		{700, 0, 600}, {900, 16383, 100}, {2100, 4095, 2200}, {0, 1023, 500}, {700, 0, 1000},
	} {
		for batch := range slices.Chunk(make([]struct{}, step.send), 100) {
			rig.Deliver(a, b, sent, len(batch))
			sent += len(batch)
		}
		if step.depth != 0 {
			must.OK(b.RecvCQ.Resize(step.depth))
			must.Equal("depth", b.RecvCQ.Config().Depth, step.depth)
		}
		for range step.hear {
			wc := b.Received(uint64(heard))
			b.CheckNote(wc)
			must.Hold(wc.Ticks() > lastStamp, "completion %d has the stamp %d, after %d", heard, wc.Ticks(), lastStamp)
			lastStamp = wc.Ticks()
			heard++
		}
	}
	must.Equal("completions", heard, sent)
	rig.Empty(b.RecvCQ)
}

// postInResetIsRefused also sees that the refused requests do not surface later.
func postInResetIsRefused(r *rig.Rig) {
	a, b := r.Pair(rig.Setup{})
	rig.Pass(a, b, 0, 3)
	for _, e := range []*rig.End{a, b} {
		must.OK(e.QP.Reset())
		must.Equal("the state that the firmware reports", e.State(), verbs.StateReset)
		must.Be(must.Err(e.QP.PostSend(e.Note(99))), verbs.ErrNotReady)
		must.Be(must.Err(e.QP.PostRecv(e.Slot(99))), verbs.ErrNotReady)
	}
	rig.Connect(a, b)
	rig.Pass(a, b, 3, 3)
	rig.Pass(b, a, 6, 3)
	rig.Empty(a.SendCQ, a.RecvCQ, b.SendCQ, b.RecvCQ)
}
