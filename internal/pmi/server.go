package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
)

// The limits that get_maxes announces. As in C, they count a closing zero byte.
const (
	maxName  = 256
	maxKey   = 64
	maxValue = 1024
)

const (
	// maxPuts bounds what each rank can make the server keep.
	maxPuts   = 1024
	storeName = "job"
)

// Server is the launcher's side for one job, all of whose ranks are on one machine.
type Server struct {
	size    int
	entered func()

	mu      sync.Mutex
	values  map[string]string
	waiting map[int]conn // in the barrier, by rank
}

// Outcome is how far a rank has come when its connection ends.
type Outcome struct {
	// Unfinished says that it called init, and not finalize after that.
	Unfinished bool
	Aborted    bool
	Code       int // of the abort
	// Err says why the server stopped listening to it.
	Err error
}

// NewServer returns a server that calls entered whenever a rank has begun to wait in a barrier.
func NewServer(size int, entered func()) *Server {
	mapping := map[string]string{mappingKey: fmt.Sprintf("(vector,(0,1,%d))", size)}
	return &Server{size: size, entered: entered, values: mapping, waiting: map[int]conn{}}
}

// InBarrier reports whether some ranks wait for the others.
func (s *Server) InBarrier() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting) > 0
}

// Serve answers a rank until it aborts or its connection ends. rw must allow concurrent writes.
func (s *Server) Serve(rank int, rw io.ReadWriter) Outcome {
	c := caller{Server: s, rank: rank, conn: newConn(rw)}
	for !c.Aborted {
		request, err := c.read()
		if errors.Is(err, bufio.ErrTooLong) {
			c.Err = fmt.Errorf("it sent a line of more than %d bytes", maxLine)
		}
		if err != nil {
			break
		}
		if answer := c.answer(request); answer != "" {
			_ = c.write("%s", answer) // a rank that has gone may have left an abort to read
		}
	}
	return c.Outcome
}

// caller is one rank's conversation.
type caller struct {
	*Server
	conn
	Outcome
	rank, puts int
	spawning   bool // it is among the lines of a spawn request
}

func refusal(answer, why string) string { return "cmd=" + answer + " rc=-1 msg=" + why }

// answer returns nothing if no answer is due yet.
func (c *caller) answer(request message) string {
	if c.spawning || request["mcmd"] == "spawn" {
		if c.spawning = c.lines.Text() != "endcmd"; c.spawning {
			return ""
		}
		return refusal("spawn_result", "spawn_is_not_supported")
	}
	switch cmd := request["cmd"]; cmd {
	case "init":
		const answer = "response_to_init pmi_version=1 pmi_subversion=1"
		if request["pmi_version"] != "1" {
			return refusal(answer, "only_PMI-1_is_supported")
		}
		c.Unfinished = true
		return "cmd=" + answer + " rc=0"
	case "get_maxes":
		return fmt.Sprintf("cmd=maxes kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue)
	case "get_appnum":
		return "cmd=appnum appnum=0"
	case "get_universe_size":
		return fmt.Sprint("cmd=universe_size size=", c.size)
	case "get_my_kvsname":
		return "cmd=my_kvsname kvsname=" + storeName
	case "put":
		return c.put(request)
	case "get":
		return c.get(request)
	case "barrier_in":
		return c.enterBarrier()
	case "finalize":
		c.Unfinished = false
		return "cmd=finalize_ack"
	case "abort":
		code, err := strconv.Atoi(request["exitcode"])
		if c.Aborted, c.Code = true, code; err != nil {
			c.Code = 1
		}
		return ""
	case "publish_name", "unpublish_name", "lookup_name":
		return refusal(cmd[:len(cmd)-len("name")]+"result", "there_is_no_name_service")
	}
	return refusal("error", "unknown_command")
}

func (c *caller) put(request message) string {
	key, value := request["key"], request["value"]
	switch {
	case request["kvsname"] != storeName:
		return refusal("put_result", "unknown_kvsname")
	case key == "" || len(key) >= maxKey:
		return refusal("put_result", fmt.Sprintf("a_key_must_have_1_to_%d_bytes", maxKey-1))
	case len(value) >= maxValue:
		return refusal("put_result", fmt.Sprintf("a_value_must_have_at_most_%d_bytes", maxValue-1))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, replaces := c.values[key]; !replaces {
		if c.puts == maxPuts {
			return refusal("put_result", fmt.Sprintf("a_rank_may_put_at_most_%d_keys", maxPuts))
		}
		c.puts++
	}
	c.values[key] = value
	return "cmd=put_result rc=0 msg=success"
}

func (c *caller) get(request message) string {
	if request["kvsname"] != storeName {
		return refusal("get_result", "unknown_kvsname")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	value, found := c.values[request["key"]]
	if !found {
		return refusal("get_result", "no_rank_has_put_that_key")
	}
	return "cmd=get_result rc=0 msg=success value=" + value
}

// enterBarrier leaves the answer to the last rank, so that one that waits can still abort.
func (c *caller) enterBarrier() string {
	var released map[int]conn
	c.mu.Lock()
	_, again := c.waiting[c.rank]
	if c.waiting[c.rank] = c.conn; len(c.waiting) == c.size {
		released, c.waiting = c.waiting, map[int]conn{}
	}
	c.mu.Unlock()
	if again {
		return refusal("error", "this_rank_is_in_the_barrier_already")
	}
	if released == nil {
		c.entered()
	}
	for _, waiter := range released {
		_ = waiter.write("cmd=barrier_out") // the launcher learns by itself of a rank that has gone
	}
	return ""
}
