package mpi

// Barrier returns once all ranks have called it (MPI_Barrier).
func Barrier(c *Comm) error { return c.synchronise(barrierCall).run() }

// Bcast copies the root's buf, or what a datatype picks of it, to all other ranks (MPI_Bcast).
func Bcast[T any](c *Comm, buf []T, root int, datatype ...*Datatype) error {
	return planBcast(c, buf, root, datatype).run()
}

// Gather puts each rank's send into the root's recv, in the order of ranks (MPI_Gather).
// recv matters only at the root, whose send is nil or the same as recv if its block is in place.
func Gather[T any](c *Comm, send, recv []T, root int) error {
	return planGather(c, gatherCall, send, recv, blocks{}, root).run()
}

// Gatherv is Gather for blocks of the root's counts at its offsets (MPI_Gatherv).
// With nil offsets the blocks follow each other.
func Gatherv[T any](c *Comm, send, recv []T, counts, offsets []int, root int) error {
	return planGather(c, gathervCall, send, recv, varied(counts, offsets), root).run()
}

// Scatter gives each rank's recv its block of the root's send (MPI_Scatter).
// send matters only at the root, whose recv is nil or the same as send to leave its block in place.
func Scatter[T any](c *Comm, send, recv []T, root int) error {
	return planScatter(c, scatterCall, send, blocks{}, recv, root).run()
}

// Scatterv is Scatter for blocks of the root's counts at its offsets (MPI_Scatterv).
// With nil offsets the blocks follow each other.
func Scatterv[T any](c *Comm, send []T, counts, offsets []int, recv []T, root int) error {
	return planScatter(c, scattervCall, send, varied(counts, offsets), recv, root).run()
}

// Allgather is Gather to all ranks (MPI_Allgather).
// In place, send is nil or the same as recv, at all ranks that have a block.
func Allgather[T any](c *Comm, send, recv []T) error {
	return planAllgather(c, allgatherCall, send, recv, blocks{}).run()
}

// Allgatherv is Gatherv to all ranks (MPI_Allgatherv).
func Allgatherv[T any](c *Comm, send, recv []T, counts, offsets []int) error {
	return planAllgather(c, allgathervCall, send, recv, varied(counts, offsets)).run()
}

// Alltoall gives block j of rank i's send to block i of rank j's recv (MPI_Alltoall).
// In place, send is nil or the same as recv, at all ranks.
func Alltoall[T any](c *Comm, send, recv []T) error {
	return planAlltoall(c, alltoallCall, send, blocks{}, recv, blocks{}).run()
}

// Alltoallv is Alltoall for blocks of given counts at given offsets (MPI_Alltoallv).
// With nil offsets the blocks follow each other. In place, send and sendCounts are nil.
func Alltoallv[T any](c *Comm, send []T, sendCounts, sendOffsets []int, recv []T, recvCounts, recvOffsets []int) error {
	return planAlltoall(c, alltoallvCall, send, varied(sendCounts, sendOffsets), recv, varied(recvCounts, recvOffsets)).run()
}

// Alltoallw is Alltoall in which a datatype picks each rank's block out of the whole buffer (MPI_Alltoallw).
// A nil datatype picks nothing. In place, send and sendTypes are nil.
func Alltoallw[T any](c *Comm, send []T, sendTypes []*Datatype, recv []T, recvTypes []*Datatype) error {
	return planAlltoallw(c, send, sendTypes, recv, recvTypes).run()
}

// Reduce combines all ranks' send, element by element, into the root's recv (MPI_Reduce).
// In place, send is nil or the same as recv. Other ranks' recv is not written, and their send may be nil only if all ranks are in place.
func Reduce[T any](c *Comm, send, recv []T, op Op[T], root int) error {
	return planReduce(c, send, recv, op, root).run()
}

// Allreduce is Reduce to all ranks, which all get the same bits (MPI_Allreduce). It is in place at all ranks or at none.
func Allreduce[T any](c *Comm, send, recv []T, op Op[T]) error {
	return planAllreduce(c, allreduceCall, send, recv, op, true).run()
}

// ReduceScatter is Reduce, of whose result each rank gets the next block of its count (MPI_Reduce_scatter).
// In place, that comes to the start of the buffer.
func ReduceScatter[T any](c *Comm, send, recv []T, counts []int, op Op[T]) error {
	return planReduceScatter(c, reduceScatterCall, send, recv, varied(counts, nil), op).run()
}

// ReduceScatterBlock is ReduceScatter with equal blocks (MPI_Reduce_scatter_block). It is in place at all ranks or at none.
func ReduceScatterBlock[T any](c *Comm, send, recv []T, op Op[T]) error {
	return planReduceScatter(c, reduceScatterBlockCall, send, recv, blocks{}, op).run()
}

// Scan gives each rank the reduction of the ranks up to itself (MPI_Scan).
func Scan[T any](c *Comm, send, recv []T, op Op[T]) error {
	return planScan(c, scanCall, send, recv, op).run()
}

// Exscan gives each rank the reduction of the ranks below itself (MPI_Exscan).
// Rank 0's recv stays as it is.
func Exscan[T any](c *Comm, send, recv []T, op Op[T]) error {
	return planScan(c, exscanCall, send, recv, op).run()
}
