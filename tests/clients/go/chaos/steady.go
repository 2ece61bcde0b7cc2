package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/clients/chaos/history"
)

const (
	steadyProducers   = 4
	steadyRecordBytes = 1000
)

// runSteady looks for failure detection that takes a busy node for a dead one.
func runSteady() {
	withCluster(plainHost, nil, func(c *Cluster) {
		partitions := c.createTopic("steady", 12)
		term, epochs := c.watch.controller().LeaderEpoch, map[history.Partition]int32{}
		for _, partition := range partitions {
			epochs[partition] = c.watch.partition(partition).epoch
		}
		check := func() {
			if latest := c.watch.controller().LeaderEpoch; latest != term {
				fail("the controller went from term %d to %d", term, latest)
			}
			for partition, epoch := range epochs {
				if latest := c.watch.partition(partition).epoch; latest != epoch {
					fail("%v went from leader epoch %d to %d", partition, epoch, latest)
				}
			}
		}

		var acknowledged atomic.Int64
		crew := newCrew()
		for range steadyProducers {
			crew.start(func(ctx context.Context) { c.saturate(ctx, partitions, &acknowledged) })
		}
		crew.start(func(ctx context.Context) { c.discard(ctx, partitions) })
		began, short := now(), 0
		for ; now()-began < options.duration; check() {
			sleep(time.Second)
			for _, partition := range partitions {
				if len(c.watch.partition(partition).inSync) < len(c.brokers) {
					short++
					break
				}
			}
		}
		records, seconds := acknowledged.Load(), (now() - began).Seconds()
		crew.stop("the producers")
		c.awaitHealth()
		check()
		must(unless(records > 0, "no record was acknowledged"))
		fmt.Printf("No leader changed in %.0f s at %.0f MB/s. Some replica was out of sync in %d of those seconds.\n",
			seconds, float64(records)*steadyRecordBytes/1e6/seconds, short)
	})
}

func (c *Cluster) saturate(ctx context.Context, partitions []history.Partition, acknowledged *atomic.Int64) {
	client := c.connect(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(30_000))
	defer client.Close()
	value := make([]byte, steadyRecordBytes)
	rand.Read(value)
	done := func(_ *kgo.Record, err error) {
		if err != nil {
			abort(fmt.Errorf("a record was refused: %w", err))
		}
		acknowledged.Add(1)
	}
	for sent := 0; ctx.Err() == nil; sent++ {
		partition := partitions[sent/100%len(partitions)]
		client.Produce(running, &kgo.Record{Topic: partition.Topic, Partition: partition.Index, Value: value}, done)
	}
	must(client.Flush(running))
}

// discard deletes the records as they come. The run fails if it cannot, before the host's disk is full.
func (c *Cluster) discard(ctx context.Context, partitions []history.Partition) {
	const highWatermark = -1
	client := c.direct()
	defer client.Close()
	for rest(ctx, time.Second) {
		for _, partition := range partitions {
			await("a deletion", func() error {
				place := history.Place{Partition: partition, Offset: highWatermark}
				return client.trim(place, c.watch.partition(partition).leader, 10*timeout)
			})
		}
	}
}
