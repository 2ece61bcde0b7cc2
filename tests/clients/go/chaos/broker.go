package main

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Broker is one life of the broker's process.
type Broker struct {
	command   *exec.Cmd
	listening chan struct{} // closed once it serves
	exited    chan struct{}
}

// startBroker does not wait for the broker to serve, so that a kill can land in its recovery.
func startBroker(binary, home, address string, shards int) *Broker {
	command := exec.Command(binary, "serve")
	for _, setting := range []string{
		"listeners=PLAINTEXT://" + address,
		"log.dirs=" + filepath.Join(home, "data"),
		fmt.Sprint("shards=", shards),
		"store.extent.bytes=1048576", // so that extents roll and checkpoints are written all the time
		"offsets.topic.num.partitions=4",
	} {
		command.Args = append(command.Args, "--override", setting)
	}
	stderr, err := os.OpenFile(filepath.Join(home, "broker.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	must(err)
	defer stderr.Close()
	command.Stderr = stderr
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := command.StdoutPipe()
	must(err)
	must(command.Start())

	broker := &Broker{command, make(chan struct{}), make(chan struct{})}
	go func() {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "Listening on ") {
				close(broker.listening)
			}
		}
		_ = command.Wait() // whoever waits for exited reads ProcessState
		close(broker.exited)
	}()
	return broker
}

func (b *Broker) serves() bool { return isClosed(b.listening) }

// await polls a condition that needs this broker to be alive.
func (b *Broker) await(what string, holds func() bool) {
	waitUntil(what, func() bool {
		if isClosed(b.exited) {
			fail("the broker ended by itself: %v", b.command.ProcessState)
		}
		return holds()
	})
}

func (b *Broker) kill() {
	if state := b.signal(syscall.SIGKILL); state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		fail("the broker ended by itself: %v", state)
	}
}

func (b *Broker) stop() {
	if state := b.signal(syscall.SIGTERM); !state.Success() {
		fail("the broker did not stop cleanly: %v", state)
	}
}

func (b *Broker) signal(signal syscall.Signal) *os.ProcessState {
	if err := b.command.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		must(err)
	}
	waitUntil("the broker to exit", func() bool { return isClosed(b.exited) })
	return b.command.ProcessState
}

func isClosed(channel chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// freeAddress stays below the ephemeral ports, which a reconnecting client could take while the broker is down.
func freeAddress() string {
	for attempt := 0; ; attempt++ {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 20000+rand.IntN(10000)))
		if err == nil {
			defer listener.Close()
			return listener.Addr().String()
		}
		if attempt == 100 {
			must(err)
		}
	}
}
