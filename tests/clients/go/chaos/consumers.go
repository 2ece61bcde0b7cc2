package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/clients/chaos/history"
)

// Reads are a consumer's current reads. The load's mutex guards them.
type Reads map[history.Partition]*history.Read

func (l *Load) beginRead(reads Reads, group string, from history.Place) {
	reads[from.Partition] = &history.Read{Group: group, From: from}
	l.history.Reads = append(l.history.Reads, reads[from.Partition])
}

// consumerOptions make an offset out of range an error, not a reason to jump.
func consumerOptions(more ...kgo.Opt) []kgo.Opt {
	return append(more, kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()), kgo.FetchMaxWait(timeout/2))
}

func (l *Load) poll(ctx context.Context, client *kgo.Client, reads Reads) []*kgo.Record {
	fetches := client.PollFetches(ctx)
	fetches.EachError(func(topic string, partition int32, err error) {
		_, truncated := errors.AsType[*kgo.ErrDataLoss](err)
		_, ofTheGroup := errors.AsType[*kgo.ErrGroupSession](err)
		refusal, refused := errors.AsType[*kerr.Error](err)
		if truncated || refused && !ofTheGroup && (!refusal.Retriable || refusal == kerr.CorruptMessage) {
			l.complain("unreadable", "%s-%d: %v", topic, partition, err)
		}
	})
	records := fetches.Records()
	l.locked(func() {
		for _, record := range records {
			sighting := sightingOf(record)
			reads[sighting.Partition].Records = append(reads[sighting.Partition].Records, sighting)
		}
	})
	return records
}

// consume reads every partition from its start, as close behind the producers as it can.
func (l *Load) consume(ctx context.Context) {
	client := l.connect(consumerOptions(kgo.ConsumeTopics(l.kept[0].Topic, l.trimmed[0].Topic))...)
	defer client.Close()
	reads := Reads{}
	for _, partition := range l.partitions() {
		l.locked(func() { l.beginRead(reads, "", history.Place{Partition: partition}) })
	}
	for rest(ctx, 10*time.Millisecond) {
		records := l.poll(ctx, client, reads)
		l.locked(func() {
			for _, record := range records {
				l.consumed[placeOf(record).Partition] = record.Offset + 1
			}
		})
	}
}

func (l *Load) listMarks(ctx context.Context) {
	client, partitions := l.cluster.direct(), l.partitions()
	defer client.Close()
	for rest(ctx, 20*time.Millisecond) {
		partition, kind := partitions[rand.IntN(len(partitions))], history.HighWatermark
		if rand.IntN(4) == 0 {
			partition, kind = l.trimmed[rand.IntN(len(l.trimmed))], history.LogStart
		}
		if mark, err := client.mark(partition, l.cluster.watch.partition(partition), kind); err == nil {
			l.locked(func() { l.history.Marks = append(l.history.Marks, mark) })
		}
	}
}

// readReplicas reads each partition from every broker, since followers serve consumers too.
func (l *Load) readReplicas() {
	client := l.cluster.direct()
	defer client.Close()
	var replicas []history.Replica
	for _, partition := range l.partitions() {
		var start, end history.Mark
		await(fmt.Sprint("the ends of ", partition), func() error {
			var startErr, endErr error
			state := l.cluster.watch.partition(partition)
			start, startErr = client.mark(partition, state, history.LogStart)
			end, endErr = client.mark(partition, state, history.HighWatermark)
			return errors.Join(startErr, endErr)
		})
		for _, broker := range l.cluster.brokers {
			replica := history.Replica{Broker: broker, Start: start.Place}
			for next := start.Place; next.Offset < end.Offset; next.Offset = replica.Records[len(replica.Records)-1].Offset + 1 {
				await(fmt.Sprintf("broker %d to serve %v", broker, next), func() error {
					records, _, err := client.fetch(broker, next, l.cluster.watch.partition(partition).topicID)
					for _, record := range records {
						replica.Records = append(replica.Records, sightingOf(record))
					}
					return unless(len(records) > 0, "it gives no records (error: %v)", err)
				})
			}
			replicas = append(replicas, replica)
		}
	}
	l.locked(func() { l.history.Replicas = replicas })
}

// fetch also gives the offset to read next.
func (d Direct) fetch(broker int32, from history.Place, topicID [16]byte) ([]*kgo.Record, int64, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = from.Index, from.Offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.MinBytes, request.MaxWaitMillis = 1, 500
	request.Topics = []kmsg.FetchRequestTopic{{Topic: from.Topic, TopicID: topicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	response, err := ask[*kmsg.FetchResponse](d, broker, request, 10*timeout)
	if err != nil {
		return nil, from.Offset, err
	}
	if len(response.Topics) == 0 {
		return nil, from.Offset, kerr.ErrorForCode(response.ErrorCode)
	}
	parsing := kgo.ProcessFetchPartitionOpts{Topic: from.Topic, Partition: from.Index, Offset: from.Offset}
	fetched, next := kgo.ProcessFetchPartition(parsing, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched.Records, next, fetched.Err
}
