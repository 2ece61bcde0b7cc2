package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/clients/chaos/disk"
)

// Trial is one fault of one disk. Its tapes have their only replica on that broker, so no other can serve them.
type Trial struct {
	*Cluster
	Target
	load           *Load
	client         Direct
	name           string
	topics         []string
	struck, spared []*Tape // on the disk, and on the broker's others
	remark         string  // for the output
}

func beginTrial(load *Load, target Target, number int) *Trial {
	t := &Trial{Cluster: load.cluster, Target: target, load: load, client: load.cluster.forTapes(), name: fmt.Sprint("trial-", number)}
	for index, tapes := range t.tapesByDisk(Shape{valueBytes: 1000, batchRecords: 3}, t.victim.id) {
		if t.victim.images[index] == t.image {
			t.struck = tapes
		} else {
			t.spared = append(t.spared, tapes...)
		}
	}
	return t
}

// tapesByDisk makes a topic with enough partitions for each of the broker's disks to get some, and writes to them.
func (t *Trial) tapesByDisk(shape Shape, replicas ...int32) (byDisk [][]*Tape) {
	name := fmt.Sprint(t.name, "-", len(t.topics))
	t.topics = append(t.topics, name)
	tapes := t.createTapes(name, shape, nil, 2*len(t.victim.images), replicas...)
	t.write("a new topic", tapes)
	for _, image := range t.victim.images {
		dir := t.describe(image)
		here := slices.DeleteFunc(slices.Clone(tapes), func(tape *Tape) bool { return dir.sizes[tape.Partition] == 0 })
		must(unless(len(here) > 0, "%s got no partition of %s", logDirOn(image), name))
		byDisk = append(byDisk, here)
	}
	return byDisk
}

// tapeHere gives a new partition whose replica is on the disk.
func (t *Trial) tapeHere(shape Shape, replicas ...int32) *Tape {
	return t.tapesByDisk(shape, replicas...)[slices.Index(t.victim.images, t.image)][0]
}

func (t *Trial) describe(image *disk.Disk) (dir LogDir) {
	await("DescribeLogDirs", func() (err error) {
		dir, err = t.client.logDir(t.victim.id, logDirOn(image))
		return err
	})
	return dir
}

func (t *Trial) write(what string, tapes []*Tape) {
	for _, tape := range tapes {
		await(what+" to take records", func() error {
			_, _, err := t.client.extend(t.victim.id, time.Now(), tape)
			return err
		})
	}
}

// serve requires the broker to take a batch for each tape, and to give back all that it has acknowledged.
func (t *Trial) serve(what string, tapes []*Tape) {
	t.write(what, tapes)
	for _, tape := range tapes {
		await(what+" to be read", func() error { return t.client.play(t.victim.id, tape, 0, nil) })
	}
}

// awaitOffline uses the other disks all the while. A process that ends by itself fails the run.
func (t *Trial) awaitOffline() {
	began, pause := now(), time.Duration(0)
	serveOthers := func() {
		asked := now()
		t.serve("the other disks", t.spared)
		pause = max(pause, now()-asked)
	}
	await("the disk to go offline", func() error {
		serveOthers()
		err := t.describe(t.image).err
		return unless(errors.Is(err, kerr.KafkaStorageError), "DescribeLogDirs has error %v for it", err)
	})
	offline := now() - began
	if !t.isSingle() {
		t.load.awaitService()
	}
	serveOthers()
	t.remark = fmt.Sprintf("offline after %v; a write and read on each other disk took at most %v",
		offline.Round(100*time.Millisecond), pause.Round(time.Millisecond))
}

// restart stops the broker for some work on its disk.
func (t *Trial) restart(work func() error) {
	t.victim.stop()
	must(work())
	t.start(t.victim)
	// On an old connection, the next write would have an unknown outcome.
	t.client.Close()
	t.client = t.forTapes()
	t.describe(t.image)
}

// end requires everything to be whole again.
func (t *Trial) end() {
	defer t.client.Close()
	t.serve("the broker's disks", slices.Concat(t.struck, t.spared))
	for _, topic := range t.topics {
		t.deleteTopic(topic)
	}
	t.awaitHealth()
	t.load.awaitService()
	dir := t.describe(t.image)
	must(unless(dir.err == nil && len(dir.sizes) > 0, "%s holds no replicas (error: %v)", logDirOn(t.image), dir.err))
}
