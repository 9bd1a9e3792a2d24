package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"sync"

	"github.com/softhca/softhca/verbs"
)

func serve(pd *verbs.PD, cq *verbs.CQ, addr string, entries []string) error {
	// Clients can read the table, and nothing more.
	table, err := pd.AllocMR((2*len(entries)+1)*slotSize, verbs.AccessRemoteRead)
	if err != nil {
		return err
	}
	defer func() { _ = table.Close() }()
	for _, entry := range entries {
		if err := insert(table.Bytes(), entry); err != nil {
			return err
		}
	}

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	// Ctrl-C hangs up on all clients, whose queue pairs must close before the rest can.
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	fmt.Println("listening on", listener.Addr())
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		clients.Go(func() {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			if err := admit(conn, pd, cq, table); err != nil && ctx.Err() == nil {
				log.Printf("client %v: %v", conn.RemoteAddr(), err)
			}
		})
	}
}

// admit gives a client a queue pair, for as long as it stays connected.
func admit(conn net.Conn, pd *verbs.PD, cq *verbs.CQ, table *verbs.MR) error {
	defer func() { _ = conn.Close() }()
	var peer verbs.Endpoint
	if err := json.NewDecoder(conn).Decode(&peer); err != nil {
		return err
	}
	qp, err := pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq})
	if err != nil {
		return err
	}
	defer func() { _ = qp.Close() }()
	if err := qp.Connect(peer, nil); err != nil {
		return err
	}
	if err := json.NewEncoder(conn).Encode(welcome{qp.Endpoint(), table.Remote()}); err != nil {
		return err
	}
	// Sleep. Reads need no receive, and give this end no completion.
	_, err = io.Copy(io.Discard, conn)
	return err
}
