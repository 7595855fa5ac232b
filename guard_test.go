package adverb

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func tryEnter(g *guard) bool {
	obstacles := g.enter()
	if obstacles != 0 {
		g.retreat(obstacles)
	}
	return obstacles == 0
}

func TestGuardAdmitsOneAtATime(t *testing.T) {
	const callers, turns = 6, 5000
	var g guard
	var count int
	var wg sync.WaitGroup
	work := func(turn int) {
		before := count
		if turn%64 == 0 {
			runtime.Gosched()
		}
		count = before + 1
	}
	for caller := range callers {
		wg.Go(func() {
			for turn := range turns {
				switch {
				case caller%3 == 0:
					g.lock()
					work(turn)
					g.unlock()
				case tryEnter(&g) || g.admit(isTaken) == nil:
					work(turn)
					g.leave()
				}
			}
		})
	}
	wg.Wait()
	if count != callers*turns || !tryEnter(&g) {
		t.Errorf("counted %d of %d; flags are %#x", count, callers*turns, g.flags.Load())
	}
}

func TestQuiesceWaitsForOneCallerAndTurnsAwayTheNext(t *testing.T) {
	var g guard
	var returned atomic.Bool
	var wg sync.WaitGroup
	if !tryEnter(&g) {
		t.Fatal("a new guard is not free")
	}
	wg.Go(func() {
		g.quiesce(isClosed)
		returned.Store(true)
	})
	for g.flags.Load() == 0 {
		runtime.Gosched()
	}
	for range 1000 {
		runtime.Gosched()
		if returned.Load() {
			t.Fatal("quiesce returned while a caller was inside")
		}
	}
	g.leave()
	if tryEnter(&g) {
		t.Fatal("a caller overtook quiesce")
	}
	wg.Wait()
	for range 2 { // a refusal leaves the guard free
		if err := g.admit(g.enter()); !errors.Is(err, os.ErrClosed) {
			t.Fatalf("admit = %v, want os.ErrClosed", err)
		}
	}
}
