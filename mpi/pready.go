package mpi

// partitions returns the task of a partitioned request that sends, or receives, or else nil.
func (r Request) partitions(sends bool) *partitioned {
	if !r.isNull() {
		if t, is := r.op.task.(*partitioned); is && t.sends == sends {
			return t
		}
	}
	return nil
}

func (t *partitioned) check(partition int) error {
	if uint(partition) >= uint(len(t.marked)) {
		return invalid("the partition is %d, and the request has %d", partition, len(t.marked))
	}
	return nil
}

// mark marks all of some partitions as ready, or none.
func (t *partitioned) mark(partitions []int) error {
	for i, partition := range partitions {
		err := t.check(partition)
		if err == nil && t.marked[partition] {
			err = invalid("partition %d has been marked ready already", partition)
		}
		if err != nil {
			for _, earlier := range partitions[:i] {
				t.marked[earlier] = false
			}
			return err
		}
		t.marked[partition] = true
	}
	t.queue = append(t.queue, partitions...)
	return nil
}

var errNotPsend = invalid("Pready needs a request from PsendInit that has been started")

// Pready says that partitions of a started PsendInit may be sent (MPI_Pready, and its list and range forms).
func (r Request) Pready(partitions ...int) error {
	if r.engine == nil {
		return errNotPsend
	}
	e := r.engine
	e.lock()
	defer e.unlock()
	t := r.partitions(true)
	switch {
	case e.err != nil:
		return e.err
	case t == nil || !r.op.active:
		return errNotPsend
	}
	if err := t.mark(partitions); err != nil {
		return err
	}
	e.progress(true)
	e.nudge()
	return e.err
}

// Parrived reports whether a partition of a PrecvInit may be read (MPI_Parrived). All may while the request is inactive.
func (r Request) Parrived(partition int) (bool, error) {
	if r.engine == nil {
		return true, nil
	}
	e := r.engine
	e.lock()
	defer e.unlock()
	t := r.partitions(false)
	switch {
	case e.err != nil:
		return false, e.err
	case t == nil:
		return false, invalid("Parrived needs a request from PrecvInit")
	}
	err := t.check(partition)
	arrived := func() bool { return r.complete() || t.arrived(partition) }
	if err == nil && !arrived() {
		err = e.poll()
	}
	if err != nil {
		return false, err
	}
	return t.refusal == nil && arrived(), t.refusal
}
