package mpi

// BarrierInit returns a persistent request for a Barrier (MPI_Barrier_init). Like all of its kind, it is made
// by all ranks in the same order as other collectives, and can then be started in any order.
func BarrierInit(c *Comm) (Request, error) { return c.synchronise(barrierCall).persist() }

// BcastInit returns a persistent request for a [Bcast] (MPI_Bcast_init).
func BcastInit[T any](c *Comm, buf []T, root int, datatype ...*Datatype) (Request, error) {
	return planBcast(c, buf, root, datatype).persist()
}

// GatherInit returns a persistent request for a [Gather] (MPI_Gather_init).
func GatherInit[T any](c *Comm, send, recv []T, root int) (Request, error) {
	return planGather(c, gatherCall, send, recv, blocks{}, root).persist()
}

// GathervInit returns a persistent request for a [Gatherv] (MPI_Gatherv_init).
func GathervInit[T any](c *Comm, send, recv []T, counts, offsets []int, root int) (Request, error) {
	return planGather(c, gathervCall, send, recv, varied(counts, offsets), root).persist()
}

// ScatterInit returns a persistent request for a [Scatter] (MPI_Scatter_init).
func ScatterInit[T any](c *Comm, send, recv []T, root int) (Request, error) {
	return planScatter(c, scatterCall, send, blocks{}, recv, root).persist()
}

// ScattervInit returns a persistent request for a [Scatterv] (MPI_Scatterv_init).
func ScattervInit[T any](c *Comm, send []T, counts, offsets []int, recv []T, root int) (Request, error) {
	return planScatter(c, scattervCall, send, varied(counts, offsets), recv, root).persist()
}

// AllgatherInit returns a persistent request for an [Allgather] (MPI_Allgather_init).
func AllgatherInit[T any](c *Comm, send, recv []T) (Request, error) {
	return planAllgather(c, allgatherCall, send, recv, blocks{}).persist()
}

// AllgathervInit returns a persistent request for an [Allgatherv] (MPI_Allgatherv_init).
func AllgathervInit[T any](c *Comm, send, recv []T, counts, offsets []int) (Request, error) {
	return planAllgather(c, allgathervCall, send, recv, varied(counts, offsets)).persist()
}

// AlltoallInit returns a persistent request for an [Alltoall] (MPI_Alltoall_init).
func AlltoallInit[T any](c *Comm, send, recv []T) (Request, error) {
	return planAlltoall(c, alltoallCall, send, blocks{}, recv, blocks{}).persist()
}

// AlltoallvInit returns a persistent request for an [Alltoallv] (MPI_Alltoallv_init).
func AlltoallvInit[T any](c *Comm, send []T, sendCounts, sendOffsets []int, recv []T, recvCounts, recvOffsets []int) (Request, error) {
	return planAlltoall(c, alltoallvCall, send, varied(sendCounts, sendOffsets), recv, varied(recvCounts, recvOffsets)).persist()
}

// AlltoallwInit returns a persistent request for an [Alltoallw] (MPI_Alltoallw_init).
func AlltoallwInit[T any](c *Comm, send []T, sendTypes []*Datatype, recv []T, recvTypes []*Datatype) (Request, error) {
	return planAlltoallw(c, send, sendTypes, recv, recvTypes).persist()
}

// ReduceInit returns a persistent request for a [Reduce] (MPI_Reduce_init).
func ReduceInit[T any](c *Comm, send, recv []T, op Op[T], root int) (Request, error) {
	return planReduce(c, send, recv, op, root).persist()
}

// AllreduceInit returns a persistent request for an [Allreduce] (MPI_Allreduce_init).
func AllreduceInit[T any](c *Comm, send, recv []T, op Op[T]) (Request, error) {
	return planAllreduce(c, allreduceCall, send, recv, op, false).persist()
}

// ReduceScatterInit returns a persistent request for a [ReduceScatter] (MPI_Reduce_scatter_init).
func ReduceScatterInit[T any](c *Comm, send, recv []T, counts []int, op Op[T]) (Request, error) {
	return planReduceScatter(c, reduceScatterCall, send, recv, varied(counts, nil), op).persist()
}

// ReduceScatterBlockInit returns a persistent request for a [ReduceScatterBlock] (MPI_Reduce_scatter_block_init).
func ReduceScatterBlockInit[T any](c *Comm, send, recv []T, op Op[T]) (Request, error) {
	return planReduceScatter(c, reduceScatterBlockCall, send, recv, blocks{}, op).persist()
}

// ScanInit returns a persistent request for a [Scan] (MPI_Scan_init).
func ScanInit[T any](c *Comm, send, recv []T, op Op[T]) (Request, error) {
	return planScan(c, scanCall, send, recv, op).persist()
}

// ExscanInit returns a persistent request for an [Exscan] (MPI_Exscan_init).
func ExscanInit[T any](c *Comm, send, recv []T, op Op[T]) (Request, error) {
	return planScan(c, exscanCall, send, recv, op).persist()
}
