package dma

import (
	"bytes"
	"encoding/binary"
	"testing"
)

func TestRingStoresAndThenTraps(t *testing.T) {
	const off, value = 0x800, 0x0102030405060708
	want := make([]byte, PageSize)
	binary.NativeEndian.PutUint64(want[off:], value)
	traps := 0
	m := &Mapping{Bytes: AllocPages(1)}
	m.WriteTrap = func(gotOff int, got uint64) {
		traps++
		if gotOff != off || got != value || !bytes.Equal(m.Bytes, want) {
			t.Errorf("trapped %#x at %#x, with %x in the register", got, gotOff, m.Bytes[off:off+16])
		}
	}
	r := m.Register(off, 8)
	r.Ring(value)
	clear(m.Bytes)
	r.RingUncached(value)
	if traps != 2 {
		t.Errorf("%d traps", traps)
	}
}

func TestBlueFlameCopiesAcrossTheEndOfTheQueue(t *testing.T) {
	const reg = 0x800
	queue := make([]byte, 8*64)
	for i := range queue {
		queue[i] = byte(1 + i%251)
	}
	twice := bytes.Repeat(queue, 2)
	for off := 0; off < len(queue); off += 64 {
		for blocks := 1; blocks <= 4; blocks++ {
			var trapped uint64
			m := &Mapping{Bytes: AllocPages(1), WriteTrap: func(_ int, v uint64) { trapped = v }}
			r := m.Register(reg, 256)
			r.BlueFlame(queue, off, blocks)
			want := make([]byte, PageSize)
			copy(want[reg:], twice[off:off+64*blocks])
			if !bytes.Equal(m.Bytes, want) || trapped != binary.NativeEndian.Uint64(queue[off:]) {
				t.Errorf("%d blocks from byte %d: trapped %#x, and the register holds %x", blocks, off, trapped, m.Bytes[reg:reg+320])
			}
		}
	}
}

func TestReadTrapsFirst(t *testing.T) {
	m := &Mapping{Bytes: AllocPages(1)}
	m.ReadTrap = func() { Publish(View[uint32](m.Bytes[4:]), 77) }
	if got := m.Read32(4); got != 77 {
		t.Errorf("got %d, want 77", got)
	}
}

func TestMappingUnmapsOnce(t *testing.T) {
	unmaps := 0
	m := &Mapping{Unmap: func() { unmaps++ }}
	m.Close()
	m.Close()
	(*Mapping)(nil).Close()
	if unmaps != 1 {
		t.Errorf("unmapped %d times", unmaps)
	}
}

func TestViews(t *testing.T) {
	type pair struct{ A, B [4]byte }
	b := []byte("abcdefghijklmnopq")
	View[pair](b).B[0] = 'E'
	if all := ViewSlice[pair](b); len(all) != 2 || string(BytesOf(&all[0])) != "abcdEfgh" {
		t.Errorf("got %q", all)
	}
	if short, long := Decode[pair](b[:5]), Decode[pair](b); string(short.B[:]) != "E\x00\x00\x00" || string(long.B[:]) != "Efgh" {
		t.Errorf("decoded %q and %q", short, long)
	}
	defer func() {
		if recover() == nil {
			t.Error("a view longer than its memory did not panic")
		}
	}()
	View[pair](b[:7])
}
