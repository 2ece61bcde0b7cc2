package main

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/clients/chaos/history"
)

func (l *Load) newSend(id history.ID) (send history.Send) {
	partitions := l.partitions()
	send.ID, send.Partition, send.Began = id, partitions[rand.IntN(len(partitions))], now()
	return send
}

// produce sends bursts until ctx ends. It is idempotent and retries without limit, so every record must be acknowledged.
func (l *Load) produce(ctx context.Context, producer int32, codec kgo.CompressionCodec) {
	const interval = 30 * time.Millisecond
	client := l.connect(kgo.ProducerBatchCompression(codec), kgo.MaxBufferedRecords(1<<20))
	defer client.Close()
	began, next := now(), int32(0)
	for rest(ctx, rand.N(2*interval)) {
		for due := (now() - began).Seconds() * float64(options.rate) / float64(len(codecs)); float64(next) < due; next++ {
			send := l.newSend(history.ID{Producer: producer, Number: next})
			record := &kgo.Record{Topic: send.Topic, Partition: send.Index, Value: valueOf(send.ID)}
			client.Produce(running, record, func(record *kgo.Record, err error) {
				send.Idempotent, send.Ended = true, now()
				if err == nil {
					send.Outcome, send.Offset = history.OK, record.Offset
				} else if running.Err() == nil {
					l.complain("refused", "%v to %v: %v", send.ID, send.Partition, err)
				}
				l.locked(func() {
					l.history.Sends = append(l.history.Sends, send)
					l.acknowledged[send.Partition] = max(l.acknowledged[send.Partition], send.Began)
				})
			})
		}
	}
	must(client.Flush(running))
}

// produceOnce sends each record once, with acks=1 and no idempotence, so its outcomes are of all three kinds.
// Now and then it asks a broker that is not known to lead, which may be a deposed leader.
func (l *Load) produceOnce(ctx context.Context, producer int32) {
	client := l.cluster.direct(append(impatient(timeout), kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))...)
	defer client.Close()
	for next := int32(0); rest(ctx, 20*time.Millisecond); next++ {
		send := l.newSend(history.ID{Producer: producer, Number: next})
		broker := l.cluster.watch.partition(send.Partition).leader
		if broker < 1 || rand.IntN(4) == 0 {
			broker = l.cluster.brokers[rand.IntN(len(l.cluster.brokers))]
		}
		request := kmsg.NewPtrProduceRequest()
		request.Acks, request.TimeoutMillis = 1, int32(timeout.Milliseconds())
		request.Topics = []kmsg.ProduceRequestTopic{{
			Topic:      send.Topic,
			TopicID:    l.cluster.watch.partition(send.Partition).topicID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: send.Index, Records: batchOf(time.Now(), kmsg.Record{Value: valueOf(send.ID)})}},
		}}
		response, err := ask[*kmsg.ProduceResponse](client, broker, request, 2*timeout)
		if err == nil {
			answer := response.Topics[0].Partitions[0]
			send.Offset, err = answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
		}
		send.Outcome, send.Ended = outcomeOf(err), now()
		l.locked(func() { l.history.Sends = append(l.history.Sends, send) })
	}
}

// outcomeOf counts NOT_LEADER_OR_FOLLOWER as unknown, since a leader that is deposed after the append says it too.
func outcomeOf(err error) history.Outcome {
	if err == nil {
		return history.OK
	}
	for _, certain := range []error{syscall.ECONNREFUSED, kerr.NotEnoughReplicas, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID} {
		if errors.Is(err, certain) {
			return history.Failed
		}
	}
	return history.Unknown
}

func batchOf(at time.Time, records ...kmsg.Record) []byte {
	const lengthEnd, checksumEnd = 12, 21
	var encoded []byte
	for index, record := range records {
		record.OffsetDelta = int32(index)
		start := len(encoded)
		encoded = record.AppendTo(encoded)
		record.Length = int32(len(encoded) - start - 1)
		encoded = record.AppendTo(encoded[:start])
	}
	stamp, count := at.UnixMilli(), int32(len(records))
	batch := (&kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, FirstTimestamp: stamp, MaxTimestamp: stamp,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: count, LastOffsetDelta: count - 1, Records: encoded,
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[lengthEnd-4:], uint32(len(batch)-lengthEnd))
	binary.BigEndian.PutUint32(batch[checksumEnd-4:], crc32.Checksum(batch[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// trim deletes what the consumer has read, so that a replica that was away can find its leader's log start beyond its end.
func (l *Load) trim(ctx context.Context) {
	client := l.cluster.direct()
	defer client.Close()
	for rest(ctx, rand.N(2*time.Second)) {
		place := history.Place{Partition: l.trimmed[rand.IntN(len(l.trimmed))]}
		l.locked(func() { place.Offset = l.consumed[place.Partition] })
		outcome := outcomeOf(client.trim(place, l.cluster.watch.partition(place.Partition).leader, timeout))
		l.locked(func() { l.history.Trims = append(l.history.Trims, history.Trim{Place: place, Outcome: outcome}) })
	}
}
