package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/clients/chaos/history"
)

const offsetsTopic = "__consumer_offsets"

// Watch keeps the newest that any broker has said about leaders, to aim faults and requests with.
type Watch struct {
	mutex      sync.Mutex
	partitions map[history.Partition]PartitionState
	quorum     QuorumState

	// Only the main goroutine uses these.
	expected []history.Partition
	wiped    map[int32][16]byte // the directory that each wiped voter had
}

type PartitionState struct {
	topicID       [16]byte
	leader, epoch int32
	inSync        []int32
	replicas      int
}

type QuorumState = kmsg.DescribeQuorumResponseTopicPartition

func startWatch(c *Cluster, crew *Crew) *Watch {
	w := &Watch{partitions: map[history.Partition]PartitionState{}, wiped: map[int32][16]byte{}}
	for _, broker := range c.brokers {
		// DescribeQuorum may wait for an election, so it has its own connection.
		poll := func(look func(Direct)) {
			crew.start(func(ctx context.Context) {
				client := c.direct()
				defer client.Close()
				for rest(ctx, 250*time.Millisecond) {
					look(client)
				}
			})
		}
		poll(func(client Direct) { _, _, _ = w.describePartitions(client, broker) })
		if !c.isSingle() {
			poll(func(client Direct) { _, _ = w.describeQuorum(client, broker) })
		}
	}
	return w
}

func (w *Watch) partition(partition history.Partition) PartitionState {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.partitions[partition]
}

func (w *Watch) controller() QuorumState {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.quorum
}

// expectNewVoter makes the cluster whole only once a voter has another directory than now.
func (w *Watch) expectNewVoter(id int32) {
	for _, voter := range w.controller().CurrentVoters {
		if voter.ReplicaID == id {
			w.wiped[id] = voter.ReplicaDirectoryID
		}
	}
}

func (w *Watch) coordinator(group string) int32 { return w.partition(w.offsetsOf(group)).leader }

// offsetsOf is the partition of the offsets topic that Kafka's hash gives a group.
func (w *Watch) offsetsOf(group string) history.Partition {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	var hash, count int32
	for _, letter := range group {
		hash = 31*hash + letter
	}
	for partition := range w.partitions {
		if partition.Topic == offsetsTopic {
			count++
		}
	}
	return history.Partition{Topic: offsetsTopic, Index: max(hash, -hash, 0) % max(count, 1)}
}

// describePartitions gives one broker's view, and the number of brokers in it.
func (w *Watch) describePartitions(client Direct, broker int32) (map[history.Partition]PartitionState, int, error) {
	response, err := ask[*kmsg.MetadataResponse](client, broker, kmsg.NewPtrMetadataRequest(), timeout)
	if err != nil {
		return nil, 0, err
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	view := map[history.Partition]PartitionState{}
	for _, topic := range response.Topics {
		for _, told := range topic.Partitions {
			partition := history.Partition{Topic: *topic.Topic, Index: told.Partition}
			state := PartitionState{topic.TopicID, told.Leader, told.LeaderEpoch, told.ISR, len(told.Replicas)}
			view[partition] = state
			known, found := w.partitions[partition]
			sameEpoch := found && state.epoch == known.epoch
			if sameEpoch && min(state.leader, known.leader) >= 0 && state.leader != known.leader {
				abort(fmt.Errorf("%v had leaders %d and %d in epoch %d", partition, known.leader, state.leader, state.epoch))
			}
			// Within an epoch, the leader's own view is the one that counts.
			if !found || state.epoch > known.epoch || sameEpoch && broker == state.leader && !slices.Equal(state.inSync, known.inSync) {
				w.partitions[partition] = state
				if partition.Topic != offsetsTopic {
					note("    %v: leader %d in epoch %d, in sync %v", partition, state.leader, state.epoch, state.inSync)
				}
			}
		}
	}
	return view, len(response.Brokers), nil
}

func (w *Watch) describeQuorum(client Direct, broker int32) (QuorumState, error) {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1),
	}}
	response, err := ask[*kmsg.DescribeQuorumResponse](client, broker, request, timeout)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return QuorumState{}, err
	}
	quorum := response.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(quorum.ErrorCode); err != nil {
		return quorum, fmt.Errorf("DescribeQuorum: %w", err)
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if quorum.LeaderEpoch > w.quorum.LeaderEpoch {
		note("    controller: leader %d in term %d", quorum.LeaderID, quorum.LeaderEpoch)
	}
	if quorum.LeaderEpoch >= w.quorum.LeaderEpoch {
		w.quorum = quorum
	}
	return quorum, nil
}

// awaitHealth waits until all brokers agree that every partition has a leader and all its replicas in sync,
// and every controller is a voter that has caught up.
func (c *Cluster) awaitHealth() {
	client := c.direct()
	defer client.Close()
	await("the cluster to be whole", func() error {
		if err := c.checkPartitions(client); err != nil || c.isSingle() {
			return err
		}
		return c.checkQuorum(client)
	})
	note("the cluster is whole")
}

func (c *Cluster) checkPartitions(client Direct) error {
	var first map[history.Partition]PartitionState
	for _, broker := range c.brokers {
		view, brokers, err := c.watch.describePartitions(client, broker)
		if err != nil {
			return err
		}
		if brokers != len(c.brokers) {
			return fmt.Errorf("broker %d lists %d brokers", broker, brokers)
		}
		for _, partition := range slices.AppendSeq(slices.Clone(c.watch.expected), maps.Keys(view)) {
			if state := view[partition]; state.leader < 1 || len(state.inSync) != state.replicas {
				return fmt.Errorf("broker %d says that %v has leader %d and %v in sync", broker, partition, state.leader, state.inSync)
			}
		}
		if first == nil {
			first = view
		}
		if !maps.EqualFunc(first, view, func(a, b PartitionState) bool { return a.epoch == b.epoch }) {
			return errors.New("the brokers disagree on the leader epochs")
		}
	}
	return nil
}

func (c *Cluster) checkQuorum(client Direct) error {
	quorum, err := c.watch.describeQuorum(client, c.brokers[0])
	if err != nil {
		return err
	}
	var voters []int32
	for _, voter := range quorum.CurrentVoters {
		voters = append(voters, voter.ReplicaID)
		if old, wiped := c.watch.wiped[voter.ReplicaID]; wiped && old == voter.ReplicaDirectoryID {
			return fmt.Errorf("voter %d still has the directory that was wiped", voter.ReplicaID)
		}
		if voter.LogEndOffset < quorum.HighWatermark {
			return fmt.Errorf("voter %d is at %d of %d", voter.ReplicaID, voter.LogEndOffset, quorum.HighWatermark)
		}
	}
	slices.Sort(voters)
	return unless(slices.Equal(voters, c.controllers), "the voters are %v", voters)
}
