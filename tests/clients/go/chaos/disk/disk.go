package disk

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Disk is a drive with a filesystem on it. Use it only inside a private mount namespace.
//
// Its loop device detaches itself when the last user closes it. So nothing is ever detached by name, and nothing is
// left behind however this process ends.
type Disk struct {
	MountPoint string
	Format     Format
	image      string
	loopFlags  uint32
	thaw       func() error // set while it is frozen
	formatted  bool
	device     uint64 // the loop device's number while it is mounted, else 0
}

// Format is a filesystem and the size of the sectors under it.
type Format struct {
	Filesystem  string
	SectorBytes uint32
}

var Formats = []Format{{"xfs", 4096}, {"ext4", 512}, {"ext4", 4096}, {"xfs", 512}}

func (f Format) String() string { return fmt.Sprint(f.Filesystem, ":", f.SectorBytes) }

// commands gives how to make and mount it. A new drive is all zeros, so nothing needs to be cleared.
func (f Format) commands(device string) (mkfs *exec.Cmd, mountOptions string) {
	if f.Filesystem == "xfs" {
		return exec.Command("mkfs.xfs", "-q", "-K", "-s", fmt.Sprint("size=", f.SectorBytes), device), ""
	}
	return exec.Command("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-J", "size=16", "-N", "65536",
		"-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1", device), "errors=remount-ro,noinit_itable"
}

// Mount formats the drive the first time, and replays the journal after a cut.
func (d *Disk) Mount() error {
	loop, err := d.attach()
	if err != nil {
		return fmt.Errorf("attaching a loop device: %w", err)
	}
	defer loop.Close()
	format, options := d.Format.commands(loop.Name())
	if !d.formatted {
		if output, err := format.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w: %s", format, err, output)
		}
		d.formatted = true
	}
	var status unix.Stat_t
	if err := errors.Join(unix.Fstat(int(loop.Fd()), &status), os.MkdirAll(d.MountPoint, 0o755)); err != nil {
		return err
	}
	if err := unix.Mount(loop.Name(), d.MountPoint, d.Format.Filesystem, unix.MS_NOATIME, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", loop.Name(), d.MountPoint, err)
	}
	d.device = status.Rdev
	return nil
}

// Mounted tells whether the mount point shows this disk, and not the host's. A dead XFS would not answer a stat.
func (d *Disk) Mounted() bool {
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return d.device != 0 && slices.ContainsFunc(strings.Split(string(mounts), "\n"), func(line string) bool {
		fields := strings.Fields(line)
		return len(fields) > 4 && fields[2] == d.number() && strings.ReplaceAll(fields[4], `\040`, " ") == d.MountPoint
	})
}

func (d *Disk) number() string { return fmt.Sprint(unix.Major(d.device), ":", unix.Minor(d.device)) }

// Unmount waits for the files of a killed process, which its rings hold a little longer than it lives.
func (d *Disk) Unmount() error {
	if !d.Mounted() {
		return nil
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		err := unix.Unmount(d.MountPoint, unix.UMOUNT_NOFOLLOW)
		if err == nil {
			d.device = 0
			return nil
		}
		if err != unix.EBUSY || time.Now().After(deadline) {
			return fmt.Errorf("unmounting %s: %w", d.MountPoint, err)
		}
	}
}

func (d *Disk) attach() (*os.File, error) {
	backing, err := os.OpenFile(d.image, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: d.Format.SectorBytes}
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | d.loopFlags
	for attempt := 0; ; attempt++ {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
				return loop, nil
			}
			loop.Close()
		}
		// Another process may have taken the device first.
		if attempt == 20 {
			return nil, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
