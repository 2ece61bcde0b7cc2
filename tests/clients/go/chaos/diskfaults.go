package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// DiskFault strikes a disk, checks what the broker does, and puts the disk right again.
type DiskFault struct {
	name                    string
	strike                  func(*Trial)
	destroys, takesMetadata bool // the first needs other brokers' copies
}

func (f DiskFault) String() string { return f.name }

var diskFaults = []DiskFault{
	{name: "dead", strike: (*Trial).kill},
	{name: "hung", strike: (*Trial).hang},
	{name: "ballast", strike: (*Trial).fillWithBallast},
	{name: "full", strike: (*Trial).fillWithRecords},
	{name: "flipped", strike: (*Trial).flip},
	{name: "unmounted", strike: (*Trial).unmount},
	{name: "replaced", strike: (*Trial).replace, destroys: true},
	{name: "metadata", strike: (*Trial).loseMetadata, destroys: true, takesMetadata: true},
}

// reserveOf is the most of a disk that a broker may keep from records.
func reserveOf(totalBytes int64) int64 { return max(512e6, totalBytes/20) }

func (t *Trial) kill() {
	must(t.image.Kill())
	t.awaitOffline()
	t.restart(func() error {
		must(t.image.Unmount())
		return t.image.Mount()
	})
}

func (t *Trial) hang() {
	must(t.image.Freeze())
	t.awaitOffline()
	must(t.image.Thaw())
}

func (t *Trial) unmount() {
	t.restart(t.image.Unmount)
	t.awaitOffline()
	t.restart(func() error {
		written := get(os.ReadDir(t.image.MountPoint))
		must(unless(len(written) == 0, "%v wrote to a bare mount point: %v", t.victim, written))
		return t.image.Mount()
	})
}

// replace loses the tapes on the disk, which had no other copy. The load's partitions must refill.
func (t *Trial) replace() {
	must(t.image.Kill())
	t.awaitOffline()
	t.restart(func() error { return t.image.Replace(options.diskBytes) })
	t.struck = nil
}

func (t *Trial) loseMetadata() {
	t.watch.expectNewVoter(t.victim.id)
	t.replace()
}

var filler = Shape{valueBytes: 100_000, batchRecords: 10}

func (t *Trial) fillWithBallast() {
	tape := t.tapeHere(filler, t.victim.id)
	empty := get(t.image.Fill())
	taken := t.writeUntilRefused(tape)
	t.useFullDisk(tape)
	must(empty())
	t.write("the disk that has room again", []*Tape{tape})
	t.remark = fmt.Sprintf("refused after %d MB more", taken/1e6)
}

func (t *Trial) fillWithRecords() {
	tape := t.tapeHere(filler, t.victim.id)
	taken := t.writeUntilRefused(tape)
	total, _, err := t.image.Space()
	must(err)
	// The broker's word counts only for the load's partitions, which are small.
	dir := t.describe(t.image)
	unusable := total - taken - (dir.bytes("") - dir.sizes[tape.Partition])
	t.remark = fmt.Sprintf("%d of %d MB were not usable for records", unusable/1e6, total/1e6)
	must(unless(unusable <= reserveOf(total), "%s", t.remark))
	t.useFullDisk(tape)
	await("a deletion", func() error { return t.client.trim(tape.at(tape.end.Load()), t.victim.id, 10*timeout) })
	t.write("the disk that has room again", []*Tape{tape})
}

// writeUntilRefused does not count a refusal that passes, as one does while the cleaner makes room.
func (t *Trial) writeUntilRefused(tape *Tape) (bytes int64) {
	for accepted := now(); now()-accepted < 3*time.Second; {
		taken, _, err := t.client.extend(t.victim.id, time.Now(), tape)
		if bytes += taken; err == nil {
			accepted = now()
			continue
		}
		must(unless(errors.Is(err, kerr.KafkaStorageError), "a full disk was reported as %v", err))
		sleep(50 * time.Millisecond)
	}
	return bytes
}

// useFullDisk reads, commits an offset and deletes a batch there, and writes to the other disks.
func (t *Trial) useFullDisk(tape *Tape) {
	await("a full disk to be read", func() error { return t.client.play(t.victim.id, tape, 0, nil) })
	dir := t.describe(t.image)
	must(unless(dir.err == nil, "a full disk is offline: %v", dir.err))
	group := t.groupOn(dir)
	await("an offset commit on a full disk", func() error {
		return t.client.commit(t.watch.coordinator(group), group, tape.at(1), tape.topicID)
	})
	await("a deletion on a full disk", func() error { return t.client.trim(tape.at(int64(tape.batchRecords)), t.victim.id, 10*timeout) })
	t.serve("the other disks", t.spared)
}

// groupOn names a group whose offsets the broker keeps in a directory, as their leader if there is such a group.
func (t *Trial) groupOn(dir LogDir) (found string) {
	for number := range 500 {
		group := fmt.Sprint("group-", number)
		if _, isHere := dir.sizes[t.watch.offsetsOf(group)]; isHere && (found == "" || t.watch.coordinator(group) == t.victim.id) {
			found = group
		}
	}
	must(unless(found != "", "%s holds no partition of %s", logDirOn(t.image), offsetsTopic))
	return found
}

// flip damages a record while the broker is stopped, so that no cache can hold a good copy.
func (t *Trial) flip() {
	others := slices.DeleteFunc(slices.Clone(t.brokers), func(id int32) bool { return id == t.victim.id })
	tape := t.tapeHere(Shape{valueBytes: 1000, batchRecords: 3}, append([]int32{t.victim.id}, others...)...)
	for range 20 {
		t.write("the partition to damage", []*Tape{tape})
	}
	tag := tape.record(tape.end.Load() / 2).Value[:tagBytes]
	t.restart(func() error {
		return unless(get(t.image.Find(tag, true)) > 0, "%v is not on %s", tape.Partition, t.image.MountPoint)
	})
	t.awaitHealth()

	began, read := now(), func() error { return t.client.play(t.victim.id, tape, 0, nil) }
	if t.isSingle() {
		await("the damage to be reported", func() error {
			err := read()
			return unless(errors.Is(err, kerr.CorruptMessage), "a read has error %v", err)
		})
		t.remark = "with no other copy, that read fails with CORRUPT_MESSAGE"
		return
	}
	await("the damaged partition to be read", read)
	await("the record to be mended", func() error { return unless(get(t.image.Find(tag, false)) > 0, "the disk has no good copy") })
	t.remark = fmt.Sprint("mended on the disk within ", (now() - began).Round(100*time.Millisecond))
}
