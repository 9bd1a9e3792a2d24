package mpi

// Integer is the types that bitwise operations apply to.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// Real is the types that have an order.
type Real interface{ Integer | ~float32 | ~float64 }

// Number is the types that can be added and multiplied.
type Number interface {
	Real | ~complex64 | ~complex128
}

// Op combines elements of type T (MPI_Op).
type Op[T any] struct{ operator }

type operator struct {
	kernel  kernel
	id      opID
	ordered bool // it does not commute
}

// kernel sets to[i] = a[i] op b[i]. to may be a or b.
type kernel interface{ apply(to, a, b []byte) }

type opID uint8

const (
	noOperator opID = iota
	opSum
	opProd
	opMax
	opMin
	opLAnd
	opLOr
	opLXor
	opBAnd
	opBOr
	opBXor
	opMaxLoc
	opMinLoc
	opUser
	opReplace
	opNone
)

var opNames = [...]string{"", "Sum", "Prod", "Max", "Min", "LAnd", "LOr", "LXor", "BAnd", "BOr", "BXor", "MaxLoc", "MinLoc", "a user's operation", "Replace", "NoOp"}

// Sum adds.
func Sum[T Number]() Op[T] { return Op[T]{operator{kernel: sum[T]{}, id: opSum}} }

// Prod multiplies.
func Prod[T Number]() Op[T] { return Op[T]{operator{kernel: product[T]{}, id: opProd}} }

// Max takes the greater, as the built-in function does.
func Max[T Real]() Op[T] { return Op[T]{operator{kernel: maximum[T]{}, id: opMax}} }

// Min takes the lesser, as the built-in function does.
func Min[T Real]() Op[T] { return Op[T]{operator{kernel: minimum[T]{}, id: opMin}} }

// LAnd is logical and.
func LAnd[T ~bool]() Op[T] { return Op[T]{operator{kernel: and[uint8]{}, id: opLAnd}} }

// LOr is logical or.
func LOr[T ~bool]() Op[T] { return Op[T]{operator{kernel: or[uint8]{}, id: opLOr}} }

// LXor is logical exclusive or.
func LXor[T ~bool]() Op[T] { return Op[T]{operator{kernel: xor[uint8]{}, id: opLXor}} }

// BAnd is bitwise and.
func BAnd[T Integer]() Op[T] { return Op[T]{operator{kernel: and[T]{}, id: opBAnd}} }

// BOr is bitwise or.
func BOr[T Integer]() Op[T] { return Op[T]{operator{kernel: or[T]{}, id: opBOr}} }

// BXor is bitwise exclusive or.
func BXor[T Integer]() Op[T] { return Op[T]{operator{kernel: xor[T]{}, id: opBXor}} }

// Loc is a value and where it was found, for MaxLoc and MinLoc.
type Loc[T Real] struct {
	Value T
	Index int
}

// MaxLoc takes the greater value, and of equal ones the lower index.
func MaxLoc[T Real]() Op[Loc[T]] { return Op[Loc[T]]{operator{kernel: maxLoc[T]{}, id: opMaxLoc}} }

// MinLoc takes the lesser value, and of equal ones the lower index.
func MinLoc[T Real]() Op[Loc[T]] { return Op[Loc[T]]{operator{kernel: minLoc[T]{}, id: opMinLoc}} }

// Replace takes the origin's value. It is for windows only.
func Replace[T any]() Op[T] { return Op[T]{operator{kernel: second{}, id: opReplace}} }

// NoOp keeps the target's value. It is for windows only.
func NoOp[T any]() Op[T] { return Op[T]{operator{kernel: first{}, id: opNone}} }

// NewOp returns an operation of the program's own (MPI_Op_create). combine must be associative, and
// must not call this package. Unless it is commutative, its a always comes from lower ranks than its b.
func NewOp[T any](combine func(a, b T) T, commutative bool) Op[T] {
	if combine == nil {
		return Op[T]{}
	}
	return Op[T]{operator{kernel: combiner[T](combine), id: opUser, ordered: !commutative}}
}
