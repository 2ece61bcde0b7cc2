package disk

import (
	"context"
	"io"
	"math/rand/v2"
	"net/rpc"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	driveBytes = 8 << 30
	// A flush takes up to this long, which widens the time in which an early acknowledgement can be caught.
	flushTimeMax = 4 * time.Millisecond
)

// Serve is the life of the process that holds the drives. It mounts a file for each in dir, and obeys a Rack on its
// standard input until that closes. The mount goes with the process's namespace.
func Serve(dir string, count int) error {
	root, drives := &fs.Inode{}, &Drives{}
	add := func(ctx context.Context) {
		for number := range count {
			drive := &drive{all: drives, medium: newMedium()}
			drives.list = append(drives.list, drive)
			root.AddChild(strconv.Itoa(number), root.NewPersistentInode(ctx, drive, fs.StableAttr{}), false)
		}
	}
	options := fuse.MountOptions{DirectMountStrict: true, FsName: "chaos", DisableXAttrs: true, DisableSplice: true}
	if _, err := fs.Mount(dir, root, &fs.Options{MountOptions: options, OnAdd: add}); err != nil {
		return err
	}
	if err := rpc.Register(drives); err != nil {
		return err
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	return nil
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// Drives share one lock, so that a cut takes all of them in the same instant.
type Drives struct {
	mutex         sync.Mutex
	list          []*drive
	ignoreFlushes bool
}

// Cut orders a power cut.
type Cut struct {
	Drives []int
	Fate   Fate
	Seed   uint64
}

// Cut waits a little for a moment when something is not flushed, and answers with the number of such sectors.
func (d *Drives) Cut(cut Cut, unflushed *int) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for deadline := time.Now().Add(100 * time.Millisecond); !d.anyDirty(cut.Drives) && time.Now().Before(deadline); {
		d.mutex.Unlock()
		time.Sleep(500 * time.Microsecond)
		d.mutex.Lock()
	}
	for _, number := range cut.Drives {
		d.list[number].cuts++
		*unflushed += d.list[number].medium.cut(cut.Fate, cut.Seed+uint64(number))
	}
	return nil
}

func (d *Drives) anyDirty(numbers []int) bool {
	for _, number := range numbers {
		if len(d.list[number].medium.flushed) > 0 {
			return true
		}
	}
	return false
}

func (d *Drives) IgnoreFlushes(ignore bool, _ *struct{}) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.ignoreFlushes = ignore
	return nil
}

type drive struct {
	fs.Inode
	all    *Drives
	medium *medium
	cuts   int
}

func (d *drive) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode, out.Size = 0o600, driveBytes
	return 0
}

func (d *drive) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	d.all.mutex.Lock()
	defer d.all.mutex.Unlock()
	return &cable{d, d.cuts}, fuse.FOPEN_DIRECT_IO, 0
}

// cable is an open drive. It dies with the next cut, so nothing that the kernel cached before can land afterwards.
type cable struct {
	drive *drive
	cuts  int
}

func (c *cable) use(action func(*medium)) syscall.Errno {
	c.drive.all.mutex.Lock()
	defer c.drive.all.mutex.Unlock()
	if c.cuts != c.drive.cuts {
		return syscall.EIO
	}
	action(c.drive.medium)
	return 0
}

func (c *cable) Read(_ context.Context, into []byte, position int64) (fuse.ReadResult, syscall.Errno) {
	return fuse.ReadResultData(into), c.use(func(m *medium) { m.read(into, position) })
}

func (c *cable) Write(_ context.Context, data []byte, position int64) (uint32, syscall.Errno) {
	return uint32(len(data)), c.use(func(m *medium) { m.write(data, position) })
}

// Fsync is how a loop device passes a flush on.
func (c *cable) Fsync(context.Context, uint32) syscall.Errno {
	time.Sleep(rand.N(flushTimeMax))
	return c.use(func(m *medium) {
		if !c.drive.all.ignoreFlushes {
			m.flush()
		}
	})
}
