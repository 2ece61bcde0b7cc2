package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	topic      = "chaos"
	group      = "chaos"
	partitions = 12
)

// value is the record's id and a filler that follows from it: mostly short, now and then many blocks long.
func (id ID) value() []byte {
	random := rand.New(rand.NewPCG(uint64(id.Producer), uint64(id.Number)))
	words := 1 + random.IntN(50)
	if random.IntN(500) == 0 {
		words = 1 + random.IntN(10_000)
	}
	value := binary.BigEndian.AppendUint64(nil, uint64(id.Producer)<<32|uint64(id.Number))
	for range words {
		value = binary.BigEndian.AppendUint64(value, random.Uint64()>>32) // half zeros, so that it compresses
	}
	return value
}

func identify(value []byte) (id ID, intact bool) {
	if len(value) < 8 {
		return id, false
	}
	id = ID{int32(binary.BigEndian.Uint32(value)), int32(binary.BigEndian.Uint32(value[4:]))}
	return id, bytes.Equal(value, id.value())
}

// connect gives a client that comes back quickly after a kill. Idempotence and acks=all are franz-go's defaults.
func connect(address string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(address),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.MetadataMinAge(20*time.Millisecond),
	)...)
	must(err)
	return client
}

// Sightings is a list that clients add to while others watch it grow.
type Sightings struct {
	mutex sync.Mutex
	list  []Sighting
}

func (s *Sightings) add(id ID, record *kgo.Record) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.list = append(s.list, Sighting{id, Place{record.Partition, record.Offset}})
}

func (s *Sightings) count() int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return len(s.list)
}

// produce sends bursts until ctx ends, and returns when every record is acknowledged.
func produce(ctx context.Context, address string, producer int32, codec kgo.CompressionCodec, acknowledged *Sightings) {
	client := connect(address,
		kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codec),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(2000),
		kgo.StopProducerOnDataLossDetected(),
	)
	defer client.Close()
	for next := int32(0); ctx.Err() == nil; time.Sleep(rand.N(10 * time.Millisecond)) {
		for range 1 + rand.IntN(100) {
			id := ID{producer, next}
			next++
			record := &kgo.Record{Partition: rand.Int32N(partitions), Value: id.value()}
			client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
				if err != nil {
					fail("%+v was refused: %v", id, err)
				}
				acknowledged.add(id, record)
			})
		}
	}
	must(client.Flush(context.Background()))
}

// consume reads the topic from its start until ctx ends. An offset out of range or a truncated log fails the run.
func consume(ctx context.Context, address string, read *Sightings) {
	client := connect(address, kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()))
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		fetches.EachError(func(_ string, partition int32, err error) {
			if !isConnectionError(err) {
				fail("fetching partition %d: %v", partition, err)
			}
		})
		fetches.EachRecord(func(record *kgo.Record) {
			id, intact := identify(record.Value)
			if !intact {
				fail("the value at offset %d of partition %d has changed", record.Offset, record.Partition)
			}
			read.add(id, record)
		})
	}
}

func isConnectionError(err error) bool {
	var network net.Error
	return errors.As(err, &network) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// commit raises a group's offset step by step until ctx ends. It must never read back below an acknowledged step.
func commit(ctx context.Context, address string, commits *atomic.Int64) {
	client := connect(address)
	defer client.Close()
	admin := kadm.NewClient(client)
	acknowledged := int64(0)
	for step := int64(1); ctx.Err() == nil; step++ {
		time.Sleep(10 * time.Millisecond)
		if stored, err := admin.FetchOffsets(ctx, group); err == nil && stored.Ok() {
			if at := stored[topic][0].At; at < acknowledged || at >= step {
				fail("the group's offset is %d, but %d was acknowledged and %d sent", at, acknowledged, step-1)
			}
		}
		var offsets kadm.Offsets
		offsets.AddOffset(topic, 0, step, -1)
		if admin.CommitAllOffsets(ctx, group, offsets) == nil {
			acknowledged = step
			commits.Add(1)
		}
	}
}
