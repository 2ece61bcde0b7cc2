package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Stream is a topic of tapes on a lone broker, and the writers that share them out.
type Stream struct {
	Shape
	name    string
	writers []*Writer
	bytes   atomic.Int64 // of the batches acknowledged
	// Requests that a full disk refused.
	refusals atomic.Int64
}

// Writer has one request in flight, with a batch for each of its tapes.
type Writer struct {
	tapes []*Tape
	mutex sync.Mutex
	calls []Call
}

// Call is a request that was acknowledged. Its records have the time at which it began.
type Call struct {
	began time.Time
	took  time.Duration
}

func (c *Cluster) createStream(name string, shape Shape, configs map[string]any, writers, tapesEach int) *Stream {
	stream := &Stream{Shape: shape, name: name}
	for tapes := range slices.Chunk(c.createTapes(name, shape, configs, writers*tapesEach), tapesEach) {
		stream.writers = append(stream.writers, &Writer{tapes: tapes})
	}
	return stream
}

// pour writes until the crew stops, at most at the given pace, or else as fast as the broker answers.
func (c *Cluster) pour(crew *Crew, stream *Stream, bytesPerSecond float64) {
	for number, writer := range stream.writers {
		crew.start(func(ctx context.Context) {
			client := c.forTapes()
			defer client.Close()
			var interval time.Duration
			if bytesPerSecond > 0 {
				bytes := len(stream.writers) * len(writer.tapes) * stream.batchRecords * stream.valueBytes
				interval = time.Duration(float64(bytes) / bytesPerSecond * float64(time.Second))
			}
			due := now() + interval*time.Duration(number)/time.Duration(len(stream.writers))
			for ; rest(ctx, due-now()); due = max(due+interval, now()-100*time.Millisecond) {
				began, tapes := time.Now(), writer.tapes
				await("the broker to take records", func() (err error) {
					var taken int64
					if taken, tapes, err = client.extend(c.brokers[0], began, tapes...); err != nil {
						stream.refusals.Add(1)
					}
					stream.bytes.Add(taken)
					return err
				})
				writer.mutex.Lock()
				writer.calls = append(writer.calls, Call{began, time.Since(began)})
				writer.mutex.Unlock()
			}
		})
	}
}

// since gives how many of its calls began before a time, and the others.
func (w *Writer) since(from time.Time) (int, []Call) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	before, _ := slices.BinarySearchFunc(w.calls, from, func(call Call, from time.Time) int { return call.began.Compare(from) })
	return before, w.calls[before:]
}

// valueBytesSince adds up the values that were acknowledged and are no older.
func (s *Stream) valueBytesSince(from time.Time) (sum int64) {
	for _, writer := range s.writers {
		_, calls := writer.since(from)
		sum += int64(len(calls) * len(writer.tapes) * s.batchRecords * s.valueBytes)
	}
	return sum
}

func (s *Stream) tapes() (tapes []*Tape) {
	for _, writer := range s.writers {
		tapes = append(tapes, writer.tapes...)
	}
	return tapes
}

// p99 is that of the calls that began between two times.
func p99(streams []*Stream, from, until time.Time) time.Duration {
	var times []time.Duration
	for _, stream := range streams {
		for _, writer := range stream.writers {
			_, calls := writer.since(from)
			_, later := writer.since(until)
			for _, call := range calls[:len(calls)-len(later)] {
				times = append(times, call.took)
			}
		}
	}
	must(unless(len(times) > 0, "no request began between %v and %v", from, until))
	slices.Sort(times)
	return times[len(times)*99/100]
}
