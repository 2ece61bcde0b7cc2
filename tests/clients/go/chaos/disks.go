package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"penstock/clients/chaos/disk"
)

// runDisks strikes one disk at a time, under the usual load.
func runDisks() {
	options.diskBytes = cmp.Or(options.diskBytes, 1000e6)
	formats := isolate().usable(options.formats)
	if len(formats) == 0 {
		fmt.Println("NOT TESTED on this host: faults of disks")
		return
	}
	random := rand.New(rand.NewPCG(options.seed, 0))
	random.Shuffle(len(formats), func(a, b int) { formats[a], formats[b] = formats[b], formats[a] })
	if len(formats) == 1 {
		formats = append(formats, formats[0])
	}
	// A replica must stay on the disk that a fault was aimed at.
	settings := []string{"store.balance.enable=false"}
	if options.layout.isSingle() {
		// It keeps the default extents, which are what a full disk's reserve has to hold.
		formats = formats[:2]
	} else {
		// With the smallest extents, filling a disk would take minutes of syncs.
		settings = slices.Concat(settings, smallSettings(), []string{"store.extent.bytes=8388608"})
	}
	fmt.Printf("Seed %d: brokers %v, each with disks of %d MB: %v.\n", options.seed, options.layout.brokers, options.diskBytes/1e6, formats)

	withImages(formats, settings, func(c *Cluster) {
		load, count := startLoad(c), 0
		load.awaitGroup()
		for _, fault := range options.diskFaults {
			targets := c.targetsOf(fault)
			if len(targets) == 0 {
				fmt.Printf("%-10v does not apply to this layout\n", fault)
			} else if options.quick {
				targets = targets[count%len(targets):][:1]
			}
			for _, target := range targets {
				count++
				trial := beginTrial(load, target, count)
				note("disk fault: %v on %s", fault, target.image.MountPoint)
				began := now()
				fault.strike(trial)
				trial.end()
				fmt.Printf("%-10v %v, %-9v %4.0f s  %s\n", fault, target.victim, target.image.Format, (now() - began).Seconds(), trial.remark)
			}
		}
		if problems := load.finish(); len(problems) > 0 {
			show(problems)
			fail("%d problems", len(problems))
		}
		fmt.Printf("Checked %d records on %d replicas.\n", len(load.history.Sends), len(load.history.Replicas))
	})
	fmt.Println("Nothing acknowledged was lost, and no fault stopped another disk.")
}

type Target struct {
	victim *Node
	image  *disk.Disk
}

// targetsOf gives one disk of each format that a fault can strike, from one broker after another.
func (c *Cluster) targetsOf(fault DiskFault) (targets []Target) {
	for turn, format := range c.formats {
		for step := range c.brokers {
			node := c.node(c.brokers[(turn+step)%len(c.brokers)])
			index := slices.IndexFunc(node.images, func(image *disk.Disk) bool {
				holdsMetadata := image == node.images[0] && (c.isSingle() || node.controllerAddress != "")
				return image.Format == format && holdsMetadata == fault.takesMetadata
			})
			if index >= 0 && !(fault.destroys && c.isSingle()) {
				targets = append(targets, Target{node, node.images[index]})
				break
			}
		}
	}
	return slices.Compact(targets)
}
