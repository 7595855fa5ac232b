package adverb

import (
	"errors"
	"testing"

	"github.com/adverb-rdma/adverb/verbs"
)

func TestEventQueueCountsWhatItDrops(t *testing.T) {
	const extra = 5
	var q eventQueue
	_, changed, _ := q.pop()
	for port := range maxEvents + extra - 1 {
		q.push(verbs.Event{Port: port}, nil)
	}
	q.push(verbs.Event{Port: maxEvents + extra - 1}, verbs.ErrDeviceGone)
	q.push(verbs.Event{Port: -1}, nil) // after the end
	select {
	case <-changed:
	default:
		t.Error("the reader was not woken")
	}
	for i := range maxEvents {
		want := verbs.Event{Port: extra + i}
		if i == 0 {
			want.Dropped = extra
		}
		if got, _, err := q.pop(); got != want || err != nil {
			t.Fatalf("event %d is %+v, %v; want %+v", i, got, err, want)
		}
	}
	if _, changed, err := q.pop(); changed != nil || !errors.Is(err, verbs.ErrDeviceGone) {
		t.Errorf("after the last event, got %v", err)
	}
}
