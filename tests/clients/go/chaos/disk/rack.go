package disk

import (
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// ServeCommand is the first argument with which this program must call Serve. The directory and the count follow.
const ServeCommand = "serve-drives"

// Rack is the handle on a process that holds drives.
//
// That process has a mount namespace of its own, and never opens a loop device. If it took part in unmounting a
// filesystem on one of its drives, as the last to leave a namespace does, it would wait on itself for ever.
type Rack struct {
	process *exec.Cmd
	client  *rpc.Client
	dir     string
}

// Start must come before any Mount, or the new namespace would keep a copy of that mount.
func Start(dir string, count int) (*Rack, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	process := exec.Command("/proc/self/exe", ServeCommand, dir, strconv.Itoa(count))
	process.Stderr = os.Stderr
	process.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Setpgid: true}
	orders, inputErr := process.StdinPipe()
	answers, outputErr := process.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, process.Start()); err != nil {
		return nil, err
	}
	rack := &Rack{process, rpc.NewClient(pipes{answers, orders}), dir}
	if err := rack.IgnoreFlushes(false); err != nil {
		rack.Stop()
		return nil, fmt.Errorf("the FUSE server did not start: %w", err)
	}
	return rack, nil
}

// Disk gives a drive that is not mounted yet.
func (r *Rack) Disk(number int, mountPoint string) *Disk {
	image := filepath.Join("/proc", strconv.Itoa(r.process.Process.Pid), "root", r.dir, strconv.Itoa(number))
	return &Disk{image: image, MountPoint: mountPoint, Format: Format{"ext4", sectorBytes}}
}

// Cut fails all further I/O of some drives, until each is mounted again. It returns how many sectors were not flushed.
func (r *Rack) Cut(cut Cut) (unflushed int, err error) {
	err = r.client.Call("Drives.Cut", cut, &unflushed)
	return unflushed, err
}

// IgnoreFlushes makes every drive lie, or stop lying.
func (r *Rack) IgnoreFlushes(ignore bool) error {
	return r.client.Call("Drives.IgnoreFlushes", ignore, nil)
}

func (r *Rack) Stop() {
	_ = r.client.Close()
	_ = r.process.Wait()
}
