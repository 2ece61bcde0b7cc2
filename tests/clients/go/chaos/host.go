package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"penstock/clients/chaos/disk"
)

// Host says why this host cannot give the rig its own network, disks with a power switch, or loop devices. Nil
// means that it can.
type Host struct{ noNetwork, noDisks, noLoops error }

var plainHost = Host{errors.ErrUnsupported, errors.ErrUnsupported, errors.ErrUnsupported}

// outerVariable holds the namespaces that the rig left, so that it can prove that it has left them.
const outerVariable = "CHAOS_OUTER_NAMESPACES"

// isolate restarts the program in mount and network namespaces of its own, if it may, and probes what works there.
// Every mount, link and rule is made inside them, so it goes when the rig does.
func isolate() Host {
	mounts, network := get(os.Readlink("/proc/self/ns/mnt")), get(os.Readlink("/proc/self/ns/net"))
	outer, restarted := os.LookupEnv(outerVariable)
	if !restarted {
		unshare := []string{"unshare", "--mount", "--net", "--propagation", "private", "--"}
		if err := execute("", append(unshare, "true")...); err != nil {
			err = fmt.Errorf("no namespaces, which need root (%w)", err)
			return Host{err, err, err}
		}
		command := append(append(unshare, get(os.Executable())), os.Args[1:]...)
		must(syscall.Exec(get(exec.LookPath("unshare")), command, append(os.Environ(), outerVariable+"="+mounts+network)))
	}
	if !strings.HasPrefix(outer, "mnt:") || strings.Contains(outer, mounts) || strings.Contains(outer, network) {
		fail("%s is set, but this process is not in namespaces of its own", outerVariable)
	}
	must(raiseLoopback())
	return Host{probeNetwork(), probeDisks(), probeDevice("/dev/loop-control")}
}

func probeDisks() error {
	_, err := exec.LookPath("mkfs.ext4")
	return cmp.Or(probeDevice("/dev/fuse"), probeDevice("/dev/loop-control"), err)
}

func probeDevice(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil {
		file.Close()
	}
	return err
}

// usable leaves out the formats that this host cannot make and mount.
func (h Host) usable(formats []disk.Format) []disk.Format {
	makeHome()
	return slices.DeleteFunc(slices.Clone(formats), func(format disk.Format) bool {
		err := h.noLoops
		if err == nil {
			image := disk.Image(filepath.Join(home, "trial"), format)
			err = image.Replace(disk.ImageBytesMin)
			must(image.Remove())
		}
		if err != nil {
			leaveOut(fmt.Sprint("disks of ", format), err)
		}
		return err != nil
	})
}

// lacks says why a kind of fault cannot be made here.
func (h Host) lacks(kind Kind) error {
	switch kind {
	case OneWay, TwoWay:
		return h.noNetwork
	case PowerCut, PowerCutAll:
		return h.noDisks
	}
	return nil
}

// leaveOut never lets a run pass in silence with less than was asked for.
func leaveOut(what any, reason error) {
	if !options.partial {
		fail("%v cannot be done here: %w. --partial leaves it out", what, reason)
	}
	fmt.Printf("LEFT OUT: %v: %v\n", what, reason)
}
