package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/clients/chaos/history"
)

// Tape is a partition with one writer, in which each record follows from its offset. So it can be checked without a
// history, however much is written.
type Tape struct {
	history.Partition
	Shape
	topicID [16]byte
	end     atomic.Int64 // of what was acknowledged
}

// Shape is what a tape's batches are like.
type Shape struct {
	valueBytes, batchRecords int
	keys                     uint64 // if there are any, some records are tombstones
}

const tagBytes = 16

var (
	tapeSeed = maphash.MakeSeed()
	noise    = func() []byte {
		noise := make([]byte, 2<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		return noise
	}()
)

func (c *Cluster) createTapes(name string, shape Shape, configs map[string]any, count int, replicas ...int32) (tapes []*Tape) {
	for _, partition := range c.createTopicWith(name, configs, int32(count), replicas...) {
		tapes = append(tapes, &Tape{Partition: partition, Shape: shape, topicID: c.watch.partition(partition).topicID})
	}
	return tapes
}

func (t *Tape) at(offset int64) history.Place {
	return history.Place{Partition: t.Partition, Offset: offset}
}

// record has a value whose first tagBytes are found nowhere else.
func (t *Tape) record(offset int64) (record kmsg.Record) {
	hash := maphash.Comparable(tapeSeed, t.at(offset))
	if t.keys > 0 {
		if record.Key = binary.BigEndian.AppendUint64(nil, hash%t.keys); hash>>60 == 0 {
			return record
		}
	}
	record.Value = binary.BigEndian.AppendUint64(make([]byte, 0, t.valueBytes), hash)
	record.Value = binary.BigEndian.AppendUint64(record.Value, uint64(offset))
	record.Value = append(record.Value, noise[hash%(1<<20):][:t.valueBytes-tagBytes]...)
	return record
}

// extend sends the next batch of some tapes of one topic in one request. It returns the bytes of the batches that were
// taken, and the tapes that a full disk or a change of leader refused. Any other answer fails the run.
func (d Direct) extend(leader int32, at time.Time, tapes ...*Tape) (taken int64, refused []*Tape, reason error) {
	topic := kmsg.ProduceRequestTopic{Topic: tapes[0].Topic, TopicID: tapes[0].topicID}
	for _, tape := range tapes {
		records := make([]kmsg.Record, tape.batchRecords)
		for index := range records {
			records[index] = tape.record(tape.end.Load() + int64(index))
		}
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: tape.Index, Records: batchOf(at, records...)})
	}
	request := kmsg.NewPtrProduceRequest()
	request.Topics = append(request.Topics, topic)
	answers := get(ask[*kmsg.ProduceResponse](d, leader, request, options.patience)).Topics[0].Partitions
	for index, tape := range tapes {
		answer := answers[index]
		switch err := kerr.ErrorForCode(answer.ErrorCode); {
		case answer.Partition != tape.Index:
			fail("the answer for %v is out of place", tape.Partition)
		case errors.Is(err, kerr.KafkaStorageError) || errors.Is(err, kerr.NotLeaderForPartition):
			refused, reason = append(refused, tape), err
		case err != nil:
			fail("a batch for %v: %w", tape.Partition, err)
		case answer.BaseOffset != tape.end.Load():
			fail("%v ended at %d, and gave the next batch offset %d", tape.Partition, tape.end.Load(), answer.BaseOffset)
		default:
			tape.end.Add(int64(tape.batchRecords))
			taken += int64(len(topic.Partitions[index].Records))
		}
	}
	return taken, refused, reason
}

// forTapes gives a client that waits for answers, since a tape's writer must know the outcome.
func (c *Cluster) forTapes() Direct { return c.direct(impatient(options.patience)...) }

// play reads a tape from an offset to its end, and shows visit each offset that has a record. A wrong record fails the
// run, and so does a missing one unless the tape has keys.
func (d Direct) play(broker int32, t *Tape, from int64, visit func(offset int64)) error {
	for end := t.end.Load(); from < end; {
		records, next, err := d.fetch(broker, t.at(from), t.topicID)
		if err != nil {
			return fmt.Errorf("reading %v from broker %d: %w", t.at(from), broker, err)
		}
		if next <= from {
			return fmt.Errorf("broker %d has nothing at %v", broker, t.at(from))
		}
		if t.keys == 0 && int64(len(records)) != next-from {
			fail("broker %d has %d records from %v to %d", broker, len(records), t.at(from), next)
		}
		for _, record := range records {
			sent := t.record(record.Offset)
			if record.Offset < from || !bytes.Equal(record.Key, sent.Key) || !bytes.Equal(record.Value, sent.Value) {
				fail("broker %d has another record at %v than was sent", broker, t.at(record.Offset))
			}
			if from = record.Offset + 1; visit != nil {
				visit(record.Offset)
			}
		}
		from = next
	}
	return nil
}
