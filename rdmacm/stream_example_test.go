//go:build linux

package rdmacm_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/softhca/softhca/hca"
	"github.com/softhca/softhca/rdmacm"
)

// Streams carry anything that takes a net.Listener and a net.Conn, such as HTTP.
func ExampleListenStream() {
	host, err := hca.Start(nil) // or run hcad, and pass nil for cfg
	if err != nil {
		panic(err)
	}
	defer host.Close()
	cfg := &rdmacm.Config{Socket: host.Socket()}

	listener, err := rdmacm.ListenStream(context.Background(), "127.0.0.1:8080", cfg)
	if err != nil {
		panic(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello from", r.URL.Path)
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return rdmacm.Dial(ctx, addr, cfg) },
	}}
	response, err := client.Get("http://127.0.0.1:8080/rdma")
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		panic(err)
	}
	fmt.Printf("%s", body)
	// Output: hello from /rdma
}
