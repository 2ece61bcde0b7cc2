package main

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"penstock/clients/chaos/disk"
)

// Nemesis carries out a plan, and counts what it did.
type Nemesis struct {
	*Cluster
	counts                  map[Kind]int
	total, overlapping      int
	onController, unflushed int
}

// ending undoes a fault. It says false while it has to wait for a process.
type ending func() bool

func (n *Nemesis) play(round Round) {
	type active struct {
		Fault
		end ending
	}
	var ongoing []active
	began := now()
	for waiting := round.faults; len(waiting)+len(ongoing) > 0; sleep(5 * time.Millisecond) {
		if len(waiting) > 0 && now()-began >= waiting[0].begins {
			if len(ongoing) > 0 {
				n.overlapping++
			}
			ongoing, waiting = append(ongoing, active{waiting[0], n.begin(waiting[0])}), waiting[1:]
		}
		ongoing = slices.DeleteFunc(ongoing, func(fault active) bool {
			if now()-began > fault.ends+options.patience {
				fail("a node did not end within %v of its SIGTERM", options.patience)
			}
			return now()-began >= fault.ends && fault.end()
		})
	}
}

func (n *Nemesis) begin(fault Fault) ending {
	random := rand.New(rand.NewPCG(fault.seed, 0))
	n.counts[fault.kind]++
	n.total++
	if fault.kind == PowerCutAll {
		note("fault %d: %s", n.total, fault.kind)
		n.cutPower(n.nodes, randomFate(random), random)
		return n.restart(n.nodes...)
	}
	victim := n.choose(fault.aim, random)
	life := victim.life
	note("fault %d: %s, %v, for %v", n.total, fault.kind, victim, (fault.ends - fault.begins).Round(time.Millisecond))
	if victim.id == n.watch.controller().LeaderID {
		n.onController++
	}
	switch fault.kind {
	case Kill:
		victim.kill()
	case Wipe:
		n.watch.expectNewVoter(victim.id)
		victim.kill()
		victim.wipe()
	case Freeze:
		life.signal(syscall.SIGSTOP)
		return func() bool {
			note("thawing %v", victim)
			life.signal(syscall.SIGCONT)
			return true
		}
	case Stop:
		life.signal(syscall.SIGTERM)
		// A power cut of all nodes may have ended this life meanwhile.
		return func() bool { return victim.life != life || victim.stopped() && n.restart(victim)() }
	case OneWay, TwoWay:
		peers := n.others(victim)
		if random.IntN(3) == 0 {
			random.Shuffle(len(peers), func(a, b int) { peers[a], peers[b] = peers[b], peers[a] })
			peers = peers[:1+random.IntN(len(peers)-1)]
		}
		outward := random.IntN(2) == 0
		return n.separate(victim, peers, outward || fault.kind == TwoWay, !outward || fault.kind == TwoWay)
	case PowerCut:
		// A machine without power does not close its connections, so its peers must hear nothing.
		heal := n.separate(victim, n.others(victim), true, true)
		n.cutPower([]*Node{victim}, randomFate(random), random)
		return func() bool { return heal() && n.restart(victim)() }
	}
	return n.restart(victim)
}

func (n *Nemesis) choose(aim Aim, random *rand.Rand) *Node {
	var target *Node
	switch aim {
	case PartitionLeader:
		target = n.node(n.watch.partition(n.watch.expected[random.IntN(len(n.watch.expected))]).leader)
	case ControllerLeader:
		target = n.node(n.watch.controller().LeaderID)
	case Coordinator:
		target = n.node(n.watch.coordinator([]string{readingGroup, countingGroup}[random.IntN(2)]))
	}
	if target != nil && target.isUp() {
		return target
	}
	up := slices.DeleteFunc(slices.Clone(n.nodes), func(node *Node) bool { return !node.isUp() })
	return up[random.IntN(len(up))]
}

func (n *Nemesis) others(victim *Node) []*Node {
	return slices.DeleteFunc(slices.Clone(n.nodes), func(node *Node) bool { return node == victim })
}

func (n *Nemesis) restart(nodes ...*Node) ending {
	return func() bool {
		for _, node := range nodes {
			n.start(node)
		}
		return true
	}
}

func (n *Nemesis) separate(victim *Node, peers []*Node, outward, inward bool) ending {
	if n.network == nil {
		return func() bool { return true }
	}
	var links []Link
	for _, peer := range peers {
		if outward {
			links = append(links, Link{victim, peer})
		}
		if inward {
			links = append(links, Link{peer, victim})
		}
	}
	heal := n.network.block(links)
	note("dropping the packets between %v and %v: outward %v, inward %v", victim, peers, outward, inward)
	return func() bool {
		heal()
		note("healed %v and %v", victim, peers)
		return true
	}
}

func randomFate(random *rand.Rand) disk.Fate {
	return []disk.Fate{disk.Dropped, disk.Mixed, disk.Garbled}[random.IntN(3)]
}

// cutPower cuts every disk before it stops any process. Until then a process gets EIO, and may exit for it.
func (n *Nemesis) cutPower(nodes []*Node, fate disk.Fate, random *rand.Rand) {
	cut := disk.Cut{Fate: fate, Seed: random.Uint64()}
	for _, node := range nodes {
		cut.Drives = append(cut.Drives, int(node.id-1))
		if node.life != nil {
			node.life.doomed.Store(true)
		}
	}
	unflushed := get(n.rack.Cut(cut))
	n.unflushed += unflushed
	note("cut the power of %v: %d unflushed sectors %s", nodes, unflushed, fate)
	// Time for an acknowledgement that should not be sent to get out.
	sleep(time.Duration(random.IntN(30)) * time.Millisecond)
	for _, node := range nodes {
		node.kill()
	}
	for _, node := range nodes {
		must(node.disk.Unmount())
	}
}
