package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"penstock/clients/chaos/disk"
)

// Node is a machine of the cluster. Only the main goroutine starts and stops it.
type Node struct {
	id                         int32
	dir, host                  string
	address, controllerAddress string       // empty for a role that it lacks
	namespace                  string       // empty on loopback
	disk                       *disk.Disk   // nil on the host's disk
	images                     []*disk.Disk // in place of that, one for each log directory
	life                       *Life        // nil while it is down
}

// Life is one process of a node.
type Life struct {
	*exec.Cmd
	frozen        bool
	doomed, spoke atomic.Bool // whether it may exit, and whether it has written anything
	exited        chan struct{}
}

func (n *Node) String() string { return fmt.Sprint("node ", n.id) }

func (n *Node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *Node) dataDir() string { return n.path("disk/data") }

func logDirOn(image *disk.Disk) string { return filepath.Join(image.MountPoint, "penstock") }

func (n *Node) logDirs() (dirs []string) {
	if n.images == nil {
		return []string{n.dataDir()}
	}
	for _, image := range n.images {
		dirs = append(dirs, logDirOn(image))
	}
	return dirs
}

// isUp tells whether the node runs, with no fault on its process.
func (n *Node) isUp() bool { return n.life != nil && !n.life.frozen && !n.life.doomed.Load() }

// start does not wait for the node to serve, so that the next fault can land in its recovery.
func (n *Node) start(overrides ...string) {
	if n.disk != nil && !n.disk.Mounted() {
		must(n.disk.Mount())
	}
	command := []string{options.binary, "--log-level", options.logLevel, "serve", n.path("server.properties")}
	for _, override := range overrides {
		command = append(command, "--override", override)
	}
	if n.namespace != "" {
		command = append([]string{"nsenter", "--net=" + n.namespace}, command...)
	}
	life := &Life{Cmd: exec.Command(command[0], command[1:]...), exited: make(chan struct{})}
	life.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	life.Env = append(os.Environ(), "RUST_BACKTRACE=1")
	output := get(life.StdoutPipe())
	life.Stderr = life.Stdout
	log := get(os.OpenFile(n.path("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644))
	must(life.Start())
	n.life = life
	fmt.Fprintln(log, timestamp(), "---- started")
	go func() {
		defer close(life.exited)
		defer log.Close()
		var last, panicked string
		for lines := bufio.NewReader(output); ; {
			line, err := lines.ReadString('\n')
			if _, _ = log.WriteString(line); err != nil {
				break
			}
			life.spoke.Store(true)
			// The message is on the line after the place. Waiting for the exit would miss a panic that is survived.
			if panicked != "" {
				abort(fmt.Errorf("%v logged a panic: %s %s", n, panicked, strings.TrimSpace(line)))
			}
			if last = strings.TrimSpace(line); strings.Contains(line, "panicked at") {
				panicked = last
			}
		}
		_ = life.Wait() // ProcessState has the outcome
		fmt.Fprintln(log, timestamp(), "----", life.ProcessState)
		if panicked != "" || !life.doomed.Load() {
			abort(fmt.Errorf("%v ended by itself (%v): %s", n, life.ProcessState, last))
		}
	}()
}

// signal ignores a process that has ended, since its watcher reports that.
func (l *Life) signal(signal syscall.Signal) {
	switch signal {
	case syscall.SIGSTOP, syscall.SIGCONT:
		l.frozen = signal == syscall.SIGSTOP
	default:
		l.doomed.Store(true)
	}
	_ = l.Process.Signal(signal)
}

func (l *Life) hasExited() bool {
	select {
	case <-l.exited:
		return true
	default:
		return false
	}
}

func (n *Node) kill() {
	if n.life != nil {
		n.life.signal(syscall.SIGKILL)
		<-n.life.exited
		n.life = nil
	}
}

// stopped tells whether the node has ended after a SIGTERM, and fails if that was not a clean stop.
func (n *Node) stopped() bool {
	if !n.life.hasExited() {
		return false
	}
	state := n.life.ProcessState
	beforeItsHandler := state.Sys().(syscall.WaitStatus).Signal() == syscall.SIGTERM && !n.life.spoke.Load()
	if !state.Success() && !beforeItsHandler {
		fail("%v did not stop cleanly: %v", n, state)
	}
	n.life = nil
	return true
}

func (n *Node) awaitStop() {
	await("a clean stop", func() error { return unless(n.stopped(), "%v still runs", n) })
}

func (n *Node) stop() {
	n.life.signal(syscall.SIGTERM)
	n.awaitStop()
}

// wipe syncs, or a power cut could bring the data back.
func (n *Node) wipe() {
	must(os.RemoveAll(n.dataDir()))
	parent := get(os.Open(filepath.Dir(n.dataDir())))
	defer parent.Close()
	must(parent.Sync())
}
