//go:build race

package verbs

import "sync"

// The race detector cannot see the ordering that passes through shared mappings
// and other processes, and would blame correct programs. So in race builds every
// post holds this lock, and whoever sees a post's effect takes it afterwards.
var raceOrder sync.Mutex

func raceBegin() { raceOrder.Lock() }
func raceEnd()   { raceOrder.Unlock() }

func raceObserve() {
	raceBegin()
	raceEnd()
}
