package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// ImageBytesMin is about the least that mkfs.xfs accepts.
const ImageBytesMin = 320e6

// Image gives a disk on a sparse file beside its mount point. Replace makes the file.
func Image(mountPoint string, format Format) *Disk {
	return &Disk{MountPoint: mountPoint, Format: format, image: mountPoint + ".image", loopFlags: unix.LO_FLAGS_DIRECT_IO}
}

// Replace mounts a new, empty image in place of any that there was.
func (d *Disk) Replace(size int64) error {
	if err := d.Remove(); err != nil {
		return err
	}
	d.formatted = false
	if err := errors.Join(os.WriteFile(d.image, nil, 0o600), os.Truncate(d.image, size/sectorBytes*sectorBytes)); err != nil {
		return err
	}
	return d.Mount()
}

func (d *Disk) Remove() error {
	return errors.Join(d.Thaw(), d.Unmount(), os.RemoveAll(d.image))
}

// open is the only way that a fault reaches a disk. If the mount has failed or gone, a path leads to the host's
// filesystem, so it checks the device behind the descriptor.
func (d *Disk) open(name string, flags int) (*os.File, error) {
	if !d.Mounted() {
		return nil, fmt.Errorf("%s is not mounted", d.MountPoint)
	}
	file, err := os.OpenFile(filepath.Join(d.MountPoint, name), flags, 0o600)
	if err != nil {
		return nil, err
	}
	var status unix.Stat_t
	if unix.Fstat(int(file.Fd()), &status) != nil || status.Dev != d.device {
		file.Close()
		return nil, fmt.Errorf("%s is not on the rig's loop device", file.Name())
	}
	return file, nil
}

// Kill shuts the filesystem down without flushing its journal. All I/O fails until it is mounted again.
func (d *Disk) Kill() error {
	const shutdown, noLogFlush = 0x8004587d, 2
	root, err := d.open(".", os.O_RDONLY)
	if err != nil {
		return err
	}
	defer root.Close()
	return unix.IoctlSetPointerInt(int(root.Fd()), shutdown, noLogFlush)
}

// Freeze makes writes hang until Thaw. A process of its own holds the freeze, and ends it also if the rig is killed.
func (d *Disk) Freeze() error {
	root, err := d.open(".", os.O_RDONLY)
	if err != nil {
		return err
	}
	defer root.Close()
	holder := exec.Command("sh", "-c",
		"trap '' HUP INT PIPE TERM; fsfreeze --freeze /dev/fd/3 || exit; echo; read -r _; fsfreeze --unfreeze /dev/fd/3")
	holder.ExtraFiles, holder.Stderr = []*os.File{root}, os.Stderr
	holder.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	hold, inputErr := holder.StdinPipe()
	frozen, outputErr := holder.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, holder.Start()); err != nil {
		return err
	}
	d.thaw = func() error { return errors.Join(hold.Close(), holder.Wait()) }
	if _, err := frozen.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("freezing %s: %w", d.MountPoint, errors.Join(err, d.Thaw()))
	}
	return nil
}

// Thaw does nothing to a disk that is not frozen.
func (d *Disk) Thaw() error {
	thaw := d.thaw
	if d.thaw = nil; thaw == nil {
		return nil
	}
	return thaw()
}

// Fill grows a file until not a block is free. It returns what removes the file.
func (d *Disk) Fill() (empty func() error, err error) {
	ballast, err := d.open("ballast", os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	defer ballast.Close()
	for size, step := int64(0), int64(256<<20); step >= sectorBytes; {
		switch err := unix.Fallocate(int(ballast.Fd()), 0, size, step); err {
		case nil:
			size += step
		case unix.ENOSPC:
			step /= 4
		case unix.EINTR:
		default:
			return nil, err
		}
	}
	return func() error { return os.Remove(ballast.Name()) }, nil
}

// Space gives the filesystem's size, and how much of it is not free.
func (d *Disk) Space() (total, used int64, err error) {
	root, err := d.open(".", os.O_RDONLY)
	if err != nil {
		return 0, 0, err
	}
	defer root.Close()
	var status unix.Statfs_t
	err = unix.Fstatfs(int(root.Fd()), &status)
	return int64(status.Blocks) * status.Bsize, int64(status.Blocks-status.Bavail) * status.Bsize, err
}

// WrittenBytes is the kernel's count for the device, so it includes the filesystem's journal.
func (d *Disk) WrittenBytes() (int64, error) {
	const writtenSectors = 6
	counts, err := os.ReadFile("/sys/dev/block/" + d.number() + "/stat")
	if err != nil {
		return 0, err
	}
	sectors, err := strconv.ParseInt(strings.Fields(string(counts))[writtenSectors], 10, 64)
	return sectors * 512, err
}

// Find counts the copies of a text in the disk's extents, and flips a bit in each if it is to damage them.
func (d *Disk) Find(text []byte, damage bool) (copies int, err error) {
	const windowBytes = 4 << 20
	// Direct I/O, like the broker's, needs an aligned buffer. Windows overlap by a block.
	window, err := unix.Mmap(-1, 0, windowBytes+sectorBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return 0, err
	}
	defer unix.Munmap(window)
	search := func(name string) error {
		file, err := d.open(name, os.O_RDWR|unix.O_DIRECT)
		if err != nil {
			return err
		}
		defer file.Close()
		for start := int64(0); ; start += windowBytes {
			count, err := file.ReadAt(window, start)
			if err != nil && err != io.EOF || count == 0 {
				return err
			}
			for from := 0; ; copies++ {
				index := bytes.Index(window[from:count], text)
				if index < 0 || from+index >= windowBytes {
					break
				}
				at := from + index
				if from = at + 1; damage {
					window[at] ^= 1
					block := at / sectorBytes * sectorBytes
					if _, err := file.WriteAt(window[block:block+sectorBytes], start+int64(block)); err != nil {
						return err
					}
				}
			}
		}
	}
	err = fs.WalkDir(os.DirFS(d.MountPoint), ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(name, ".extent") {
			err = search(name)
		}
		// The broker may remove a file meanwhile.
		if err == io.EOF || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return copies, err
}
