package pmi

import (
	"fmt"
	"io"
	"sync"
)

// Client is a process's connection to its launcher. It is safe for concurrent use.
type Client struct {
	mu    sync.Mutex
	conn  conn
	store string
}

// NewClient greets the launcher.
func NewClient(rw io.ReadWriter) (*Client, error) {
	c := &Client{conn: newConn(rw)}
	if _, err := c.call("response_to_init", "cmd=init pmi_version=1 pmi_subversion=1"); err != nil {
		return nil, err
	}
	reply, err := c.call("my_kvsname", "cmd=get_my_kvsname")
	c.store = reply["kvsname"]
	return c, err
}

func (c *Client) call(answer, format string, args ...any) (message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.conn.write(format, args...)
	var reply message
	if err == nil {
		reply, err = c.conn.read()
	}
	switch rc := reply["rc"]; {
	case err != nil:
		return nil, fmt.Errorf("the launcher has gone, or does not speak PMI-1: %w", err)
	case reply["cmd"] != answer || rc != "" && rc != "0":
		return nil, fmt.Errorf("the launcher answered %q with %q", fmt.Sprintf(format, args...), c.conn.lines.Text())
	}
	return reply, nil
}

// Put publishes a value, which all can get after the next Barrier. Neither may hold a space or an equals sign.
func (c *Client) Put(key, value string) error {
	_, err := c.call("put_result", "cmd=put kvsname=%s key=%s value=%s", c.store, key, value)
	return err
}

// Get returns what a process has published.
func (c *Client) Get(key string) (string, error) {
	reply, err := c.call("get_result", "cmd=get kvsname=%s key=%s", c.store, key)
	return reply["value"], err
}

// Barrier returns once all processes have called it.
func (c *Client) Barrier() error {
	_, err := c.call("barrier_out", "cmd=barrier_in")
	return err
}

// Finalize says that the process is about to end in good order.
func (c *Client) Finalize() error {
	_, err := c.call("finalize_ack", "cmd=finalize")
	return err
}

// Abort asks the launcher to end the job. It does not wait, even for another call.
func (c *Client) Abort(status int) { _ = c.conn.write("cmd=abort exitcode=%d", status) }
