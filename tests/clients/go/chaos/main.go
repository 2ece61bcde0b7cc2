// Chaos runs real brokers under real faults while stock clients use them, then checks what the clients saw.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"penstock/clients/chaos/disk"
)

const usage = `usage: scripts/chaos [MODE] [OPTION]... PENSTOCK_BINARY

modes:
  faults      inject faults under load, and check the history (the default)
  lying-disk  cut the power of disks that ignore flushes; passes only if the checker reports a loss
  disks       kill, hang, fill, damage, replace and unmount one of a broker's disks at a time, under load
  soak        write ten times a disk's size under mixed retention; checks space, memory, latency and contents
  wear        measure the bytes written to the disk for each byte produced
  pauses      measure a producer's longest pause when a broker is killed, stopped or frozen
  steady      hold a saturating load; fails if any leader changes

options:`

type Options struct {
	binary, dir, logLevel     string
	layout                    Layout
	settings                  []string
	faults, powerCuts         int
	kinds                     []Kind
	seed                      uint64
	partial, keep             bool
	rate, repeats, partitions int
	duration, patience        time.Duration
	formats                   []disk.Format
	diskFaults                []DiskFault
	diskBytes, bytesPerSecond int64
	quick                     bool
}

var options Options

var modes = map[string]func(){
	"faults": runFaults, "lying-disk": runLyingDisk, "pauses": runPauses, "steady": runSteady,
	"disks": runDisks, "soak": runSoak, "wear": runWear,
}

func main() {
	arguments := os.Args[1:]
	if len(arguments) == 3 && arguments[0] == disk.ServeCommand {
		count, _ := strconv.Atoi(arguments[2])
		if err := disk.Serve(arguments[1], count); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	mode := runFaults
	if len(arguments) > 0 && modes[arguments[0]] != nil {
		mode, arguments = modes[arguments[0]], arguments[1:]
	}
	parseOptions(arguments)
	os.Exit(supervise(mode))
}

func parseOptions(arguments []string) {
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintln(os.Stderr, usage)
		flags.PrintDefaults()
	}
	options.layout, options.kinds = layouts["combined"], allKinds
	flags.Func("layout", "single, combined (three nodes; the default) or separate (three controllers, three brokers)", func(name string) error {
		if options.layout = layouts[name]; options.layout.brokers == nil {
			return fmt.Errorf("no such layout")
		}
		return nil
	})
	flags.Func("only", fmt.Sprint("the kinds of fault to draw from, separated by commas: ", allKinds), func(list string) (err error) {
		options.kinds, err = parseKinds(strings.Split(list, ","))
		return err
	})
	options.formats, options.diskFaults = disk.Formats, diskFaults
	flags.Func("formats", fmt.Sprint("the filesystems and sector sizes of the loop devices, separated by commas: ", disk.Formats), func(list string) (err error) {
		options.formats, err = choose(disk.Formats, list)
		return err
	})
	flags.Func("disk-faults", fmt.Sprint("the faults of the disks mode, separated by commas: ", diskFaults), func(list string) (err error) {
		options.diskFaults, err = choose(diskFaults, list)
		return err
	})
	diskMegabytes := flags.Int64("disk-mb", 0, "the size of each loop device, at least 320; 0 is 1000 for disks, and 2000 for soak and wear")
	megabytesPerSecond := flags.Int64("mb-per-second", 80, "the soak's pace")
	flags.BoolVar(&options.quick, "quick", false, "in the disks mode, make each fault once, not once for each format")
	flags.Func("set", "a `key=value` line for every node's file; may be repeated", func(line string) error {
		options.settings = append(options.settings, line)
		return nil
	})
	flags.IntVar(&options.faults, "faults", 200, "how many faults to inject")
	flags.IntVar(&options.powerCuts, "power-cuts", -1, "how many of them cut the power of all nodes; -1 is a tenth")
	flags.Uint64Var(&options.seed, "seed", 0, "the seed of the faults; 0 draws one")
	flags.BoolVar(&options.partial, "partial", false, "leave out, by name, the faults that this host cannot make, instead of failing")
	flags.BoolVar(&options.keep, "keep", false, "keep the logs of a run that passes too")
	flags.IntVar(&options.rate, "rate", 1000, "records a second, under faults")
	flags.IntVar(&options.repeats, "repeats", 1, "how often to measure each pause")
	flags.IntVar(&options.partitions, "partitions", 0, "measure the pauses of this many partitions, not of one")
	flags.DurationVar(&options.duration, "duration", 10*time.Minute, "how long to hold the steady load")
	flags.DurationVar(&options.patience, "patience", time.Minute, "how long the cluster may take to heal")
	flags.StringVar(&options.logLevel, "log-level", "info", "the nodes' log level")
	flags.StringVar(&options.dir, "dir", cmp.Or(os.Getenv("CHAOS_DIR"), "."), "where to make the run's directory")
	_ = flags.Parse(arguments) // exits on an error
	if options.powerCuts < 0 {
		options.powerCuts = options.faults / 10
	}
	if options.seed == 0 {
		options.seed = 1 + rand.Uint64N(1e9)
	}
	options.diskBytes, options.bytesPerSecond = *diskMegabytes*1e6, *megabytesPerSecond*1e6
	isTooSmall := options.diskBytes != 0 && options.diskBytes < disk.ImageBytesMin || options.bytesPerSecond < 1
	if flags.NArg() != 1 || isTooSmall || options.powerCuts > options.faults || options.rate < 1 || options.repeats < 1 {
		flags.Usage()
		os.Exit(2)
	}
	options.binary = flags.Arg(0)
}

// choose gives those that a list separated by commas names.
func choose[T fmt.Stringer](all []T, list string) (chosen []T, err error) {
	for name := range strings.SplitSeq(list, ",") {
		index := slices.IndexFunc(all, func(one T) bool { return one.String() == name })
		if index < 0 {
			return nil, fmt.Errorf("%q is none of %v", name, all)
		}
		chosen = append(chosen, all[index])
	}
	return chosen, nil
}
