package provider

import "testing"

func TestStockAllocatesNothingAheadForPartsThatComeAndGo(t *testing.T) {
	var s Stock[int]
	made := 0
	for range 1000 {
		s.Take(1, func(int) int { made++; return made })
		s.Reset()
	}
	if made != 1000 {
		t.Errorf("it made %d parts for 1,000 that were taken", made)
	}
}

func TestStockHoldsLittleAndGivesEachPartOnce(t *testing.T) {
	type part struct{ size, number int }
	var s Stock[part]
	var made, last int
	allocate := func(size int) part {
		made++
		return part{size, made}
	}
	for size, wantMost := range map[int]int{100: 128, 1 << 20: 8, 9 << 20: 0} {
		most := 0
		for taken := range 3000 {
			p := s.Take(size, allocate)
			if p.size != size || p.number <= last || made-p.number > taken/takenPerSpare {
				t.Fatalf("part %d of %d bytes is %+v, with %d made and %d given last", taken, size, p, made, last)
			}
			last = p.number
			most = max(most, made-last)
		}
		if most != wantMost {
			t.Errorf("it held up to %d spare parts of %d bytes, want %d", most, size, wantMost)
		}
	}
}
