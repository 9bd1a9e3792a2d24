package mpi

// Ibarrier starts a Barrier (MPI_Ibarrier).
func Ibarrier(c *Comm) Request { return c.synchronise(barrierCall).begin() }

// Ibcast starts a [Bcast] (MPI_Ibcast).
func Ibcast[T any](c *Comm, buf []T, root int, datatype ...*Datatype) Request {
	return planBcast(c, buf, root, datatype).begin()
}

// Igather starts a [Gather] (MPI_Igather).
func Igather[T any](c *Comm, send, recv []T, root int) Request {
	return planGather(c, gatherCall, send, recv, blocks{}, root).begin()
}

// Igatherv starts a [Gatherv] (MPI_Igatherv).
func Igatherv[T any](c *Comm, send, recv []T, counts, offsets []int, root int) Request {
	return planGather(c, gathervCall, send, recv, varied(counts, offsets), root).begin()
}

// Iscatter starts a [Scatter] (MPI_Iscatter).
func Iscatter[T any](c *Comm, send, recv []T, root int) Request {
	return planScatter(c, scatterCall, send, blocks{}, recv, root).begin()
}

// Iscatterv starts a [Scatterv] (MPI_Iscatterv).
func Iscatterv[T any](c *Comm, send []T, counts, offsets []int, recv []T, root int) Request {
	return planScatter(c, scattervCall, send, varied(counts, offsets), recv, root).begin()
}

// Iallgather starts an [Allgather] (MPI_Iallgather).
func Iallgather[T any](c *Comm, send, recv []T) Request {
	return planAllgather(c, allgatherCall, send, recv, blocks{}).begin()
}

// Iallgatherv starts an [Allgatherv] (MPI_Iallgatherv).
func Iallgatherv[T any](c *Comm, send, recv []T, counts, offsets []int) Request {
	return planAllgather(c, allgathervCall, send, recv, varied(counts, offsets)).begin()
}

// Ialltoall starts an [Alltoall] (MPI_Ialltoall).
func Ialltoall[T any](c *Comm, send, recv []T) Request {
	return planAlltoall(c, alltoallCall, send, blocks{}, recv, blocks{}).begin()
}

// Ialltoallv starts an [Alltoallv] (MPI_Ialltoallv).
func Ialltoallv[T any](c *Comm, send []T, sendCounts, sendOffsets []int, recv []T, recvCounts, recvOffsets []int) Request {
	return planAlltoall(c, alltoallvCall, send, varied(sendCounts, sendOffsets), recv, varied(recvCounts, recvOffsets)).begin()
}

// Ialltoallw starts an [Alltoallw] (MPI_Ialltoallw).
func Ialltoallw[T any](c *Comm, send []T, sendTypes []*Datatype, recv []T, recvTypes []*Datatype) Request {
	return planAlltoallw(c, send, sendTypes, recv, recvTypes).begin()
}

// Ireduce starts a [Reduce] (MPI_Ireduce).
func Ireduce[T any](c *Comm, send, recv []T, op Op[T], root int) Request {
	return planReduce(c, send, recv, op, root).begin()
}

// Iallreduce starts an [Allreduce] (MPI_Iallreduce).
func Iallreduce[T any](c *Comm, send, recv []T, op Op[T]) Request {
	return planAllreduce(c, allreduceCall, send, recv, op, false).begin()
}

// IreduceScatter starts a [ReduceScatter] (MPI_Ireduce_scatter).
func IreduceScatter[T any](c *Comm, send, recv []T, counts []int, op Op[T]) Request {
	return planReduceScatter(c, reduceScatterCall, send, recv, varied(counts, nil), op).begin()
}

// IreduceScatterBlock starts a [ReduceScatterBlock] (MPI_Ireduce_scatter_block).
func IreduceScatterBlock[T any](c *Comm, send, recv []T, op Op[T]) Request {
	return planReduceScatter(c, reduceScatterBlockCall, send, recv, blocks{}, op).begin()
}

// Iscan starts a [Scan] (MPI_Iscan).
func Iscan[T any](c *Comm, send, recv []T, op Op[T]) Request {
	return planScan(c, scanCall, send, recv, op).begin()
}

// Iexscan starts an [Exscan] (MPI_Iexscan).
func Iexscan[T any](c *Comm, send, recv []T, op Op[T]) Request {
	return planScan(c, exscanCall, send, recv, op).begin()
}
