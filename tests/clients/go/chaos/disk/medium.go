// Package disk makes disks that can lose power: ext4, on a loop device, on a FUSE file that knows what was flushed.
package disk

import (
	"bytes"
	"math/rand/v2"
)

const sectorBytes = 4096

// Fate is what a power cut does to the sectors that were written and not flushed.
type Fate string

const (
	Dropped Fate = "dropped"        // each has its old contents
	Mixed   Fate = "kept at random" // each is old or new
	Garbled Fate = "garbled"        // each is old, new, or new up to some byte and noise after it
)

// medium is a drive's contents. It keeps sectors without their trailing zeros, since most are padding.
type medium struct {
	sectors map[int64][]byte
	flushed map[int64][]byte // the durable contents of the sectors written since the last flush
}

func newMedium() *medium { return &medium{map[int64][]byte{}, map[int64][]byte{}} }

func (m *medium) read(into []byte, position int64) {
	clear(into)
	for len(into) > 0 {
		skip := int(position % sectorBytes)
		length := min(len(into), sectorBytes-skip)
		if sector := m.sectors[position/sectorBytes]; skip < len(sector) {
			copy(into[:length], sector[skip:])
		}
		into, position = into[length:], position+int64(length)
	}
}

func (m *medium) write(data []byte, position int64) {
	for len(data) > 0 {
		number := position / sectorBytes
		if _, dirty := m.flushed[number]; !dirty {
			m.flushed[number] = m.sectors[number]
		}
		var sector [sectorBytes]byte
		copy(sector[:], m.sectors[number])
		length := copy(sector[position%sectorBytes:], data)
		m.sectors[number] = bytes.Clone(bytes.TrimRight(sector[:], "\x00"))
		data, position = data[length:], position+int64(length)
	}
}

func (m *medium) flush() { clear(m.flushed) }

// cut returns how many sectors were not flushed.
func (m *medium) cut(fate Fate, seed uint64) int {
	defer m.flush()
	for number, old := range m.flushed {
		random := rand.New(rand.NewPCG(seed, uint64(number)))
		switch choice := random.IntN(4); {
		case fate == Garbled && choice >= 2 && !isSuperblock(number, m.sectors[number]):
			sector := make([]byte, sectorBytes)
			copy(sector, m.sectors[number])
			for index := random.IntN(2) * random.IntN(sectorBytes); index < sectorBytes; index++ {
				sector[index] = byte(random.Uint32())
			}
			m.sectors[number] = sector
		case fate == Dropped || choice%2 == 0:
			m.sectors[number] = old
		}
	}
	return len(m.flushed)
}

// isSuperblock recognises the two sectors that ext4 overwrites with no copy in its journal: its own superblock and
// the journal's. With either garbled it does not mount, which would test nothing of the broker.
func isSuperblock(number int64, sector []byte) bool {
	return number == 0 || bytes.HasPrefix(sector, []byte("\xc0\x3b\x39\x98\x00\x00\x00\x04"))
}
