// Rcopy copies a file with RDMA writes, over a connection that rdmacm makes. Both ends
// compare SHA-256 checksums before the copy gets its name, and it never replaces a file.
//
// On two machines that each run "hcad --listen", or on one with a plain hcad:
//
//	go run ./examples/rcopy receive :7471 copy.iso
//	go run ./examples/rcopy send 10.0.0.1:7471 original.iso
//
// The receiver takes one file, from anyone who can reach it.
//
// The sender's private data has the file's size, and the receiver's names a region of a few
// slots. The sender writes each piece into the next slot, with immediate data so that the receiver
// hears of it. An empty message back frees the slot. Last, each end sends its checksum.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
)

const (
	magic    = "rcopy 1\n"
	slots    = 4
	slotSize = 1 << 20
)

func main() {
	log.SetFlags(0)
	roles := map[string]func(ctx context.Context, addr, path string) error{"send": send, "receive": receive}
	if len(os.Args) != 4 || roles[os.Args[1]] == nil {
		log.Fatal("usage: rcopy receive [HOST]:PORT NEW-FILE\n       rcopy send HOST:PORT FILE")
	}
	// An interrupted receiver has half a file to remove.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := roles[os.Args[1]](ctx, os.Args[2], os.Args[3])
	if stop(); err != nil {
		log.Fatal("rcopy: ", err)
	}
}

func newBar(size int64, doing string) *progressbar.ProgressBar {
	if size == 0 {
		return progressbar.DefaultBytesSilent(-1) // a bar needs a length
	}
	return progressbar.NewOptions64(size,
		progressbar.OptionSetDescription(doing), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionOnCompletion(func() { fmt.Fprintln(os.Stderr) }))
}

// piece returns where the nth piece of a file lies in a region.
func piece(n, fileSize int64) (offset, length int) {
	return int(n%slots) * slotSize, int(min(fileSize-n*slotSize, slotSize))
}

func pieces(fileSize int64) int64 { return fileSize/slotSize + min(fileSize%slotSize, 1) }
