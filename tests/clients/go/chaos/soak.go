package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/clients/chaos/disk"
	"penstock/clients/chaos/history"
)

// Shares of the traffic, and of the disk that each topic ends up with. About half the disk is live at the end.
const (
	longShare, compactedShare = 0.02, 0.05
	shortOfDisk, keysOfDisk   = 0.25, 0.03
	soakDisks                 = 10
	// A batch is larger than its values by less than this.
	framing = 1.04
)

type Soak struct {
	*Cluster
	Verdicts
	image                  *disk.Disk
	client                 Direct
	short, long, compacted *Stream
	retention              time.Duration // of the short topic
	samples                []Sample
	deletionBegan          time.Time // when it was last seen not to have
}

type Sample struct{ used, live, memory int64 }

func runSoak() {
	withLoneDisk(isolate(), func(c *Cluster, image *disk.Disk) {
		s := &Soak{Cluster: c, image: image, client: c.direct()}
		defer s.client.Close()
		s.createTopics()
		fmt.Printf("Writing %d MB to %d MB of %v, with a short retention of %v.\n",
			soakDisks*options.diskBytes/1e6, options.diskBytes/1e6, image.Format, s.retention)
		crew, began, pace := newCrew(), time.Now(), float64(options.bytesPerSecond)
		c.pour(crew, s.short, pace*(1-longShare-compactedShare))
		c.pour(crew, s.long, pace*longShare)
		c.pour(crew, s.compacted, pace*compactedShare)
		s.watchSpace()
		crew.stop("the producers")
		ended := time.Now()
		expired := s.endRetention()
		fmt.Printf("It took %v, at %.0f MB/s.\n", ended.Sub(began).Round(time.Second), float64(s.produced())/1e6/ended.Sub(began).Seconds())
		s.judgeSpace()
		s.judgeMemory()
		s.judgeLatency(began, ended)
		s.checkContents(expired)
		s.conclude()
	})
}

func (s *Soak) createTopics() {
	size, shape := float64(options.diskBytes), Shape{valueBytes: 1000, batchRecords: 16}
	s.retention = time.Duration(shortOfDisk*size/float64(options.bytesPerSecond)*1000) * time.Millisecond
	s.short = s.createStream("short", shape, map[string]any{"retention.ms": s.retention.Milliseconds()}, 16, 4)
	s.long = s.createStream("long", shape, map[string]any{"retention.ms": (30 * 24 * time.Hour).Milliseconds()}, 2, 2)
	shape.keys = uint64(keysOfDisk * size / 4 / float64(shape.valueBytes))
	s.compacted = s.createStream("compacted", shape, map[string]any{"cleanup.policy": "compact", "delete.retention.ms": 10_000}, 2, 2)
}

func (s *Soak) streams() []*Stream { return []*Stream{s.short, s.long, s.compacted} }

func (s *Soak) produced() int64 {
	return s.short.bytes.Load() + s.long.bytes.Load() + s.compacted.bytes.Load()
}

func (s *Soak) logStart(tape *Tape) (start history.Mark) {
	await("a log start", func() (err error) {
		start, err = s.client.mark(tape.Partition, s.watch.partition(tape.Partition), history.LogStart)
		return err
	})
	return start
}

// watchSpace takes samples until enough has been written. The live bytes are the broker's word, so each topic's must
// lie between what has to be kept and what can still be there.
func (s *Soak) watchSpace() {
	for tenth := int64(1); s.produced() < soakDisks*options.diskBytes; sleep(250 * time.Millisecond) {
		asked := time.Now()
		starts := map[*Tape]int64{}
		for _, writer := range s.short.writers {
			// Asking for all of them each time would be a load of its own.
			tape := writer.tapes[len(s.samples)%len(writer.tapes)]
			starts[tape] = s.logStart(tape).Offset
		}
		longLeast := s.long.bytes.Load()
		acknowledged := s.short.valueBytesSince(time.Time{})
		dir := get(s.client.logDir(s.brokers[0], logDirOn(s.image)))
		must(dir.err)
		_, used, err := s.image.Space()
		must(err)
		expiring := s.short.valueBytesSince(time.Now().Add(-s.retention))
		shortLeast := expiring - (s.short.valueBytesSince(time.Time{}) - acknowledged)
		isDeleting := false
		for tape, start := range starts {
			isDeleting = isDeleting || start > 0
			shortMost := float64(tape.end.Load()+int64(tape.batchRecords)-start) * float64(tape.valueBytes) * framing
			if size := dir.sizes[tape.Partition]; float64(size) > shortMost {
				fail("%v is said to have %d bytes, but can have only %.0f", tape.Partition, size, shortMost)
			}
		}
		if !isDeleting {
			s.deletionBegan = asked
		}
		s.crossCheck(dir, s.short, shortLeast)
		s.crossCheck(dir, s.long, longLeast)
		s.crossCheck(dir, s.compacted, 0)

		sample := Sample{used, dir.bytes(""), residentBytes(s.nodes[0])}
		s.samples = append(s.samples, sample)
		note("%+v", sample)
		if s.produced() > tenth*options.diskBytes {
			fmt.Printf("%6d MB written: %4d MB used, %4d MB live (%d short, %d long, %d compacted), %d MB of memory\n",
				s.produced()/1e6, used/1e6, sample.live/1e6,
				dir.bytes("short")/1e6, dir.bytes("long")/1e6, dir.bytes("compacted")/1e6, sample.memory/1e6)
			tenth++
		}
	}
}

func (s *Soak) crossCheck(dir LogDir, stream *Stream, least int64) {
	inFlight := float64(len(stream.tapes())*stream.batchRecords*stream.valueBytes) * framing
	size, most := dir.bytes(stream.name), stream.bytes.Load()+int64(inFlight)
	must(unless(least <= size && size <= most, "topic %s is said to have %d bytes, not %d to %d", stream.name, size, least, most))
}

func residentBytes(node *Node) (bytes int64) {
	pages := strings.Fields(string(get(os.ReadFile(fmt.Sprint("/proc/", node.life.Process.Pid, "/statm")))))[1]
	get(fmt.Sscan(pages, &bytes))
	return bytes * int64(os.Getpagesize())
}

func (s *Soak) judgeSpace() {
	limit := func(sample Sample) int64 { return sample.live*13/10 + reserveOf(options.diskBytes) }
	worst := slices.MaxFunc(s.samples, func(a, b Sample) int { return cmp.Compare(a.used-limit(a), b.used-limit(b)) })
	s.give(worst.used <= limit(worst), "Space: at its worst in %d samples, %d MB used for %d MB live (limit %d MB)",
		len(s.samples), worst.used/1e6, worst.live/1e6, limit(worst)/1e6)
	refusals := s.short.refusals.Load() + s.long.refusals.Load() + s.compacted.refusals.Load()
	s.give(refusals == 0, "Refusals: %d requests were refused for a full disk", refusals)
}

func (s *Soak) judgeMemory() {
	peakOf := func(fifth int) int64 {
		samples := s.samples[len(s.samples)*(fifth-1)/5 : len(s.samples)*fifth/5]
		return slices.MaxFunc(samples, func(a, b Sample) int { return cmp.Compare(a.memory, b.memory) }).memory
	}
	early, late := peakOf(2), peakOf(5)
	s.give(late <= early*11/10, "Memory: at most %d MB in the second fifth of the run, and %d MB in the last (limit 10%% more)", early/1e6, late/1e6)
}

func (s *Soak) judgeLatency(began, ended time.Time) {
	before, after := p99(s.streams(), began, s.deletionBegan), p99(s.streams(), s.deletionBegan, ended)
	span := s.deletionBegan.Sub(began)
	next := p99(s.streams(), s.deletionBegan, s.deletionBegan.Add(span))
	round := func(took time.Duration) time.Duration { return took.Round(10 * time.Microsecond) }
	s.give(max(next, after) <= before*3/2, "Latency: p99 of %v in the %v before deletion began, %v in as long after, and %v in all the rest (limit 50%% more)",
		round(before), span.Round(100*time.Millisecond), round(next), round(after))
}

// endRetention keeps what the short topic still has. It returns the time before which records may have gone.
func (s *Soak) endRetention() time.Time {
	change := []kadm.AlterConfig{{Name: "retention.ms", Value: new("-1")}}
	must(get(kadm.NewClient(s.client.Client).AlterTopicConfigs(running, change, s.short.name))[0].Err)
	return time.Now().Add(-s.retention)
}

// checkContents fails at once, unlike the verdicts on figures.
func (s *Soak) checkContents(expired time.Time) {
	counts := map[*Stream]int64{}
	for _, stream := range []*Stream{s.short, s.long} {
		for _, writer := range stream.writers {
			old, _ := writer.since(expired)
			for _, tape := range writer.tapes {
				await("a whole read", func() error {
					start := s.logStart(tape).Offset
					if start > 0 && stream == s.long || start > int64(old*tape.batchRecords) {
						fail("%v starts at %d, and has lost records that had not expired", tape.Partition, start)
					}
					return s.client.play(s.brokers[0], tape, start, func(int64) { counts[stream]++ })
				})
			}
		}
	}
	var written int64
	for _, tape := range s.compacted.tapes() {
		written += tape.end.Load()
		await("compaction", func() error {
			count := s.checkKeys(tape)
			if count > 4*int64(tape.keys) {
				return fmt.Errorf("%v has %d records for %d keys", tape.Partition, count, tape.keys)
			}
			counts[s.compacted] += count
			return nil
		})
	}
	s.give(true, "Contents: %d short-lived and %d long-lived records as sent, and each key's newest value in %d of %d compacted ones",
		counts[s.short], counts[s.long], counts[s.compacted], written)
}

// checkKeys requires a compacted tape to reduce to what was written, and returns how many records it has.
func (s *Soak) checkKeys(tape *Tape) (count int64) {
	written, read := map[string]int64{}, map[string]int64{}
	apply := func(newest map[string]int64, offset int64) {
		if record := tape.record(offset); record.Value == nil {
			delete(newest, string(record.Key))
		} else {
			newest[string(record.Key)] = offset
		}
	}
	for offset := range tape.end.Load() {
		apply(written, offset)
	}
	must(s.client.play(s.brokers[0], tape, 0, func(offset int64) {
		count++
		apply(read, offset)
	}))
	must(unless(maps.Equal(written, read), "%v reduces to other values than were written: %d keys, for %d", tape.Partition, len(read), len(written)))
	return count
}
