// Kvstore is a key-value store whose server takes no part in look-ups. It lays a
// hash table out in registered memory and sleeps; clients search the table with
// RDMA reads. TCP serves only to connect the queue pairs.
//
// From the root of the repository, in three terminals:
//
//	go run ./cmd/hcad
//	go run ./examples/kvstore serve apple=red lime=green
//	go run ./examples/kvstore get lime apple
//
// With no keys, get reads them from standard input, one a line. Its look-ups go on
// working while the server is suspended with Ctrl-Z.
//
// Flags come before the role. With -addr 127.0.0.1:0 the server picks a free port.
package main

import (
	"context"
	"flag"
	"log"

	"github.com/softhca/softhca/verbs"
)

// welcome is the server's answer to a client's Endpoint.
type welcome struct {
	Endpoint verbs.Endpoint
	Table    verbs.RemoteRegion
}

func main() {
	log.SetFlags(0)
	addr := flag.String("addr", "127.0.0.1:18516", "the server's TCP address")
	flag.Parse()
	if role := flag.Arg(0); role != "serve" && role != "get" {
		log.Fatal("usage: kvstore [-addr HOST:PORT] serve KEY=VALUE... | get [KEY...]")
	}
	if err := run(flag.Arg(0), *addr, flag.Args()[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(role, addr string, args []string) error {
	dev, err := verbs.Open(context.Background(), "", nil)
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }()
	pd, err := dev.AllocPD()
	if err != nil {
		return err
	}
	defer func() { _ = pd.Close() }()
	cq, err := dev.CreateCQ(verbs.CQInitAttr{CQE: 1})
	if err != nil {
		return err
	}
	defer func() { _ = cq.Close() }()
	if role == "serve" {
		return serve(pd, cq, addr, args)
	}
	return get(pd, cq, addr, args)
}
