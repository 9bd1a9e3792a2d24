//go:build !race

package verbs

func raceBegin()   {}
func raceEnd()     {}
func raceObserve() {}
