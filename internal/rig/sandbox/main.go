//go:build linux

// Sandbox runs its arguments under a seccomp filter that denies what Docker's default one does, of the calls that could serve softhca.
package main

import (
	"log"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/rig"
)

func main() {
	path, err := exec.LookPath(os.Args[1])
	if err == nil {
		err = rig.DenyCalls(unix.SYS_USERFAULTFD, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
			unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_KCMP, unix.SYS_PIDFD_GETFD, unix.SYS_PROCESS_MADVISE)
	}
	if err == nil {
		err = syscall.Exec(path, os.Args[1:], os.Environ())
	}
	log.Fatal(err)
}
