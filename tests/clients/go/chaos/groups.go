package main

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/clients/chaos/history"
)

const (
	readingGroup  = "reading"  // has members, which consume and commit
	countingGroup = "counting" // has none: one client raises its offset and reads it back
)

// joinAndLeave keeps one member in the group, and replaces it every so often.
func (l *Load) joinAndLeave(ctx context.Context) {
	for ctx.Err() == nil {
		stay, leave := context.WithTimeout(ctx, 10*time.Second+rand.N(30*time.Second))
		l.beMember(stay)
		leave()
	}
}

// commitCounter counts a client's OffsetCommit requests, which shows when it has retried.
type commitCounter struct{ atomic.Int64 }

func (c *commitCounter) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.OffsetCommit.Int16() {
		c.Add(1)
	}
}

func (l *Load) beMember(ctx context.Context) {
	var requests commitCounter
	var assigned time.Duration
	reads := Reads{}
	client := l.connect(consumerOptions(
		kgo.ConsumerGroup(readingGroup), kgo.ConsumeTopics(l.kept[0].Topic), kgo.Balancers(kgo.RangeBalancer()),
		kgo.SessionTimeout(6*time.Second), kgo.RebalanceTimeout(6*time.Second), kgo.HeartbeatInterval(500*time.Millisecond),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.WithHooks(&requests),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assigned = now() }),
		kgo.OnOffsetsFetched(func(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
			l.locked(func() {
				for _, place := range offsetsIn(response, l.kept[0].Topic) {
					span := history.Span{Began: assigned, Ended: now()}
					l.history.Lookups = append(l.history.Lookups, history.Lookup{Group: readingGroup, Place: place, Span: span})
					// A commit whose answer was lost counts once it is seen.
					l.committed[place.Partition] = max(l.committed[place.Partition], place.Offset)
					place.Offset = max(place.Offset, 0)
					l.beginRead(reads, readingGroup, place)
				}
			})
			return nil
		}),
	)...)
	defer client.CloseAllowingRebalance()
	for ; rest(ctx, 100*time.Millisecond); client.AllowRebalance() {
		if records := l.poll(ctx, client, reads); len(records) > 0 {
			l.commit(client, records, &requests)
		}
	}
}

func (l *Load) commit(client *kgo.Client, records []*kgo.Record, requests *commitCounter) {
	ctx, cancel := context.WithTimeout(running, 3*timeout)
	defer cancel()
	began, before := now(), requests.Load()
	err := client.CommitRecords(ctx, records...)
	span, retried := history.Span{Began: began, Ended: now()}, requests.Load() > before+1
	ends := map[history.Partition]int64{}
	for _, record := range records {
		ends[placeOf(record).Partition] = record.Offset + 1
	}
	l.locked(func() {
		for partition, end := range ends {
			commit := history.Commit{Group: readingGroup, Place: history.Place{Partition: partition, Offset: end}, Span: span}
			if err != nil || retried {
				l.history.Commits = append(l.history.Commits, commit)
			}
			if err == nil {
				commit.Outcome = history.OK
				l.history.Commits = append(l.history.Commits, commit)
				l.committed[partition] = max(l.committed[partition], end)
			}
		}
	})
}

// offsetsIn lists the offsets in an answer about one group and one topic, leaving out those with an error.
func offsetsIn(response *kmsg.OffsetFetchResponse, topic string) (places []history.Place) {
	for _, group := range response.Groups {
		for _, answers := range group.Topics {
			for _, answer := range answers.Partitions {
				if group.ErrorCode == 0 && answer.ErrorCode == 0 {
					partition := history.Partition{Topic: topic, Index: answer.Partition}
					places = append(places, history.Place{Partition: partition, Offset: answer.Offset})
				}
			}
		}
	}
	return places
}

// count asks only the newest coordinator known: a deposed one answers OffsetFetch from what it had, as in Kafka.
func (l *Load) count(ctx context.Context) {
	client, partition := l.cluster.direct(), l.kept[0]
	defer client.Close()
	topicID := l.cluster.watch.partition(partition).topicID
	for step := int64(1); rest(ctx, 30*time.Millisecond); step++ {
		coordinator := l.cluster.watch.coordinator(countingGroup)

		fetch := kmsg.NewPtrOffsetFetchRequest()
		fetch.Groups = append(fetch.Groups, kmsg.NewOffsetFetchRequestGroup())
		fetch.Groups[0].Group = countingGroup
		fetch.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: partition.Topic, TopicID: topicID, Partitions: []int32{partition.Index}}}
		began := now()
		fetched, err := ask[*kmsg.OffsetFetchResponse](client, coordinator, fetch, timeout)
		if err != nil {
			l.locked(func() { l.countError = err })
			continue
		}
		for _, place := range offsetsIn(fetched, partition.Topic) {
			lookup := history.Lookup{Group: countingGroup, Place: place, Span: history.Span{Began: began, Ended: now()}}
			l.locked(func() { l.history.Lookups = append(l.history.Lookups, lookup) })
		}

		commit := history.Commit{Group: countingGroup, Place: history.Place{Partition: partition, Offset: step}}
		commit.Began = now()
		err = client.commit(coordinator, countingGroup, commit.Place, topicID)
		commit.Outcome, commit.Ended = outcomeOf(err), now()
		l.locked(func() {
			if l.history.Commits, l.countError = append(l.history.Commits, commit), err; err == nil {
				l.counted = commit.Began
			}
		})
	}
}

// commit stores an offset for a group that has no members.
func (d Direct) commit(coordinator int32, group string, place history.Place, topicID [16]byte) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	request.Topics = []kmsg.OffsetCommitRequestTopic{{
		Topic: place.Topic, TopicID: topicID,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: place.Index, Offset: place.Offset, LeaderEpoch: -1}},
	}}
	response, err := ask[*kmsg.OffsetCommitResponse](d, coordinator, request, timeout)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}
