package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/clients/chaos/history"
)

// Failover is one fault, and the longest that it may hold up a producer.
type Failover struct {
	name   string
	victim int // its place among the replicas, of which the first leads
	signal syscall.Signal
	limit  time.Duration
	client []kgo.Opt
}

var failovers = []Failover{
	{"leader killed", 0, syscall.SIGKILL, time.Second, nil},
	{"leader stopped", 0, syscall.SIGTERM, 100 * time.Millisecond, nil},
	{"follower frozen", 1, syscall.SIGSTOP, 3 * time.Second, nil},
	// Only a timeout frees a client from a frozen broker. Even then franz-go would time out on each of its queued
	// requests in turn before it asked for metadata, which takes longer than the failover. A Metadata request can
	// still land behind that queue, so the timeout is the least that franz-go allows.
	{"leader frozen", 0, syscall.SIGSTOP, 5 * time.Second, append(impatient(100*time.Millisecond), kgo.MetadataMaxAge(100*time.Millisecond))},
}

func runPauses() {
	if !slices.Equal(options.layout.brokers, options.layout.controllers) {
		fail("pauses are measured in the combined layout, where a broker can lead the controller too")
	}
	if options.partitions > 0 {
		runScale()
		return
	}
	withCluster(plainHost, nil, func(c *Cluster) {
		fmt.Printf("%-16s  %-20s  %6s  %s\n", "Fault", "Leads the controller", "Limit", "Longest pause")
		topics, missed := 0, 0
		for _, failover := range failovers {
			for _, leadsController := range []bool{false, true} {
				var pauses []time.Duration
				for len(pauses) < options.repeats {
					if topics++; topics > 4*len(failovers)*options.repeats {
						fail("the leaders keep moving before the fault")
					}
					if pause, aligned := c.measure(failover, leadsController, fmt.Sprint("pause-", topics)); aligned {
						pauses = append(pauses, pause.Round(time.Millisecond))
					}
				}
				verdict := ""
				if slices.Max(pauses) >= failover.limit {
					verdict = "  OVER THE LIMIT"
					missed++
				}
				fmt.Printf("%-16s  %-20v  %6v  %v%s\n", failover.name, leadsController, failover.limit, pauses, verdict)
			}
		}
		must(unless(missed == 0, "%d pauses were over their limit", missed))
	})
}

// measure places a new partition around the controller's leader, and injects the fault unless a leader has moved since.
func (c *Cluster) measure(failover Failover, leadsController bool, topic string) (pause time.Duration, aligned bool) {
	controller := c.watch.controller().LeaderID
	replicas := slices.DeleteFunc(slices.Clone(c.brokers), func(id int32) bool { return id == controller })
	if leadsController {
		replicas = slices.Insert(replicas, failover.victim, controller)
	} else {
		replicas = append(replicas, controller)
	}
	partition, victim := c.createTopic(topic, 1, replicas...)[0], c.node(replicas[failover.victim])

	client := c.connect(append(slices.Clone(failover.client), kgo.MaxBufferedRecords(1<<20))...)
	defer client.Close()
	ctx, cancel := context.WithTimeout(running, options.patience)
	defer cancel()
	sent := int64(0)
	// stream sends a record every 5 ms for a time. Each must be acknowledged at the offset that is its number.
	stream := func(duration time.Duration) {
		for began := now(); now()-began < duration; sleep(5 * time.Millisecond) {
			number, at := sent, now()
			client.Produce(ctx, &kgo.Record{Topic: topic, Value: strconv.AppendInt(nil, number, 10)}, func(record *kgo.Record, err error) {
				if pause = max(pause, now()-at); err != nil || record.Offset != number {
					abort(fmt.Errorf("record %d of %s got offset %d (error: %v)", number, topic, record.Offset, err))
				}
			})
			sent++
		}
	}
	stream(time.Second)
	must(client.Flush(ctx))
	if c.awaitHealth(); c.watch.controller().LeaderID != controller || c.watch.partition(partition).leader != replicas[0] {
		return 0, false
	}
	pause = 0
	stream(200 * time.Millisecond)
	note("%s: %v", failover.name, victim)
	victim.life.signal(failover.signal)
	stream(failover.limit + 2*time.Second)
	must(client.Flush(ctx))
	note("the longest pause was %v", pause)

	switch failover.signal {
	case syscall.SIGSTOP:
		victim.life.signal(syscall.SIGCONT)
	case syscall.SIGTERM:
		victim.awaitStop()
	default:
		victim.kill()
	}
	c.start(victim)
	c.awaitHealth()
	await("the end of "+topic, func() error {
		end, err := Direct{client, c.brokers}.mark(partition, c.watch.partition(partition), history.HighWatermark)
		if err == nil && end.Offset != sent {
			fail("%s ends at %d after %d records", topic, end.Offset, sent)
		}
		return err
	})
	return pause, true
}
