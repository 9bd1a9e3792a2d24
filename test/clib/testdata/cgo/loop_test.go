package loop

import (
	"bytes"
	"sync"
	"testing"
)

func TestCopy(t *testing.T) {
	var all sync.WaitGroup
	for i := range 4 {
		all.Add(1)
		go func() {
			defer all.Done()
			from, to := bytes.Repeat([]byte{byte(i + 1)}, 1000), make([]byte, 1000)
			if err := Copy(to, from); err != nil || !bytes.Equal(to, from) {
				t.Errorf("the copy starts %v: %v", to[:4], err)
			}
		}()
	}
	all.Wait()
}
