// Chaos kills a broker with SIGKILL at random moments while stock clients use it, then checks what they saw.
//
// A killed process loses nothing that it has handed to the kernel, so this tests recovery and idempotence, not syncing.
// Power cuts are the simulator's job.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// patience only turns a hang into a failure.
const patience = 2 * time.Minute

// home holds the broker's data and log. A failed run leaves it behind.
var home string

func main() {
	kills := flag.Int("kills", 100, "how many times to kill the broker")
	dir := flag.String("dir", ".", "where to make the run's directory")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: scripts/chaos [--kills N] [--dir DIR] PENSTOCK_BINARY")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	must(os.MkdirAll(*dir, 0o755))
	var err error
	home, err = os.MkdirTemp(*dir, "chaos-")
	must(err)

	problems := run(flag.Arg(0), *kills).Check()
	for _, problem := range problems[:min(len(problems), 20)] {
		fmt.Println(problem)
	}
	if len(problems) > 0 {
		fail("%d problems", len(problems))
	}
	fmt.Println("Nothing was lost, repeated, reordered or moved.")
	must(os.RemoveAll(home))
}

func run(binary string, kills int) History {
	address := freeAddress()
	start := func() *Broker { return startBroker(binary, home, address, []int{1, 2, 3, 4, 8}[rand.IntN(5)]) }
	broker := start()
	broker.await("the first start", broker.serves)
	admin := kadm.NewClient(connect(address))
	defer admin.Close()
	_, err := admin.CreateTopic(context.Background(), partitions, 1, nil, topic)
	must(err)

	var acknowledged, live, final Sightings
	var commits atomic.Int64
	var writers, readers sync.WaitGroup
	writing, stopWriting := context.WithCancel(context.Background())
	reading, stopReading := context.WithCancel(context.Background())
	for producer, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.SnappyCompression(), kgo.ZstdCompression()} {
		writers.Go(func() { produce(writing, address, int32(producer), codec, &acknowledged) })
	}
	writers.Go(func() { commit(writing, address, &commits) })
	readers.Go(func() { consume(reading, address, &live) })

	inRecovery := 0
	var startup time.Duration
	for kill := 1; kill <= kills; kill++ {
		if kill > 1 && rand.IntN(4) == 0 {
			time.Sleep(rand.N(startup + 1))
		} else {
			started, records, offsets := time.Now(), acknowledged.count(), commits.Load()
			broker.await("a restart", broker.serves)
			startup = time.Since(started)
			broker.await("an acknowledgement", func() bool { return acknowledged.count() > records })
			broker.await("an offset commit", func() bool { return commits.Load() > offsets })
			time.Sleep(rand.N(time.Second))
		}
		broker.kill()
		if !broker.serves() {
			inRecovery++
		}
		if kill%10 == 0 {
			fmt.Printf("%4d kills, %8d records acknowledged, last start %v\n", kill, acknowledged.count(), startup.Round(time.Millisecond))
		}
		broker = start()
	}

	stopWriting()
	written := make(chan struct{})
	go func() { writers.Wait(); close(written) }()
	broker.await("the last acknowledgements", func() bool { return isClosed(written) })
	ends, err := admin.ListEndOffsets(context.Background(), topic)
	must(err)
	must(ends.Error())
	stored := 0
	ends.Each(func(end kadm.ListedOffset) { stored += int(end.Offset) })
	readers.Go(func() { consume(reading, address, &final) })
	broker.await("the consumers to reach the end", func() bool { return min(live.count(), final.count()) >= stored })
	stopReading()
	readers.Wait()
	broker.stop()

	fmt.Printf("%d kills, %d of them before the broker served; %d records and %d offset commits acknowledged.\n",
		kills, inRecovery, acknowledged.count(), commits.Load())
	return History{acknowledged.list, live.list, final.list}
}

func waitUntil(what string, holds func() bool) {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			fail("gave up waiting for %s", what)
		}
	}
}

// fail ends the run, and with it the broker.
func fail(format string, values ...any) {
	fmt.Fprintf(os.Stderr, "FAILED: %s\nThe broker's log and data are in %s\n", fmt.Sprintf(format, values...), home)
	os.Exit(1)
}

func must(err error) {
	if err != nil {
		fail("%v", err)
	}
}
