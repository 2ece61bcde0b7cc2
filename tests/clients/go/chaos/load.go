package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/clients/chaos/history"
)

// Load is the clients of a run under faults, and what they saw.
type Load struct {
	cluster          *Cluster
	kept, trimmed    []history.Partition // the group reads the first, and DeleteRecords follows the consumer in the second
	writers, readers *Crew

	mutex        sync.Mutex
	history      history.History
	complaints   []history.Problem // errors that a client must never be given
	acknowledged map[history.Partition]time.Duration
	counted      time.Duration // like acknowledged: when the last call that succeeded was made
	countError   error
	consumed     map[history.Partition]int64
	committed    map[history.Partition]int64
}

var codecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.SnappyCompression(), kgo.ZstdCompression()}

func startLoad(c *Cluster) *Load {
	l := &Load{
		cluster: c, kept: c.createTopic("kept", 6), trimmed: c.createTopic("trimmed", 2),
		writers: newCrew(), readers: newCrew(),
		acknowledged: map[history.Partition]time.Duration{},
		consumed:     map[history.Partition]int64{},
		committed:    map[history.Partition]int64{},
	}
	for producer, codec := range codecs {
		l.writers.start(func(ctx context.Context) { l.produce(ctx, int32(producer), codec) })
	}
	l.writers.start(func(ctx context.Context) { l.produceOnce(ctx, int32(len(codecs))) })
	l.writers.start(l.count)
	l.writers.start(l.trim)
	for _, reader := range []func(context.Context){l.consume, l.joinAndLeave, l.joinAndLeave, l.listMarks} {
		l.readers.start(reader)
	}
	return l
}

func (l *Load) partitions() []history.Partition { return slices.Concat(l.kept, l.trimmed) }

func (l *Load) connect(more ...kgo.Opt) *kgo.Client {
	return l.cluster.connect(slices.Concat(impatient(timeout), retryEvery(50*time.Millisecond), more)...)
}

func (l *Load) locked(action func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	action()
}

// complain lets the run go on to the check, which says more about the cause.
func (l *Load) complain(kind, format string, values ...any) {
	problem := history.Problem{Kind: kind, Detail: fmt.Sprintf(format, values...)}
	l.locked(func() {
		if len(l.complaints) < 100 {
			note("%v", problem)
			l.complaints = append(l.complaints, problem)
		}
	})
}

func (l *Load) hasComplaints() (found bool) {
	l.locked(func() { found = len(l.complaints) > 0 })
	return found
}

// awaitClients gives up at a complaint, after which a client may never succeed again.
func (l *Load) awaitClients(what string, missing func() error) {
	await(what, func() (err error) {
		if !l.hasComplaints() {
			l.locked(func() { err = missing() })
		}
		return err
	})
}

// awaitService waits until each partition has taken a new record from an idempotent producer, and a group a new offset.
func (l *Load) awaitService() {
	since := now()
	l.awaitClients("the cluster to serve", func() error {
		for _, partition := range l.partitions() {
			if l.acknowledged[partition] < since {
				return fmt.Errorf("%v takes no records: %+v", partition, l.cluster.watch.partition(partition))
			}
		}
		return unless(l.counted > since, "no offset can be committed: %v", l.countError)
	})
	note("the cluster serves")
}

// awaitGroup waits for the group's first commits, so that even a short run puts some at risk.
func (l *Load) awaitGroup() {
	l.awaitClients("the group to commit", func() error {
		isNew := func(partition history.Partition) bool { return l.committed[partition] == 0 }
		return unless(!slices.ContainsFunc(l.kept, isNew), "it has only %v", l.committed)
	})
}

// awaitReaders waits until the consumer has read, and the group has committed, all that the replicas hold.
func (l *Load) awaitReaders() {
	l.awaitClients("the consumers to reach the end", func() error {
		for _, replica := range l.history.Replicas {
			partition, end := replica.Start.Partition, replica.Start.Offset+int64(len(replica.Records))
			if l.consumed[partition] < end {
				return fmt.Errorf("the consumer is at %d of %d in %v", l.consumed[partition], end, partition)
			}
			if slices.Contains(l.kept, partition) && l.committed[partition] < end {
				return fmt.Errorf("the group has committed %d of %d in %v", l.committed[partition], end, partition)
			}
		}
		return nil
	})
}

// finish ends the load on a cluster that is whole, and checks the history.
func (l *Load) finish() []history.Problem {
	l.writers.stop("the producers' last acknowledgements")
	l.cluster.awaitHealth()
	l.readReplicas()
	// A consumer that is past the end of a log that lost records may never get on, so the check comes first too.
	if len(l.check()) == 0 {
		l.awaitReaders()
		l.readReplicas() // a send with an unknown outcome may have landed since
	}
	l.readers.stop("the consumers to close")
	return l.check()
}

func (l *Load) check() (problems []history.Problem) {
	l.locked(func() { problems = append(l.history.Check(), l.complaints...) })
	return problems
}
