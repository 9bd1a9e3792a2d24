package show

import "github.com/softhca/softhca/internal/ctl"

// Faults returns a table of rules.
func Faults(rules []ctl.FaultReport) string {
	t := newTable("ID STATE STRUCK RULE")
	for _, r := range rules {
		t.row(r.ID, r.State, r.Struck, r.Rule)
	}
	return t.String()
}
