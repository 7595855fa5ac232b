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
		seed := uint32(start) * 0x9e3779b9
		if got, want := c.Update(seed, data[start:]), crc32.Update(seed, crc32.IEEETable, data[start:]); got != want {
			t.Fatalf("%d bytes give %#x, want %#x", len(data)-start, got, want)
		}
		to := make([]byte, len(data)+1)
		if got, want := c.Copy(seed, to[start:], data[start:]), c.Update(seed, data[start:]); got != want ||
			!bytes.Equal(to, slices.Concat(make([]byte, start), data[start:], []byte{0})) {
			t.Fatalf("a copy of %d bytes gives %#x, want %#x, or has the wrong bytes", len(data)-start, got, want)
		}
	}
}

func BenchmarkCRC(b *testing.B) {
	data := make([]byte, 4080)
	for name, update := range map[string]func(uint32, []byte) uint32{
		"dma":   new(CRC).Update,
		"crc32": func(crc uint32, b []byte) uint32 { return crc32.Update(crc, crc32.IEEETable, b) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				update(0, data)
			}
		})
	}
}
