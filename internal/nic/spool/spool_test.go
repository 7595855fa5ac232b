package spool

import (
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func TestSlowWriterCostsOthersOnlyTheAllowance(t *testing.T) {
	for _, delay := range []time.Duration{time.Millisecond, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			var got []byte
			s := New(writerFunc(func(b []byte) (int, error) {
				time.Sleep(delay)
				got = append(got, b...)
				return len(b), nil
			}))
			start := time.Now()
			for i := range 200 {
				_, _ = s.Write([]byte{byte(i)})
				s.WaitBriefly()
			}
			if waited := time.Since(start); waited > maxAllowance*5/4 {
				t.Errorf("writes of %v held up another NIC for %v", delay, waited)
			}
			if err := s.Wait(); err != nil || len(got) != 200 || got[199] != 199 {
				t.Errorf("the writer got %v, and Wait gives %v", got, err)
			}
		})
	}
}

func TestOnlyWritesUnder100MicrosecondsEarnTheWaitBack(t *testing.T) {
	const us = time.Microsecond
	for _, c := range []struct{ write, earned time.Duration }{{0, 10_000 * us}, {99 * us, 100 * us}, {100 * us, 0}, {101 * us, -100 * us}} {
		synctest.Test(t, func(t *testing.T) {
			var delay time.Duration
			s := New(writerFunc(func(b []byte) (int, error) {
				time.Sleep(delay)
				return len(b), nil
			}))
			// write returns how long a peer waits for a write that takes so long.
			write := func(takes time.Duration) time.Duration {
				delay = takes
				start := time.Now()
				_, _ = s.Write([]byte{0})
				s.WaitBriefly()
				waited := time.Since(start)
				_ = s.Wait() // The writer never fails.
				return waited
			}
			const left = 5 * time.Millisecond
			write(20*time.Millisecond - left + 100*us)
			for range 100 {
				write(c.write)
			}
			if earned := write(time.Hour) - left; earned != c.earned {
				t.Errorf("100 writes of %v earned %v, want %v", c.write, earned, c.earned)
			}
		})
	}
}

func TestSpoolIsFullUntilTheWriterCatchesUp(t *testing.T) {
	resume := make(chan struct{})
	s := New(writerFunc(func(b []byte) (int, error) {
		<-resume
		return len(b), nil
	}))
	_, _ = s.Write(make([]byte, Limit-1))
	before := s.Full()
	_, _ = s.Write([]byte{0})
	at := s.Full()
	close(resume)
	if err := s.Wait(); err != nil || before || !at || s.Full() {
		t.Errorf("full is %t below the limit, %t at it and %t afterwards; Wait gives %v", before, at, s.Full(), err)
	}
}

func TestShortWriteEndsTheWriting(t *testing.T) {
	calls := 0
	s := New(writerFunc(func([]byte) (int, error) {
		calls++
		return 0, nil
	}))
	for range 2 {
		_, _ = s.Write([]byte{1})
		if err := s.Wait(); !errors.Is(err, io.ErrShortWrite) || calls != 1 {
			t.Errorf("got %v after %d calls", err, calls)
		}
	}
}

type exitingWriter struct{}

func (exitingWriter) Write([]byte) (int, error) {
	runtime.Goexit()
	return 0, nil
}

// A test's writer may call t.Fatal.
func TestWriterThatEndsItsGoroutineIsAnError(t *testing.T) {
	s := New(exitingWriter{})
	for range 2 {
		_, _ = s.Write([]byte("line")) // It never fails.
		if err := s.Wait(); err == nil || !strings.Contains(err.Error(), "ended its goroutine") {
			t.Fatalf("got %v", err)
		}
	}
}
