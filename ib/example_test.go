package ib_test

import (
	"fmt"

	"github.com/softhca/softhca/ib"
)

// Timer attributes hold the standard's codes, and not times.
func Example() {
	fmt.Println(ib.AckTimeout(14).Duration(), ib.RNRTimer(12).Duration(), ib.MTU1024.Bytes())
	// Output: 67.108864ms 640µs 1024
}

func ExamplePSN_Sub() {
	last := ib.PSN(0xffffff)
	fmt.Println(last.Add(3).Sub(last))
	// Output: 3
}
