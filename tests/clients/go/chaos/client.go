package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/clients/chaos/history"
)

// timeout is how long a client waits for a node, which may be frozen, before it asks another.
const timeout = time.Second

// connect gives a client that retries at once, so that pauses are the cluster's.
// Idempotence, acks=all and unlimited retries are franz-go's defaults.
func (c *Cluster) connect(more ...kgo.Opt) *kgo.Client {
	var seeds []string
	for _, id := range c.brokers {
		seeds = append(seeds, c.node(id).address)
	}
	return get(kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.StopProducerOnDataLossDetected(),
		kgo.AlwaysRetryEOF(),
	}, retryEvery(20*time.Millisecond), more)...))
}

func retryEvery(interval time.Duration) []kgo.Opt {
	return []kgo.Opt{kgo.RetryBackoffFn(func(int) time.Duration { return interval }), kgo.MetadataMinAge(interval)}
}

// impatient makes a client give up on a request after twice this time.
func impatient(wait time.Duration) []kgo.Opt {
	return []kgo.Opt{kgo.DialTimeout(wait), kgo.RequestTimeoutOverhead(wait), kgo.ProduceRequestTimeout(wait)}
}

// Direct sends a request to the broker that it is told to, once. So the caller knows who answered, and can tell a
// refusal from an unknown outcome.
type Direct struct {
	*kgo.Client
	brokers []int32
}

func (c *Cluster) direct(more ...kgo.Opt) Direct { return Direct{c.connect(more...), c.brokers} }

func ask[Response kmsg.Response](d Direct, broker int32, request kmsg.Request, wait time.Duration) (response Response, err error) {
	index := slices.Index(d.brokers, broker)
	if index < 0 {
		return response, fmt.Errorf("there is no broker %d", broker)
	}
	ctx, cancel := context.WithTimeout(running, wait)
	defer cancel()
	answer, err := d.SeedBrokers()[index].Request(ctx, request)
	if err != nil {
		return response, fmt.Errorf("%s to broker %d: %w", kmsg.NameForKey(request.Key()), broker, err)
	}
	return answer.(Response), nil
}

// mark asks a partition's leader, which answers only in the epoch that it is thought to have.
func (d Direct) mark(partition history.Partition, state PartitionState, kind history.MarkKind) (history.Mark, error) {
	wanted := kmsg.NewListOffsetsRequestTopicPartition()
	wanted.Partition, wanted.CurrentLeaderEpoch = partition.Index, state.epoch
	wanted.Timestamp = map[history.MarkKind]int64{history.HighWatermark: -1, history.LogStart: -2}[kind]
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: partition.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{wanted}}}
	response, err := ask[*kmsg.ListOffsetsResponse](d, state.leader, request, timeout)
	if err != nil {
		return history.Mark{}, err
	}
	answer := response.Topics[0].Partitions[0]
	place := history.Place{Partition: partition, Offset: answer.Offset}
	return history.Mark{Place: place, Kind: kind, Epoch: state.epoch}, kerr.ErrorForCode(answer.ErrorCode)
}

// trim deletes the records before a place.
func (d Direct) trim(place history.Place, leader int32, wait time.Duration) error {
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.TimeoutMillis = int32(wait.Milliseconds())
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{
		Topic:      place.Topic,
		Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: place.Index, Offset: place.Offset}},
	}}
	response, err := ask[*kmsg.DeleteRecordsResponse](d, leader, request, wait)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// createTopic places the partitions on all brokers, or each on the given ones, and waits until they are in sync.
func (c *Cluster) createTopic(name string, count int32, replicas ...int32) []history.Partition {
	return c.createTopicWith(name, nil, count, replicas...)
}

func (c *Cluster) createTopicWith(name string, configs map[string]any, count int32, replicas ...int32) []history.Partition {
	topic := kmsg.NewCreateTopicsRequestTopic()
	for key, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: new(fmt.Sprint(value))})
	}
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, count, int16(len(c.brokers))
	var partitions []history.Partition
	for index := range count {
		partitions = append(partitions, history.Partition{Topic: name, Index: index})
		if replicas != nil {
			topic.NumPartitions, topic.ReplicationFactor = -1, -1
			topic.ReplicaAssignment = append(topic.ReplicaAssignment,
				kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: index, Replicas: replicas})
		}
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	client := c.direct()
	defer client.Close()
	await("topic "+name, func() error {
		response, err := ask[*kmsg.CreateTopicsResponse](client, c.brokers[0], request, options.patience)
		if err != nil || response.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].ErrorCode)
	})
	c.watch.expected = append(c.watch.expected, partitions...)
	c.awaitHealth()
	return partitions
}

func (c *Cluster) deleteTopic(name string) {
	client := kadm.NewClient(c.connect(impatient(5 * timeout)...))
	defer client.Close()
	await("the deletion of "+name, func() error {
		if _, err := client.DeleteTopic(running, name); !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return err
		}
		return nil
	})
	c.watch.expected = slices.DeleteFunc(c.watch.expected, func(partition history.Partition) bool { return partition.Topic == name })
}

// LogDir is what a broker says of one of its directories.
type LogDir struct {
	err   error
	sizes map[history.Partition]int64
}

func (d Direct) logDir(broker int32, path string) (LogDir, error) {
	response, err := ask[*kmsg.DescribeLogDirsResponse](d, broker, kmsg.NewPtrDescribeLogDirsRequest(), 5*timeout)
	if err != nil {
		return LogDir{}, err
	}
	index := slices.IndexFunc(response.Dirs, func(dir kmsg.DescribeLogDirsResponseDir) bool { return dir.Dir == path })
	if index < 0 {
		return LogDir{}, fmt.Errorf("broker %d does not list %s", broker, path)
	}
	dir := LogDir{kerr.ErrorForCode(response.Dirs[index].ErrorCode), map[history.Partition]int64{}}
	for _, topic := range response.Dirs[index].Topics {
		for _, partition := range topic.Partitions {
			dir.sizes[history.Partition{Topic: topic.Topic, Index: partition.Partition}] = partition.Size
		}
	}
	return dir, nil
}

// bytes adds up a topic's partitions, or all if the name is empty.
func (d LogDir) bytes(topic string) (sum int64) {
	for partition, size := range d.sizes {
		if topic == "" || partition.Topic == topic {
			sum += size
		}
	}
	return sum
}
