package main

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softhca/softhca/internal/child"
	"github.com/softhca/softhca/internal/child/keeper"
	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/pmi"
	"github.com/softhca/softhca/internal/sys"
	"github.com/softhca/softhca/internal/udp"
)

// Under an MPI launcher, "hcad exec" joins a daemon that the machine's ranks share, starting
// it if need be, and then becomes its command. So the launcher's signals and descriptors
// reach the command itself, and the launcher sees how it ended.
//
// Ranks meet in a directory. Each holds its lock while it joins, and the daemon holds it to leave.

const (
	// detacher is the first argument of the process that starts the daemon and exits, so that
	// the command does not find a child that it never started.
	detacher = "hcad-detach"
	doorName = "join.sock"
	// doorFD is where the daemon inherits the socket at which ranks join.
	doorFD = 3
	// markVariable tells the ranks of one daemon, and their descendants, from all other processes.
	markVariable = "HCAD_SHARED_ID"
	// maxJoinMessage bounds a joinRequest and a joinReply.
	maxJoinMessage = 64 << 10
)

// joinRequest comes with two descriptors: one that becomes readable when the rank has ended, and its standard error.
type joinRequest struct {
	Job      int    // the pid of the launcher
	Settings string // a digest of the options
	Flags    string // as they were typed
}

type joinReply struct {
	Socket  string
	Mark    string // the value of markVariable
	Refusal string
	Usage   bool // the refusal blames the command line
}

// executeShared reports false if this is no rank, nor a process that a rank has started for its daemon.
func executeShared(opts *options, at *placement, args []string) (bool, error) {
	switch {
	case os.Args[0] == detacher:
		return true, detach()
	case os.Args[0] == child.SharedDaemon:
		return true, serveRanks(opts, args[0])
	case os.Getenv(pmi.RankVariable) == "" && os.Getenv(pmi.FDVariable) == "":
		return false, nil
	}
	if err := offerLibraries(args[0]); err != nil {
		return true, err
	}
	if _, err := child.Find(args[0]); err == nil { // else there is no need of a daemon
		joined, err := join(*opts, os.Args[1:len(os.Args)-len(args)])
		if err != nil {
			return true, err
		}
		err = errors.Join(at.apply(opts, joined.Socket), os.Setenv(ctl.SocketVariable, joined.Socket), os.Setenv(markVariable, joined.Mark))
		if err != nil {
			return true, err
		}
	}
	return true, keeper.Become(args, os.Environ())
}

// playRole does not return if this process was started to clean up after another.
func playRole() {
	keeper.PlayRole()
	if args := keeper.AwaitWatched(); len(args) == 3 {
		cleanUpAfterShared(args[0], args[1], args[2])
		os.Exit(0)
	}
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", parts))
	return fmt.Sprintf("%x", sum[:8])
}

// join finds or starts the daemon. words is the command line up to the command.
func join(opts options, words []string) (reply joinReply, err error) {
	// An interface, its subnet and its address are one place. The daemon explains a name that is none.
	opts.listen = slices.Clone(opts.listen)
	for i, name := range opts.listen {
		if place, err := udp.Find(name); err == nil {
			opts.listen[i] = place.Address.String()
		}
	}
	request := joinRequest{launcher(), digest(opts), strings.TrimSuffix(strings.Join(words, " "), " --")}
	contested := request.Settings // with no UDP port to contend for, other flags can have another daemon
	if len(opts.listen) > 0 {
		contested = opts.listen[0]
	}
	dir, err := meetingPlace(contested)
	if err != nil {
		return reply, err
	}
	lock, err := lockDirectory(dir, true)
	if err != nil {
		return reply, fmt.Errorf("cannot meet the other ranks: %w; set TMPDIR to a directory of your own", err)
	}
	defer lock.Close()

	reply, err = ask(dir, request)
	if isAbsence(err) {
		if err = startShared(dir, words); err == nil {
			reply, err = ask(dir, request)
		}
		if err != nil {
			removeIfUnused(dir)
		}
	}
	switch {
	case err != nil:
		return reply, fmt.Errorf("cannot join the ranks' daemon in %s: %w", dir, err)
	case reply.Usage:
		return reply, cli.Usage("%s", reply.Refusal)
	case reply.Refusal != "":
		return reply, errors.New(reply.Refusal)
	}
	return reply, nil
}

// isAbsence reports whether asking failed because there is no daemon, or it has been killed.
func isAbsence(err error) bool {
	signs := []error{unix.ENOENT, unix.ECONNREFUSED, unix.ECONNRESET, unix.EPIPE, io.EOF}
	return slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}

// removeIfUnused removes a meeting place in which no daemon listens. The caller holds its lock.
func removeIfUnused(dir string) {
	conn, err := sys.Dial(filepath.Join(dir, doorName))
	conn.Close()
	if isAbsence(err) {
		_ = os.RemoveAll(dir) // the next daemon can use what is left
	}
}

// launcher returns the pid of the process that started this machine's part of the job.
func launcher() int {
	if fd, err := strconv.Atoi(os.Getenv(pmi.FDVariable)); err == nil {
		if peer, err := sys.FD(fd).Peer(); err == nil && peer.PID != 0 {
			return peer.PID
		}
	}
	return os.Getppid()
}

// meetingPlace differs between machines and network namespaces, which may share a file system.
// It is not under XDG_RUNTIME_DIR, which launchers copy to machines where it does not exist.
func meetingPlace(contested string) (string, error) {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, _ := os.Readlink("/proc/self/ns/net")
	return filepath.Abs(filepath.Join(os.TempDir(), fmt.Sprintf("softhca-%d-ranks-%s", os.Geteuid(), digest(boot, network, contested))))
}

// lockDirectory waits for the lock of a directory that only this user can enter. Closing the file unlocks it.
func lockDirectory(path string, create bool) (*os.File, error) {
	for {
		if create {
			if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
				return nil, err
			}
		}
		dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if create && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		held, err := dir.Stat()
		if err == nil && (sys.Owner(held) != os.Geteuid() || held.Mode().Perm()&0o077 != 0) {
			err = fmt.Errorf("%s is not yours alone", path)
		}
		if err == nil {
			err = os.NewSyscallError("flock", unix.Flock(int(dir.Fd()), unix.LOCK_EX))
		}
		// A daemon that was leaving has removed the directory before letting go of it.
		if current, _ := os.Lstat(path); err == nil && os.SameFile(held, current) {
			return dir, nil
		}
		if _ = dir.Close(); err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func ask(dir string, request joinRequest) (reply joinReply, err error) {
	conn, err := sys.Dial(filepath.Join(dir, doorName))
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	life, err := lifeSign()
	if err != nil {
		return reply, err
	}
	defer life.Close()
	if err := sendJSON(conn, request, life, sys.FD(unix.Stderr)); err != nil {
		return reply, err
	}
	_, err = receiveJSON(conn, &reply)
	return reply, err
}

// lifeSign returns a descriptor that becomes readable when this process ends, whatever it has become by then.
func lifeSign() (sys.FD, error) {
	if fd, err := unix.PidfdOpen(os.Getpid(), 0); err == nil {
		return sys.FD(fd), nil
	}
	// Where that call is missing, the command inherits a pipe, out of the way of a script's redirections.
	r, w, err := sys.NewPipe()
	if err != nil {
		return sys.NoFD, err
	}
	defer w.Close()
	_, err = unix.FcntlInt(uintptr(w), unix.F_DUPFD, 100)
	return r, os.NewSyscallError("fcntl", err)
}

func sendJSON(conn sys.FD, value any, pass ...sys.FD) error {
	message, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return conn.Send(message, pass)
}

func receiveJSON(conn sys.FD, value any) ([]sys.FD, error) {
	awaitReadable(conn)
	message, passed, err := conn.Receive(make([]byte, maxJoinMessage), true)
	if err == nil {
		err = json.Unmarshal(message, value)
	}
	return passed, err
}

func awaitReadable(fd sys.FD) {
	for !fd.Readable(true) { // a signal has interrupted it
	}
}

// startShared listens on the daemon's behalf, so that there is no start to wait for.
func startShared(dir string, words []string) error {
	path := filepath.Join(dir, doorName)
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	fd, err := sys.Listen(path, 0o600)
	if err != nil {
		return err
	}
	door := os.NewFile(uintptr(fd), path)
	defer door.Close()
	cmd, err := again(detacher, append(slices.Clone(words), dir), door)
	if err != nil {
		return err
	}
	// Launchers signal a rank's whole process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot start it: %w: %s", err, out)
	}
	return nil
}

// again returns a command that runs this program in another role.
func again(role string, args []string, door *os.File) (*exec.Cmd, error) {
	self, err := os.Executable()
	return &exec.Cmd{Path: self, Args: append([]string{role}, args...), ExtraFiles: []*os.File{door}}, err
}

// detach starts the daemon with none of the rank's descriptors, since a launcher waits for those to close.
func detach() error {
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			unix.CloseOnExec(fd)
		}
	}
	_ = os.Unsetenv(markVariable) // the daemon may outlive the one of the rank that starts it
	cmd, err := again(child.SharedDaemon, os.Args[1:], os.NewFile(doorFD, doorName))
	if err != nil {
		return err
	}
	return cmd.Start()
}
