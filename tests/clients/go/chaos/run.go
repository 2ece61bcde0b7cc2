package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A failure on any goroutine cancels the run. The main goroutine notices at its next wait and unwinds, so that
// everything is released in order, by deferred calls.
var running, abort = context.WithCancelCause(context.Background())

var (
	started = time.Now()
	home    string   // the run's directory, which a failure leaves behind
	journal *os.File // the faults and the changes of leader, on the clock of the nodes' logs
)

type failure struct{ error }

var errInterrupted = errors.New("interrupted")

// supervise runs a mode and returns the exit status.
func supervise(mode func()) int {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	go func() {
		// A write to a dead node's socket raises SIGPIPE too. It is caught so that a closed output cannot cut the run short.
		for <-signals == syscall.SIGPIPE {
		}
		abort(errInterrupted)
	}()
	guarded(mode)
	err := context.Cause(running)
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
	}
	if home != "" && (options.keep || err != nil && err != errInterrupted) {
		fmt.Fprintln(os.Stderr, "The journal of faults and each node's log are in", home)
	} else if err := os.RemoveAll(home); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	if err != nil {
		return 1
	}
	return 0
}

// makeHome does nothing the second time.
func makeHome() {
	if home != "" {
		return
	}
	dir := get(filepath.Abs(options.dir))
	must(os.MkdirAll(dir, 0o755))
	home = get(filepath.EvalSymlinks(get(os.MkdirTemp(dir, "chaos-"))))
	journal = get(os.Create(filepath.Join(home, "journal.log")))
}

func note(format string, values ...any) {
	fmt.Fprintln(journal, timestamp(), fmt.Sprintf(format, values...))
}

func timestamp() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000000Z") }

func now() time.Duration { return time.Since(started) }

func guarded(work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			if _, ours := cause.(failure); !ours {
				panic(cause)
			}
		}
	}()
	work()
}

func fail(format string, values ...any) {
	err := fmt.Errorf(format, values...)
	abort(err)
	panic(failure{err})
}

func must(err error) {
	if err != nil {
		fail("%w", err)
	}
}

// abortOn fails the run without unwinding.
func abortOn(err error) {
	if err != nil {
		abort(err)
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

// rest tells whether ctx lasted.
func rest(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

func sleep(duration time.Duration) {
	if !rest(running, duration) {
		must(context.Cause(running))
	}
}

// await polls until nothing is missing, and otherwise fails with what was missing last.
func await(what string, missing func() error) {
	began := now()
	for err := missing(); err != nil; err = missing() {
		if now()-began > options.patience {
			fail("gave up waiting for %s after %v: %w", what, options.patience, err)
		}
		sleep(50 * time.Millisecond)
	}
}

func execute(input string, command ...string) error {
	process := exec.Command(command[0], command[1:]...)
	process.Stdin = strings.NewReader(input)
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the way of Ctrl-C
	if output, err := process.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, strings.TrimSpace(string(output)))
	}
	return nil
}

// Crew is a set of goroutines that are told to stop together.
type Crew struct {
	ctx     context.Context
	dismiss context.CancelFunc
	members sync.WaitGroup
}

func newCrew() *Crew {
	crew := &Crew{}
	crew.ctx, crew.dismiss = context.WithCancel(running)
	return crew
}

func (c *Crew) start(work func(ctx context.Context)) {
	c.members.Go(func() { guarded(func() { work(c.ctx) }) })
}

func (c *Crew) stop(what string) {
	c.dismiss()
	done, finish := context.WithCancel(context.Background())
	go func() { c.members.Wait(); finish() }()
	await(what, func() error { return unless(!rest(done, 50*time.Millisecond), "they are still at work") })
}

func unless(holds bool, format string, values ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, values...)
}
