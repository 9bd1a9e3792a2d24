// Package rig gives tests real daemons, and machines of their own to run them on.
package rig
