package dma

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCRCAgreesWithTheStandardLibrary(t *testing.T) {
	data := make([]byte, 4200)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	var c CRC
	for start := range len(data) + 1 {
		for _, head := range [][]byte{data[:64], data[start%100:][:CRCBlock]} {
			body := data[start:]
			want := crc32.Update(^uint32(0), crc32.IEEETable, slices.Concat(head, body))
			to := make([]byte, len(data)+1)
			if got, copying := c.Sum(head, body, nil), c.Sum(head, body, to[start:]); got != want || copying != want {
				t.Fatalf("%d and %d bytes give %#x, and %#x with a copy; want %#x", len(head), len(body), got, copying, want)
			}
			if !bytes.Equal(to, slices.Concat(make([]byte, start), body, []byte{0})) {
				t.Fatalf("the copy of %d bytes is wrong", len(body))
			}
		}
	}
}

func BenchmarkCRC(b *testing.B) {
	head, body := make([]byte, CRCBlock), make([]byte, 4096)
	for name, sum := range map[string]func(_, _, _ []byte) uint32{"dma": new(CRC).Sum, "crc32": plainSum} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				sum(head, body, nil)
			}
		})
	}
}
