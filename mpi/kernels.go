package mpi

// Each kernel is a type of its own, so that its loop has the operation inline and an Op costs no allocation.

func operands[T any](to, a, b []byte) (z, x, y []T) {
	z = sliceOf[T](to)
	return z, sliceOf[T](a)[:len(z)], sliceOf[T](b)[:len(z)]
}

type sum[T Number] struct{}

func (sum[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	i := 0
	for ; i+8 <= len(z); i += 8 {
		z, x, y := z[i:i+8:i+8], x[i:i+8:i+8], y[i:i+8:i+8]
		z[0], z[1], z[2], z[3] = x[0]+y[0], x[1]+y[1], x[2]+y[2], x[3]+y[3]
		z[4], z[5], z[6], z[7] = x[4]+y[4], x[5]+y[5], x[6]+y[6], x[7]+y[7]
	}
	for ; i < len(z); i++ {
		z[i] = x[i] + y[i]
	}
}

type product[T Number] struct{}

func (product[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	for i := range z {
		z[i] = x[i] * y[i]
	}
}

type maximum[T Real] struct{}

func (maximum[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	for i := range z {
		z[i] = max(x[i], y[i])
	}
}

type minimum[T Real] struct{}

func (minimum[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	for i := range z {
		z[i] = min(x[i], y[i])
	}
}

type and[T Integer] struct{}

func (and[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	for i := range z {
		z[i] = x[i] & y[i]
	}
}

type or[T Integer] struct{}

func (or[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	for i := range z {
		z[i] = x[i] | y[i]
	}
}

type xor[T Integer] struct{}

func (xor[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	for i := range z {
		z[i] = x[i] ^ y[i]
	}
}

type maxLoc[T Real] struct{}

func (maxLoc[T]) apply(to, a, b []byte) {
	z, x, y := operands[Loc[T]](to, a, b)
	for i := range z {
		z[i] = pick(x[i], y[i], y[i].Value > x[i].Value)
	}
}

type minLoc[T Real] struct{}

func (minLoc[T]) apply(to, a, b []byte) {
	z, x, y := operands[Loc[T]](to, a, b)
	for i := range z {
		z[i] = pick(x[i], y[i], y[i].Value < x[i].Value)
	}
}

func pick[T Real](a, b Loc[T], bWins bool) Loc[T] {
	if bWins || a.Value == b.Value && b.Index < a.Index {
		return b
	}
	return a
}

type combiner[T any] func(a, b T) T

func (combine combiner[T]) apply(to, a, b []byte) {
	z, x, y := operands[T](to, a, b)
	for i := range z {
		z[i] = combine(x[i], y[i])
	}
}

type (
	first  struct{}
	second struct{}
)

func (first) apply(to, a, _ []byte)  { copy(to, a) }
func (second) apply(to, _, b []byte) { copy(to, b) }
