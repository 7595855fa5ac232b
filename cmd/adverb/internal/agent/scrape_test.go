package agent

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// An unreadAnswer blocks each write until it is given a deadline, as a client that does not read.
type unreadAnswer struct {
	*httptest.ResponseRecorder
	cut   chan struct{}
	ended atomic.Bool
}

func (a *unreadAnswer) Write(b []byte) (int, error) {
	if a.Code != http.StatusOK {
		return len(b), nil
	}
	<-a.cut
	return 0, os.ErrDeadlineExceeded
}

func (a *unreadAnswer) SetWriteDeadline(time.Time) error {
	close(a.cut)
	return nil
}

func TestFourRequestsForMetricsAreServedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(Config{})
		var answers []*unreadAnswer
		// ask makes a request, and checks which of all so far are being served.
		ask := func(client string, want ...int) {
			t.Helper()
			answer := &unreadAnswer{ResponseRecorder: httptest.NewRecorder(), cut: make(chan struct{})}
			answers = append(answers, answer)
			r := httptest.NewRequest(http.MethodGet, "/metrics", nil)
			r.RemoteAddr = client
			go func() {
				a.ServeHTTP(answer, r)
				answer.ended.Store(true)
			}()
			synctest.Wait()
			var served []int
			for i, answer := range answers {
				if !answer.ended.Load() {
					served = append(served, i)
				}
			}
			if !slices.Equal(served, want) {
				t.Errorf("the requests %v are being served, want %v", served, want)
			}
		}
		const greedy, other = "192.0.2.1:1", "192.0.2.2:1"
		ask(greedy, 0)
		ask(greedy, 0, 1)
		ask(greedy, 0, 1, 2)
		ask(greedy, 0, 1, 2, 3)
		ask(greedy, 0, 1, 2, 3)
		if status := answers[4].Code; status != http.StatusServiceUnavailable {
			t.Errorf("the fifth request got status %d", status)
		}
		ask(other, 1, 2, 3, 5)
		for _, answer := range answers {
			if !answer.ended.Load() {
				close(answer.cut)
			}
		}
	})
}
