// Package strict tests strict mode with small programs. The buggy ones pass on a plain
// daemon and are caught on a strict one, and the correct ones pass on both.
package strict
