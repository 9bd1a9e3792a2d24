package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"

	"github.com/softhca/softhca/verbs"
)

func serve(pd *verbs.PD, cq *verbs.CQ, addr string, entries []string) error {
	// Clients can read the table, and nothing more.
	table, err := pd.AllocMR((2*len(entries)+1)*slotSize, verbs.AccessRemoteRead)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := insert(table.Bytes(), entry); err != nil {
			return err
		}
	}

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			if err := admit(conn, pd, cq, table); err != nil {
				log.Printf("client %v: %v", conn.RemoteAddr(), err)
			}
		}()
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
