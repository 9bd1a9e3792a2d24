// Package stock runs the distribution's own RDMA tools on the C libraries.
package stock
