package sys

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// PipeLength returns how many bytes a pipe holds, given either of its ends.
func (fd FD) PipeLength() int {
	n, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
	return int(n)
}

// ShrinkPipe lets an empty pipe hold only about size bytes. One that cannot shrink works as before.
func (fd FD) ShrinkPipe(size int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) }

// OpenPipeEnd opens a new end of a pipe, given either of its ends, with os.O_RDONLY or os.O_WRONLY.
// Unlike a copy of a descriptor it has its own O_NONBLOCK, so whoever has another end cannot make it block.
func (fd FD) OpenPipeEnd(mode int) (FD, error) {
	path := fmt.Sprint("/proc/self/fd/", int(fd))
	end, err := unix.Open(path, mode|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return NoFD, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return FD(end), nil
}
