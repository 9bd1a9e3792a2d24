// Package keeper sees to it that "hcad exec" leaves no process and no file behind, however it ends.
//
// A process that is killed cannot clean up, so there are two, and either cleans up after the other:
//
//	hcad exec, with the daemon ──▶ keeper ──▶ command ──▶ whatever that starts
//
// The keeper adopts orphans, so no descendant gets out of its sight. The command stays in the
// process group of "hcad exec", so that a terminal treats the two as any pipeline. The keeper
// leaves that group and its session, so that it survives their killing and changes nothing in job control.
// It can leave only after it has forked. Its child therefore begins as a starter, which waits
// until the keeper and the daemon are ready, and then becomes the command.
package keeper
