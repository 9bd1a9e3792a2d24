// Pingpong bounces messages between two processes with send and receive, in the
// manner of ibv_rc_pingpong. TCP serves only to swap the two endpoints.
//
// From the root of the repository, in three terminals:
//
//	go run ./cmd/hcad
//	go run ./examples/pingpong server
//	go run ./examples/pingpong client
//
// Flags come before the role. With -addr 127.0.0.1:0 the server picks a free port.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/softhca/softhca/verbs"
)

func main() {
	log.SetFlags(0)
	addr := flag.String("addr", "127.0.0.1:18515", "the server's TCP address")
	rounds := flag.Int("n", 1000, "how many round trips the client makes")
	flag.Parse()
	if role := flag.Arg(0); flag.NArg() != 1 || role != "server" && role != "client" || *rounds < 1 {
		log.Fatal("usage: pingpong [-addr HOST:PORT] [-n ROUNDS] server|client")
	}
	if err := run(flag.Arg(0), *addr, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(role, addr string, rounds int) error {
	dev, err := verbs.Open(context.Background(), "", nil)
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }()
	e, err := newEnd(dev)
	if err != nil {
		return err
	}
	defer func() { _ = e.close() }()
	if role == "server" {
		return server(e, addr)
	}
	return client(e, addr, rounds)
}

// server echoes one client's messages, until an empty one says goodbye.
func server(e *end, addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	fmt.Println("listening on", listener.Addr())
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, err := connect(e, conn)
	if err != nil {
		return err
	}

	for count := 0; ; count++ {
		message, err := e.receive(ctx)
		if err != nil {
			return err
		}
		if len(message) == 0 {
			fmt.Printf("echoed %d messages\n", count)
			return nil
		}
		if err := e.send(ctx, message); err != nil {
			return err
		}
	}
}

func client(e *end, addr string, rounds int) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, err := connect(e, conn)
	if err != nil {
		return err
	}

	ping, start := make([]byte, messageSize), time.Now()
	rand.Read(ping)
	for round := range rounds {
		ping[round%len(ping)]++ // so that a stale echo shows
		if err := e.send(ctx, ping); err != nil {
			return err
		}
		pong, err := e.receive(ctx)
		if err != nil {
			return err
		}
		if !bytes.Equal(pong, ping) {
			return fmt.Errorf("round %d: the echo differs from what was sent", round)
		}
	}
	fmt.Printf("%d round trips of %d B verified, %v each\n", rounds, messageSize, time.Since(start)/time.Duration(rounds))
	// The server hangs up as soon as it has this, so that must not end the wait.
	return e.send(context.WithoutCancel(ctx), nil)
}

// connect swaps endpoints over conn. The context that it returns ends when the peer
// hangs up: a queue pair that only waits to receive never learns of that by itself.
func connect(e *end, conn net.Conn) (context.Context, error) {
	if err := json.NewEncoder(conn).Encode(e.qp.Endpoint()); err != nil {
		return nil, err
	}
	var peer verbs.Endpoint
	in := json.NewDecoder(conn)
	if err := in.Decode(&peer); err != nil {
		return nil, fmt.Errorf("read the peer's endpoint: %w", err)
	}
	if err := e.connect(peer); err != nil {
		return nil, err
	}
	// Nobody sends before both ends are connected.
	var ready bool
	if err := errors.Join(json.NewEncoder(conn).Encode(true), in.Decode(&ready)); err != nil {
		return nil, fmt.Errorf("wait for the peer to connect: %w", err)
	}

	ctx, cancel := context.WithCancelCause(context.Background())
	go func() { cancel(fmt.Errorf("the peer hung up: %w", in.Decode(new(any)))) }()
	return ctx, nil
}
