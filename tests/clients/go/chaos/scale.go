package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/clients/chaos/disk"
)

const (
	scaleLimit         = 5 * time.Second
	partitionsPerTopic = 1000
)

// runScale measures how long after a fault every one of many partitions has taken a record.
func runScale() {
	host := isolate()
	if host.noDisks != nil {
		leaveOut("the failure of a directory", host.noDisks)
	}
	var rack *disk.Rack
	var drive *disk.Disk
	defer func() {
		if drive != nil {
			defer rack.Stop()
			if err := drive.Unmount(); err != nil {
				abort(err)
			}
		}
	}()
	withCluster(plainHost, []string{"auto.leader.rebalance.enable=true", "leader.imbalance.check.interval.seconds=1"}, func(c *Cluster) {
		owner := c.node(c.brokers[0])
		if host.noDisks == nil {
			rack = get(disk.Start(filepath.Join(home, "drives"), 1))
			drive = rack.Disk(0, owner.path("second"))
			must(drive.Mount())
			c.addDirectory(owner, filepath.Join(drive.MountPoint, "data"))
		}
		crowd := c.newCrowd()
		defer crowd.close()
		crowd.writeToAll()

		fmt.Printf("%-24s  %6s  Until all %d partitions have taken a record\n", "Fault", "Limit", options.partitions)
		missed := 0
		measure := func(name string, fault func() (mend func())) {
			var pauses []time.Duration
			verdict := ""
			for range options.repeats {
				pause := crowd.pauseAfter(fault)
				if pauses = append(pauses, pause.Round(time.Millisecond)); pause >= scaleLimit {
					verdict = "  OVER THE LIMIT"
					missed++
				}
			}
			fmt.Printf("%-24s  %6v  %v%s\n", name, scaleLimit, pauses, verdict)
		}
		measure("none", func() func() { return func() {} })
		for _, leadsController := range []bool{false, true} {
			name := map[bool]string{false: "broker killed", true: "controller's node killed"}[leadsController]
			measure(name, func() func() {
				victim := c.node(c.watch.quorum.LeaderID)
				if !leadsController {
					victim = c.node(victim.id%int32(len(c.nodes)) + 1)
				}
				victim.life.signal(syscall.SIGKILL)
				return func() { victim.kill(); c.start(victim) }
			})
		}
		if drive != nil {
			measure("directory failed", func() func() {
				get(rack.Cut(disk.Cut{Drives: []int{0}, Fate: disk.Dropped}))
				return func() {
					owner.kill()
					must(errors.Join(drive.Unmount(), drive.Mount()))
					c.start(owner)
				}
			})
		}
		must(unless(missed == 0, "%d pauses were over their limit", missed))
	})
}

func (c *Cluster) addDirectory(node *Node, path string) {
	node.life.signal(syscall.SIGTERM)
	node.awaitStop()
	settings := get(os.ReadFile(node.path("server.properties")))
	must(os.WriteFile(node.path("server.properties"), fmt.Appendf(settings, "log.dirs=%s,%s\n", node.dataDir(), path), 0o644))
	c.start(node)
	c.awaitHealth()
}

// Crowd is a producer for each topic, since one client for all partitions is slow enough to hide the brokers.
type Crowd struct {
	*Cluster
	clients []*kgo.Client
	counts  []int32
	rounds  int64
}

func (c *Cluster) newCrowd() *Crowd {
	crowd := &Crowd{Cluster: c}
	for left := options.partitions; left > 0; left -= partitionsPerTopic {
		topic, count := fmt.Sprint("many-", len(crowd.clients)), int32(min(left, partitionsPerTopic))
		c.createTopic(topic, count)
		client := c.connect(append(retryEvery(100*time.Millisecond), kgo.DefaultProduceTopic(topic))...)
		crowd.clients, crowd.counts = append(crowd.clients, client), append(crowd.counts, count)
	}
	return crowd
}

func (c *Crowd) close() {
	for _, client := range c.clients {
		client.Close()
	}
}

// writeToAll sends each partition one record, which must be acknowledged at the offset that is the round's number.
func (c *Crowd) writeToAll() {
	ctx, cancel := context.WithTimeout(running, options.patience)
	defer cancel()
	var writers sync.WaitGroup
	for number, client := range c.clients {
		writers.Go(func() {
			var records []*kgo.Record
			for index := range c.counts[number] {
				records = append(records, &kgo.Record{Partition: index, Value: []byte("x")})
			}
			for _, result := range client.ProduceSync(ctx, records...) {
				if record := result.Record; result.Err != nil || record.Offset != c.rounds {
					abort(fmt.Errorf("record %d of %s-%d got offset %d (error: %v)", c.rounds, record.Topic, record.Partition, record.Offset, result.Err))
				}
			}
		})
	}
	writers.Wait()
	must(context.Cause(running))
	c.rounds++
}

// pauseAfter starts from a whole cluster, in which each broker leads its share and the clients know it.
func (c *Crowd) pauseAfter(fault func() (mend func())) time.Duration {
	await("each broker to lead its share", func() error {
		c.awaitHealth()
		led := map[int32]int{}
		for _, partition := range c.watch.expected {
			led[c.watch.partition(partition).leader]++
		}
		for _, id := range c.brokers {
			if led[id] < options.partitions/len(c.brokers)*9/10 {
				return fmt.Errorf("the brokers lead %v", led)
			}
		}
		return nil
	})
	c.writeToAll()
	var mend func()
	pause := func() time.Duration {
		// Holding the lock stops the watchers, whose requests for all partitions would be most of the load.
		c.watch.mutex.Lock()
		defer c.watch.mutex.Unlock()
		sleep(time.Second)
		began := now()
		mend = fault()
		c.writeToAll()
		return now() - began
	}()
	mend()
	c.awaitHealth()
	return pause
}
