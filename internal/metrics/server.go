// Package metrics serves a daemon's counts to Prometheus, and its health to whatever supervises it.
//
// It is one more client of the daemon, so it costs the data path nothing between scrapes.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/softhca/softhca/internal/ctl"
	"github.com/softhca/softhca/internal/errs"
)

const (
	// patience is how long the daemon has to answer, and an HTTP client to ask.
	patience = 5 * time.Second
	// idleTimeout outlasts the default interval between scrapes.
	idleTimeout = 90 * time.Second
	// These keep HTTP clients from taking the daemon's descriptors, memory and time.
	maxConnections = 64
	maxScrapes     = 4
	maxHeaderBytes = 16 << 10
)

// Server is an HTTP server.
type Server struct {
	listener net.Listener
	anyPort  bool // the kernel chose it
	http     http.Server
}

// Listen binds an address, at which requests wait until Serve. It fails with EINVAL if that is not HOST:PORT.
func Listen(address string) (*Server, error) {
	_, port, err := net.SplitHostPort(address)
	number, notNumber := strconv.ParseUint(port, 10, 16)
	if err != nil || notNumber != nil {
		return nil, errs.Invalid("the address for metrics is %q; it must be HOST:PORT, such as 127.0.0.1:9791, or :9791 for every interface", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, explain(address, err)
	}
	return &Server{listener: netutil.LimitListener(listener, maxConnections), anyPort: number == 0}, nil
}

func explain(address string, err error) error {
	for errno, words := range map[syscall.Errno]string{
		syscall.EADDRINUSE:    `the port is in use; stop what has it ("ss -tlpn" names that), or choose another`,
		syscall.EADDRNOTAVAIL: `this machine has no such address; "ip address" lists those that it has`,
		syscall.EACCES:        "the port needs a privilege; choose one from 1024 up",
	} {
		if errors.Is(err, errno) {
			return errs.New(errno, "cannot serve metrics at %s: %s", address, words)
		}
	}
	return fmt.Errorf("cannot serve metrics at %s: %w", address, err)
}

// Serve starts to answer for the daemon at socket.
func (s *Server) Serve(socket string, log *slog.Logger) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{socket}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.Handle("GET /healthz", health{socket})
	s.http = http.Server{
		Handler: mux, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: patience, WriteTimeout: 2 * patience, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
	}
	level := slog.LevelInfo
	if s.anyPort && !log.Enabled(context.Background(), level) {
		level = slog.LevelWarn // nothing else tells which port it is
	}
	log.Log(context.Background(), level, "serving metrics", "address", s.listener.Addr())
	go func() {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics are no longer served", "why", err)
		}
	}()
}

// Close ends all connections.
func (s *Server) Close() {
	_ = s.http.Close()
	_ = s.listener.Close() // in case it was never served
}

var errSilent = fmt.Errorf("the daemon did not answer within %v", patience)

type health struct{ socket string }

// ServeHTTP connects as a client would. Only the daemon's loop can answer the greeting.
func (h health) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeoutCause(r.Context(), patience, errSilent)
	defer cancel()
	client, err := ctl.Dial(ctx, h.socket)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	client.Close()
	_, _ = io.WriteString(w, "ok\n")
}
