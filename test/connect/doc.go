// Package connect tests package rdmacm through its API: on one host, and between two over UDP.
package connect
