package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// Host says why this host cannot give the rig its own network or disks. Nil means that it can.
type Host struct{ noNetwork, noDisks error }

var plainHost = Host{errors.ErrUnsupported, errors.ErrUnsupported}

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
			return Host{err, err}
		}
		command := append(append(unshare, get(os.Executable())), os.Args[1:]...)
		must(syscall.Exec(get(exec.LookPath("unshare")), command, append(os.Environ(), outerVariable+"="+mounts+network)))
	}
	if !strings.HasPrefix(outer, "mnt:") || strings.Contains(outer, mounts) || strings.Contains(outer, network) {
		fail("%s is set, but this process is not in namespaces of its own", outerVariable)
	}
	must(raiseLoopback())
	return Host{probeNetwork(), probeDisks()}
}

func probeDisks() error {
	for _, device := range []string{"/dev/fuse", "/dev/loop-control"} {
		file, err := os.OpenFile(device, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		file.Close()
	}
	_, err := exec.LookPath("mkfs.ext4")
	return err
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
