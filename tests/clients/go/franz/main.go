// Franz produces and consumes with franz-go on its default settings.
//
//	franz produce ADDRESS TOPIC [CODEC]    sends each key:value line of standard input
//	franz consume ADDRESS TOPIC GROUP      prints each value, and leaves the group on SIGTERM
//	franz ship ADDRESS TOPIC CODEC FILE    sends each line of a file, with its line ending
//	franz survey ADDRESS TOPIC             prints, as JSON, the records and bytes of partition 0 in each codec
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

// In the order of their numbers on the wire.
var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: franz produce|consume|ship|survey ADDRESS TOPIC ...")
	}
	address, topic, rest := os.Args[2], os.Args[3], os.Args[4:]
	switch os.Args[1] {
	case "produce":
		produce(address, topic, rest, os.Stdin, func(line []byte) *kgo.Record {
			key, value, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(":"))
			return kgo.KeySliceRecord(key, value)
		})
	case "ship":
		file, err := os.Open(rest[1])
		must(err)
		produce(address, topic, rest[:1], file, kgo.SliceRecord)
	case "consume":
		consume(address, topic, rest[0])
	case "survey":
		survey(address, topic)
	default:
		log.Fatalf("no command %q", os.Args[1])
	}
}

func produce(address, topic string, codec []string, input io.Reader, parse func([]byte) *kgo.Record) {
	options := []kgo.Opt{kgo.DefaultProduceTopic(topic)}
	for _, name := range codec {
		options = append(options, kgo.ProducerBatchCompression(codecs[name]))
	}
	client := connect(address, options...)
	defer client.Close()
	lines := bufio.NewReader(input)
	for {
		line, err := lines.ReadBytes('\n')
		if len(line) > 0 {
			client.Produce(context.Background(), parse(line), func(_ *kgo.Record, err error) { must(err) })
		}
		if err == io.EOF {
			break
		}
		must(err)
	}
	must(client.Flush(context.Background()))
}

func consume(address, topic, group string) {
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	client := connect(address, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group))
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(record *kgo.Record) { fmt.Printf("%s\n", record.Value) })
		if ctx.Err() != nil {
			return
		}
		must(fetches.Err())
	}
}

type total struct {
	Records int `json:"records"`
	Bytes   int `json:"bytes"`
}

// tally adds up fetched batches by codec.
type tally struct {
	sync.Mutex
	totals map[string]total
}

func (t *tally) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	t.Lock()
	defer t.Unlock()
	name := codecNames[batch.CompressionType]
	t.totals[name] = total{t.totals[name].Records + batch.NumRecords, t.totals[name].Bytes + batch.CompressedBytes}
}

func survey(address, topic string) {
	batches := &tally{totals: map[string]total{}}
	client := connect(address, kgo.ConsumeTopics(topic), kgo.WithHooks(batches))
	ends, err := kadm.NewClient(client).ListEndOffsets(context.Background(), topic)
	must(err)
	must(ends.Error())
	for left := ends[topic][0].Offset; left > 0; {
		fetches := client.PollFetches(context.Background())
		must(fetches.Err())
		left -= int64(fetches.NumRecords())
	}
	client.Close()
	must(json.NewEncoder(os.Stdout).Encode(batches.totals))
}

func connect(address string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(address))...)
	must(err)
	return client
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
