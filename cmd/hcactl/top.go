package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/softhca/softhca/internal/cli"
	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/show"
	"github.com/softhca/softhca/internal/words"
)

// shortestInterval keeps the asking from being most of the daemon's work.
const shortestInterval = 10 * time.Millisecond

func topCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch rates, errors and the busiest links",
		Long: `Watch rates, errors and the busiest links, until interrupted. Rates are of payload,
and on a fabric they go by its clock. RESENT, ERRORS (failed or flushed requests),
DROPS and LOST count one interval, and rows that have the last three come first.
WAIT is the mean time that a packet waited for its link.`,
		Args: cobra.NoArgs,
	}
	interval := cmd.Flags().Duration("interval", time.Second, "the real time between frames")
	count := cmd.Flags().Uint("count", 0, "stop after this `number` of frames")
	by := cmd.Flags().String("by", "port", "give rates for each `port|host`")
	rows := cmd.Flags().Uint16("rows", 0, "the greatest `number` of rows in a table (default: 10, or what fits the terminal)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		grouping, err := words.Find("grouping", *by, []string{"port", "host"})
		if err != nil {
			return cli.Usage("--by: %w", err)
		}
		if *interval < shortestInterval {
			return cli.Usage("--interval is %v; it must be at least %v", *interval, shortestInterval)
		}
		before, err := read(cmd.Context(), *socket, nil)
		for frame := uint(0); err == nil && (*count == 0 || frame < *count); frame++ {
			time.Sleep(*interval)
			var after *show.Reading
			if after, err = read(cmd.Context(), *socket, before); err == nil {
				err = display(os.Stdout, int(*rows), func(rows int) string { return show.Top(before, after, grouping == 1, rows) })
			}
			before = after
		}
		return err
	}
	return cmd
}

// read takes a reading of the daemon that gave the earlier one, unless that is nil.
func read(ctx context.Context, socket string, earlier *show.Reading) (r *show.Reading, err error) {
	r = &show.Reading{Time: time.Now()}
	if r.Counts, err = ctl.Count(ctx, socket); errors.Is(err, syscall.EPERM) {
		r.Counts = nil
	} else if err != nil {
		return nil, err
	}
	if earlier == nil {
		r.Status, err = askFabric(ctx, socket)
	} else {
		r.Status, err = askAgain(ctx, socket, earlier.Status)
	}
	if err == nil {
		r.Report, err = ctl.Inspect(ctx, socket)
	}
	return r, err
}

// These leave the terminal as it was after each frame, so a signal has nothing to clean up.
const (
	beginFrame = "\x1b[H\x1b[?7l" // go to the top, and cut long lines off
	endLine    = "\x1b[K\n"       // erase what is left of the old one
	endFrame   = "\x1b[J\x1b[?7h"
)

// display prints a frame: on a terminal over the last one, and otherwise after it.
func display(out *os.File, rows int, frame func(rows int) string) error {
	_, height, err := term.GetSize(int(out.Fd()))
	if err != nil || height < 2 || os.Getenv("TERM") == "dumb" {
		_, err = io.WriteString(out, frame(cmp.Or(rows, 10))+"\n")
		return err
	}
	if rows == 0 {
		for rows = height; rows > 1 && strings.Count(frame(rows), "\n") >= height; {
			rows = rows * 4 / 5
		}
	}
	lines := strings.Split(frame(rows), "\n")
	lines = lines[:min(len(lines), height)-1]
	_, err = io.WriteString(out, beginFrame+strings.Join(lines, endLine)+endLine+endFrame)
	return err
}
