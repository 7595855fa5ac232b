package latency

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestSummary(t *testing.T) {
	r := NewRecorder()
	if r.Summary() != nil || r.Buckets() != nil {
		t.Fatal("an empty recorder has figures")
	}
	for d := range time.Duration(1000) {
		r.Record(d + 1)
	}
	want := &Summary{Min: 1, P50: 500, P90: 900, P99: 990, P999: 999, Max: 1000, Mean: 500, StdDev: 288}
	if diff := cmp.Diff(want, r.Summary()); diff != "" {
		t.Error(diff)
	}
}

func TestOneValueIsEveryPercentile(t *testing.T) {
	for _, d := range []time.Duration{0, 1_234_567, 9_999_999, 10 * time.Millisecond, 3 * time.Hour} {
		r := NewRecorder()
		r.Record(d)
		if s := r.Summary(); s.Min != d || s.P50 != d || s.P999 != d || s.Max != d {
			t.Errorf("%v gives %+v", d, s)
		}
		if b := r.Buckets(); len(b) != 1 || b[0].Count != 1 || b[0].From > d || d < highest && b[0].To <= d {
			t.Errorf("%v is in %+v", d, b)
		}
	}
}

func TestHistogramShowsGapsAndOutliers(t *testing.T) {
	r := NewRecorder()
	for range 1000 {
		r.Record(1200)
	}
	r.Record(2500)
	var got strings.Builder
	Draw(&got, r.Buckets())
	want := `  1.00 us - 1.50 us  ######################################## 1000
  1.50 us - 2.00 us                                           0
  2.00 us - 3.00 us  #                                        1
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestFormat(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0 ns", 999: "999 ns", 1000: "1.00 us", 9996: "10.0 us", 123_456: "123 us", 999_600: "1.00 ms",
		-14 * time.Second: "-14.0 s", time.Hour: "3600 s",
	} {
		if got := Format(d); got != want {
			t.Errorf("Format(%d) = %q, want %q", d, got, want)
		}
	}
}
