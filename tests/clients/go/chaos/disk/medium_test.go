package disk

import (
	"bytes"
	"maps"
	"slices"
	"testing"
)

func filled(value byte, sectors int) []byte { return bytes.Repeat([]byte{value}, sectors*sectorBytes) }

func TestUnalignedWritesReadBack(t *testing.T) {
	m, want := newMedium(), make([]byte, 4*sectorBytes)
	for position, data := range map[int64][]byte{100: filled(1, 2), 3*sectorBytes - 1: {2, 0, 3, 0}} {
		m.write(data, position)
		copy(want[position:], data)
	}
	got := filled(9, 4)[7:]
	if m.read(got, 7); !bytes.Equal(got, want[7:]) {
		t.Error("the bytes differ")
	}
}

func TestACutTouchesOnlyWhatWasNotFlushed(t *testing.T) {
	for fate, want := range map[Fate][]string{Dropped: {"old"}, Mixed: {"new", "old"}, Garbled: {"new", "noise", "old"}} {
		m := newMedium()
		m.write(filled(1, 200), 0)
		m.flush()
		m.write(filled(2, 100), 100*sectorBytes)
		m.write(filled(3, 100), 100*sectorBytes)
		if dirty := m.cut(fate, 1); dirty != 100 {
			t.Errorf("%s: %d sectors were at stake", fate, dirty)
		}
		got := filled(0, 200)
		if m.read(got, 0); !bytes.HasPrefix(got, filled(1, 100)) {
			t.Errorf("%s: a flushed sector changed", fate)
		}
		found := map[string]bool{}
		for sector := range slices.Chunk(got[100*sectorBytes:], sectorBytes) {
			switch {
			case bytes.Equal(sector, filled(1, 1)):
				found["old"] = true
			case bytes.Equal(sector, filled(3, 1)):
				found["new"] = true
			default:
				found["noise"] = true
			}
		}
		if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, want) {
			t.Errorf("%s: found %v, want %v", fate, got, want)
		}
	}
}
