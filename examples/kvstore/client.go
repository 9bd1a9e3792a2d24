package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"

	"github.com/softhca/softhca/verbs"
)

type client struct {
	qp    *verbs.QP
	cq    *verbs.CQ
	slot  *verbs.MR // where reads land
	table verbs.RemoteRegion
}

func get(pd *verbs.PD, cq *verbs.CQ, addr string, keys []string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	c, err := newClient(conn, pd, cq)
	if err != nil {
		return err
	}
	defer func() { _, _ = c.qp.Close(), c.slot.Close() }()

	for _, key := range keys {
		if err := c.lookUp(key); err != nil {
			return err
		}
	}
	lines := bufio.NewScanner(os.Stdin)
	for len(keys) == 0 && lines.Scan() {
		if err := c.lookUp(lines.Text()); err != nil {
			return err
		}
	}
	return lines.Err()
}

func newClient(conn net.Conn, pd *verbs.PD, cq *verbs.CQ) (*client, error) {
	slot, err := pd.AllocMR(slotSize, verbs.AccessLocalWrite)
	if err != nil {
		return nil, err
	}
	qp, err := pd.CreateQP(verbs.QPInitAttr{Type: verbs.RC, SendCQ: cq, RecvCQ: cq})
	if err != nil {
		return nil, err
	}
	if err := json.NewEncoder(conn).Encode(qp.Endpoint()); err != nil {
		return nil, err
	}
	var server welcome
	if err := json.NewDecoder(conn).Decode(&server); err != nil {
		return nil, fmt.Errorf("read the server's welcome: %w", err)
	}
	return &client{qp: qp, cq: cq, slot: slot, table: server.Table}, qp.Connect(server.Endpoint, nil)
}

func (c *client) lookUp(key string) error {
	_, value, found, err := find(key, int(c.table.Length), c.readSlot)
	switch {
	case err != nil:
		return err
	case found:
		fmt.Printf("%s=%s\n", key, value)
	default:
		fmt.Printf("%s is not there\n", key)
	}
	return nil
}

func (c *client) readSlot(offset int) ([]byte, error) {
	if _, err := c.qp.PostSend(verbs.SendWR{
		Opcode: verbs.OpRDMARead,
		Flags:  verbs.SendSignaled,
		SGList: []verbs.SGE{c.slot.SGE(0, slotSize)},
		Remote: c.table.At(uint64(offset)),
	}); err != nil {
		return nil, err
	}
	var wc [1]verbs.WC
	if _, err := c.cq.Wait(context.Background(), wc[:]); err != nil {
		return nil, err
	}
	if err := wc[0].Err(); err != nil {
		return nil, cmp.Or(c.qp.Explain(), err) // the status says what; Explain says why
	}
	return c.slot.Bytes(), nil
}
