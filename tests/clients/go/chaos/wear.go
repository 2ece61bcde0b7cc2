package main

import (
	"cmp"
	"fmt"
	"runtime"
	"time"

	"penstock/clients/chaos/disk"
)

// withLoneDisk runs one broker on one loop device, in the first format that the host can make. It has the default
// settings, but for a cache that fills early in the run, and prompt retention.
func withLoneDisk(host Host, work func(*Cluster, *disk.Disk)) {
	options.diskBytes, options.layout = cmp.Or(options.diskBytes, 2000e6), layouts["single"]
	formats := host.usable(options.formats[:1])
	if len(formats) == 0 {
		return
	}
	settings := []string{fmt.Sprint("memory.bytes=", runtime.NumCPU()*128<<20), "log.retention.check.interval.ms=500"}
	withImages(formats, settings, func(c *Cluster) { work(c, c.nodes[0].images[0]) })
}

// Verdicts lets a run print all its figures before it fails.
type Verdicts struct{ missed int }

func (v *Verdicts) give(holds bool, format string, values ...any) {
	word := "ok    "
	if !holds {
		word = "MISSED"
		v.missed++
	}
	fmt.Println(word, fmt.Sprintf(format, values...))
}

func (v *Verdicts) conclude() { must(unless(v.missed == 0, "%d limits were missed", v.missed)) }

// runWear divides the bytes written to the device by those of the batches produced, at full speed and under one
// retention. The limit applies after the first part of the run, in which new extents are filled with zeros.
func runWear() {
	host, verdicts := isolate(), Verdicts{}
	for _, run := range []struct {
		name         string
		shape        Shape
		disks, limit float64
	}{
		{"16 KiB", Shape{valueBytes: 1011, batchRecords: 16}, 4, 1.1},
		{"1 KiB", Shape{valueBytes: 954, batchRecords: 1}, 1.5, 2.2},
	} {
		withLoneDisk(host, func(c *Cluster, image *disk.Disk) {
			const writers, tapesEach = 8, 16
			configs := map[string]any{"retention.bytes": options.diskBytes / 4 / writers / tapesEach}
			stream, crew := c.createStream("wear", run.shape, configs, writers, tapesEach), newCrew()
			// reach gives both counts once that much of the disk's size has been produced.
			reach := func(disks float64) (produced, written float64) {
				for float64(stream.bytes.Load()) < disks*float64(options.diskBytes) {
					sleep(20 * time.Millisecond)
				}
				return float64(stream.bytes.Load()), float64(get(image.WrittenBytes()))
			}
			_, atStart := reach(0)
			began := now()
			c.pour(crew, stream, 0)
			producedFirst, writtenFirst := reach(0.5)
			produced, written := reach(run.disks)
			seconds := (now() - began).Seconds()
			crew.stop("the producers")
			ratio := (written - writtenFirst) / (produced - producedFirst)
			verdicts.give(ratio <= run.limit,
				"%s batches on %v: %.3f bytes written for each produced (limit %.1f); %.3f with the first %.0f MB; %.0f MB at %.0f MB/s",
				run.name, image.Format, ratio, run.limit, (written-atStart)/produced, producedFirst/1e6, produced/1e6, produced/1e6/seconds)
		})
	}
	verdicts.conclude()
}
