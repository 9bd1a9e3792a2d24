package main

import (
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softhca/softhca/hca"
)

// options are the daemon's flags, which "hcad" and "hcad exec" both take.
type options struct {
	socket string
	direct bool
	level  logLevel
}

// define adds the flags to cmd. The commands differ in their defaults for the
// socket and the log level, which are the values that o holds.
func (o *options) define(cmd *cobra.Command, socketUsage string) {
	flags := cmd.Flags()
	flags.StringVar(&o.socket, "socket", o.socket, socketUsage)
	flags.BoolVar(&o.direct, "direct", true, "let clients copy into each other's memory; with --direct=false the daemon runs every request")
	flags.Var(&o.level, "log-level", "log at this level and above: debug, info, warn or error")
}

func (o *options) config() *hca.Config {
	return &hca.Config{
		Socket:   o.socket,
		NoDirect: !o.direct,
		Logger:   slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: o.level})),
	}
}

// logLevel is a slog.Level as a flag.
type logLevel struct{ level slog.Level }

func (l logLevel) Level() slog.Level { return l.level }
func (l logLevel) String() string    { return strings.ToLower(l.level.String()) }
func (logLevel) Type() string        { return "level" }

func (l *logLevel) Set(text string) error {
	if l.level.UnmarshalText([]byte(text)) != nil {
		return errors.New("it must be debug, info, warn or error")
	}
	return nil
}
