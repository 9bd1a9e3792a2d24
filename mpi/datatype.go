package mpi

import (
	"encoding/binary"
	"math"
	"slices"
)

// Datatype picks elements out of a buffer, in an order (a derived MPI_Datatype). A call that
// is given one moves just those. The two ends of a message need not use the same.
//
// It needs no commit and no free. If its arguments are bad, the calls that use it fail.
type Datatype struct {
	blocks        []block
	count, extent int
	err           error
}

// block is consecutive elements.
type block struct{ offset, length int }

// maxBlocks bounds a datatype's own memory to 1 GiB.
const maxBlocks = 1 << 26

func (d *Datatype) add(offset, length int) {
	last := len(d.blocks) - 1
	switch {
	case offset < 0 || length < 0 || offset > math.MaxInt/2 || length > math.MaxInt/2-d.count:
		d.err = invalid("a datatype has a block of %d elements at %d; neither may be negative, and slicing the buffer moves the start", length, offset)
	case length == 0:
		return
	case last >= 0 && d.blocks[last].offset+d.blocks[last].length == offset:
		d.blocks[last].length += length
	case len(d.blocks) >= maxBlocks:
		d.err = invalid("a datatype has more than %d blocks", maxBlocks)
	default:
		d.blocks = append(d.blocks, block{offset, length})
	}
	d.count, d.extent = d.count+length, max(d.extent, offset+length)
}

// Vector picks count blocks of blockLength elements, whose starts are stride apart (MPI_Type_vector).
// Column j of a matrix m with rows of n is m[j:] with Vector(rows, 1, n).
func Vector(count, blockLength, stride int) *Datatype {
	d := new(Datatype)
	if count < 0 || count > maxBlocks {
		d.err = invalid("a vector's count is %d; it must be 0 to %d", count, maxBlocks)
	}
	for i := 0; i < count && d.err == nil; i++ {
		d.add(i*stride, blockLength)
	}
	return d
}

// Indexed picks blocks of the given lengths at the given offsets (MPI_Type_indexed).
func Indexed(blockLengths, offsets []int) *Datatype {
	d := new(Datatype)
	if len(blockLengths) != len(offsets) {
		d.err = invalid("an indexed datatype has %d lengths and %d offsets", len(blockLengths), len(offsets))
	}
	for i := 0; i < len(offsets) && d.err == nil; i++ {
		d.add(offsets[i], blockLengths[i])
	}
	return d
}

// Subarray picks a box of subsizes at starts out of an array of sizes, whose last index
// runs fastest (MPI_Type_create_subarray). A halo face is a box that is 1 thick.
func Subarray(sizes, subsizes, starts []int) *Datatype {
	d, last := new(Datatype), len(sizes)-1
	if last < 0 || len(subsizes) != len(sizes) || len(starts) != len(sizes) {
		d.err = invalid("a subarray has %d sizes, %d subsizes and %d starts; it needs one of each for every dimension", len(sizes), len(subsizes), len(starts))
		return d
	}
	for i, size := range sizes {
		if starts[i] < 0 || subsizes[i] < 0 || subsizes[i] > size-starts[i] {
			d.err = invalid("in dimension %d, a subarray of %d at %d does not fit the size, %d", i, subsizes[i], starts[i], size)
		}
	}
	var fill func(dimension, offset int)
	fill = func(dimension, offset int) {
		if offset = offset*sizes[dimension] + starts[dimension]; dimension == last {
			d.add(offset, subsizes[last])
			return
		}
		for i := 0; i < subsizes[dimension] && d.err == nil; i++ {
			fill(dimension+1, offset+i)
		}
	}
	if d.err == nil && !slices.Contains(subsizes, 0) {
		fill(0, 0)
	}
	return d
}

// Count returns how many elements it picks.
func (d *Datatype) Count() int { return d.count }

// buffer is a user's memory, as a call is to see it.
type buffer struct {
	bytes    []byte
	element  *element
	datatype *Datatype // nil for all of it
}

func bufferOf[T any](s []T) buffer { return buffer{bytes: bytesOf(s), element: elementOf[T]()} }

// narrow applies a call's optional datatype, and checks the buffer.
func (b *buffer) narrow(datatypes []*Datatype) error {
	switch {
	case b.element.err != nil:
		return b.element.err
	case len(datatypes) > 1:
		return invalid("a call takes one datatype, and was given %d", len(datatypes))
	case len(datatypes) == 0 || datatypes[0] == nil:
		return nil
	}
	switch d, size := datatypes[0], b.element.size; {
	case d.err != nil:
		return d.err
	case d.extent > len(b.bytes)/size:
		return invalid("the datatype reaches element %d, and the buffer has only %d", d.extent-1, len(b.bytes)/size)
	case len(d.blocks) == 0:
		b.bytes = nil
	case len(d.blocks) == 1:
		b.bytes = b.bytes[d.blocks[0].offset*size : d.extent*size]
	default:
		b.datatype = d
	}
	return nil
}

// size returns the bytes that a message of b has.
func (b *buffer) size() int {
	if b.datatype != nil {
		return b.datatype.count * b.element.size
	}
	return len(b.bytes)
}

func (b *buffer) pack(packed []byte) {
	if b.datatype == nil {
		copy(packed, b.bytes)
		return
	}
	for _, k := range b.datatype.blocks {
		packed = packed[move(packed, b.bytes[k.offset*b.element.size:][:k.length*b.element.size]):]
	}
}

// unpack fills as much of b as packed holds.
func (b *buffer) unpack(packed []byte) {
	if b.datatype == nil {
		copy(b.bytes, packed)
		return
	}
	for _, k := range b.datatype.blocks {
		packed = packed[move(b.bytes[k.offset*b.element.size:][:k.length*b.element.size], packed):]
	}
}

// move is copy, without a call for the one word that each block of a column has.
func move(to, from []byte) int {
	if min(len(to), len(from)) == 8 {
		binary.NativeEndian.PutUint64(to, binary.NativeEndian.Uint64(from))
		return 8
	}
	return copy(to, from)
}
