package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"penstock/clients/chaos/disk"
	"penstock/clients/chaos/history"
)

func runFaults() {
	host := isolate()
	kinds := slices.DeleteFunc(slices.Clone(options.kinds), func(kind Kind) bool {
		return options.layout.isSingle() && !slices.Contains([]Kind{Kill, Freeze, Stop}, kind)
	})
	var leftOut []Kind
	isImpossible := func(kind Kind) bool {
		if err := host.lacks(kind); err != nil {
			leaveOut(kind, err)
			leftOut = append(leftOut, kind)
		}
		return host.lacks(kind) != nil
	}
	if options.powerCuts > 0 && isImpossible(PowerCutAll) {
		options.powerCuts = 0
	}
	if kinds = slices.DeleteFunc(kinds, isImpossible); len(kinds) == 0 && options.faults > options.powerCuts {
		fail("no kind of fault is left to draw")
	}
	fmt.Printf("Seed %d: %d faults on brokers %v and controllers %v.\n",
		options.seed, options.faults, options.layout.brokers, options.layout.controllers)

	withCluster(host, smallSettings(), func(c *Cluster) {
		load, nemesis := startLoad(c), &Nemesis{Cluster: c, counts: map[Kind]int{}}
		load.awaitGroup()
		var slowest time.Duration
		settle := func(readiness Readiness) {
			began := now()
			if readiness == Whole {
				c.awaitHealth()
			}
			if readiness >= Serving {
				load.awaitService()
			}
			if nemesis.total > 0 {
				slowest = max(slowest, now()-began)
			}
		}
		for _, round := range plan(options.seed, options.faults, options.powerCuts, kinds, min(len(c.nodes), 3)) {
			if settle(round.after); load.hasComplaints() {
				break
			}
			before := nemesis.total
			if nemesis.play(round); nemesis.total/20 > before/20 {
				fmt.Printf("%4d faults after %v\n", nemesis.total, now().Round(time.Second))
			}
		}
		settle(Whole)
		problems := load.finish()
		summarize(nemesis, &load.history, slowest)
		if len(problems) > 0 {
			show(problems)
			fail("%d problems", len(problems))
		}
	})
	fmt.Println("Nothing was lost, repeated, reordered or invented, and the cluster healed by itself.")
	if leftOut != nil {
		fmt.Println("NOT TESTED on this host:", leftOut)
	}
}

// runLyingDisk proves that the disk, the cut and the checker can find a loss between them.
func runLyingDisk() {
	host := isolate()
	if host.noDisks != nil {
		leaveOut("the lying disk", host.noDisks)
		return
	}
	withCluster(host, smallSettings(), func(c *Cluster) {
		load, nemesis := startLoad(c), &Nemesis{Cluster: c}
		load.awaitService()
		must(c.rack.IgnoreFlushes(true))
		load.awaitService()
		// Only dropping everything is sure to leave a filesystem that mounts.
		nemesis.cutPower(c.nodes, disk.Dropped, rand.New(rand.NewPCG(options.seed, 0)))
		must(c.rack.IgnoreFlushes(false))
		nemesis.restart(c.nodes...)()
		c.awaitHealth()
		problems := load.finish()
		show(problems)
		if !slices.ContainsFunc(problems, func(problem history.Problem) bool { return problem.Kind == history.Lost }) {
			fail("the disks ignored flushes, yet the checker found no loss")
		}
	})
	fmt.Println("The disks ignored flushes, and the checker found the loss, as it must.")
}

// show prints the first few problems of each kind, and saves them all.
func show(problems []history.Problem) {
	var all strings.Builder
	counts := map[string]int{}
	for _, problem := range problems {
		fmt.Fprintln(&all, problem)
		if counts[problem.Kind]++; counts[problem.Kind] <= 3 {
			fmt.Println(problem)
		}
	}
	fmt.Println("Problems by kind:", strings.TrimPrefix(fmt.Sprint(counts), "map"))
	must(os.WriteFile(filepath.Join(home, "problems.log"), []byte(all.String()), 0o644))
}

func summarize(nemesis *Nemesis, h *history.History, slowestHealing time.Duration) {
	var kinds []string
	for _, kind := range append(slices.Clone(allKinds), PowerCutAll) {
		if count := nemesis.counts[kind]; count > 0 {
			kinds = append(kinds, fmt.Sprint(count, " ", kind))
		}
	}
	sends, commits, pause := map[history.Outcome]int{}, map[history.Outcome]int{}, time.Duration(0)
	for _, send := range h.Sends {
		sends[send.Outcome]++
		pause = max(pause, send.Ended-send.Began)
	}
	for _, commit := range h.Commits {
		commits[commit.Outcome]++
	}
	outcomes := func(counts map[history.Outcome]int) string {
		return fmt.Sprintf("%d acknowledged, %d failed, %d unknown", counts[history.OK], counts[history.Failed], counts[history.Unknown])
	}
	fmt.Printf("Faults:   %d in %v: %s\n", nemesis.total, now().Round(time.Second), strings.Join(kinds, ", "))
	fmt.Printf("          %d began during another, %d were aimed at one node and hit the controller's leader\n", nemesis.overlapping, nemesis.onController)
	fmt.Printf("          %d sectors were unflushed when the power went\n", nemesis.unflushed)
	fmt.Printf("Records:  %s\n", outcomes(sends))
	fmt.Printf("Commits:  %s\n", outcomes(commits))
	fmt.Printf("Checked:  %d replicas, %d reads, %d marks, %d deletions, %d offset lookups\n",
		len(h.Replicas), len(h.Reads), len(h.Marks), len(h.Trims), len(h.Lookups))
	fmt.Printf("Longest:  a producer's pause %v (faults included), healing %v (after them)\n",
		pause.Round(time.Millisecond), slowestHealing.Round(time.Millisecond))
}
