package mpi

import (
	"fmt"
	"hash/crc32"
	"reflect"
	"sync"
	"unsafe"
)

// signature says what a buffer's elements are made of. It is the reflect.Kind of a type with
// only one kind of field, so that [2]float64 matches float64, and otherwise a hash of its layout.
type signature uint16

const firstMixed signature = 32

func (s signature) String() string {
	if s < firstMixed {
		return reflect.Kind(s).String()
	}
	return fmt.Sprintf("a struct (layout %#x)", uint16(s))
}

// element describes the type of a buffer's elements.
type element struct {
	size      int
	signature signature
	padded    bool
	err       error // why it cannot be sent
}

var (
	byteElement    = describe(reflect.TypeFor[byte]())
	intElement     = describe(reflect.TypeFor[int]())
	int32Element   = describe(reflect.TypeFor[int32]())
	int64Element   = describe(reflect.TypeFor[int64]())
	uint64Element  = describe(reflect.TypeFor[uint64]())
	float32Element = describe(reflect.TypeFor[float32]())
	float64Element = describe(reflect.TypeFor[float64]())
	otherElements  sync.Map // by reflect.Type
)

func elementOf[T any]() *element {
	switch any((*T)(nil)).(type) {
	case *byte:
		return byteElement
	case *int:
		return intElement
	case *int32:
		return int32Element
	case *int64:
		return int64Element
	case *uint64:
		return uint64Element
	case *float32:
		return float32Element
	case *float64:
		return float64Element
	}
	t := reflect.TypeFor[T]()
	known, found := otherElements.Load(t)
	if !found {
		known, _ = otherElements.LoadOrStore(t, describe(t))
	}
	return known.(*element)
}

func describe(t reflect.Type) *element {
	el := &element{size: max(int(t.Size()), 1)}
	var layout []byte
	var visit func(part reflect.Type)
	visit = func(part reflect.Type) {
		switch kind := part.Kind(); {
		case kind == reflect.Array:
			layout = fmt.Append(layout, "[", part.Len(), "]")
			visit(part.Elem())
		case kind == reflect.Struct:
			padding := part.Size()
			for field := range part.Fields() {
				padding -= field.Type.Size()
				layout = fmt.Append(layout, field.Offset)
				visit(field.Type)
			}
			el.padded = el.padded || padding > 0
		case kind > reflect.Complex128:
			el.err = invalid("elements of type %v cannot be sent, because %v holds a pointer; use numbers, bools, and arrays and structs of those", t, part)
		case el.signature == 0 || el.signature == signature(kind):
			el.signature, layout = signature(kind), append(layout, kind.String()...)
		default:
			el.signature, layout = firstMixed, append(layout, kind.String()...)
		}
	}
	if visit(t); el.signature == firstMixed {
		el.signature += signature(crc32.ChecksumIEEE(layout) % uint32(1<<16-int(firstMixed)))
	}
	if t.Size() == 0 {
		el.err = invalid("elements of type %v hold nothing; send an empty slice of bytes", t)
	}
	return el
}

// bytesOf returns the memory of a slice, whose elements must hold no pointer.
func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(s[0])))
}

func bytesAt[T any](p *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p)) }

// sliceOf undoes bytesOf.
func sliceOf[T any](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

// valueAt returns the T at the start of b.
func valueAt[T any](b []byte) *T {
	var zero T
	return (*T)(unsafe.Pointer(&b[:unsafe.Sizeof(zero)][0]))
}

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// same reports whether two buffers start at one place, which means "in place".
func same(a, b []byte) bool { return len(a) > 0 && len(b) > 0 && &a[0] == &b[0] }

func overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && addressOf(a) < addressOf(b)+uintptr(len(b)) && addressOf(b) < addressOf(a)+uintptr(len(a))
}
