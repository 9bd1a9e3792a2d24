package ctl

import "context"

// AllFaults, as the Handle of OpRemoveFault, removes every rule.
const AllFaults = 0

// The states of a fault.
const (
	FaultWaiting = "waiting"
	FaultActive  = "active"
	FaultOver    = "over"
)

// Faults are a daemon's rules, oldest first, and the seed that decides for them.
type Faults struct {
	Seed  uint64        `json:"seed"`
	Rules []FaultReport `json:"rules"`
}

// FaultReport is one rule.
type FaultReport struct {
	ID     uint32 `json:"id"`
	Rule   string `json:"rule"`
	State  string `json:"state"`
	Struck uint64 `json:"struck"`
	Seed   uint64 `json:"seed,string"` // the daemon's; as a number, many readers of JSON would round it
}

// AddFault gives the daemon at path a rule, and returns its number.
func AddFault(ctx context.Context, path, rule string) (uint32, error) {
	var added Handle
	err := Briefly(ctx, path, func(c *Client) error { return c.Call(OpAddFault, Text(rule), &added) })
	return added.Handle, err
}

// RemoveFault ends a rule, or AllFaults.
func RemoveFault(ctx context.Context, path string, id uint32) error {
	return Briefly(ctx, path, func(c *Client) error { return c.Call(OpRemoveFault, Handle{Handle: id}) })
}

// ListFaults asks the daemon at path for its Faults.
func ListFaults(ctx context.Context, path string) (*Faults, error) {
	faults := new(Faults)
	return faults, Ask(ctx, path, OpListFaults, nil, faults)
}
