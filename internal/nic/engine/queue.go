package engine

// queue is a growing ring. Its slots are reused, with whatever they point to.
type queue[T any] struct {
	slots   []T // a power of two of them
	head, n int
}

func (q *queue[T]) at(i int) *T { return &q.slots[(q.head+i)&(len(q.slots)-1)] }

// spare returns the slot after the last, as its previous user left it.
func (q *queue[T]) spare() *T {
	if q.n == len(q.slots) {
		grown := make([]T, max(2*q.n, 2))
		copy(grown[copy(grown, q.slots[q.head:]):], q.slots[:q.head])
		q.slots, q.head = grown, 0
	}
	return q.at(q.n)
}

func (q *queue[T]) push(v T) {
	*q.spare() = v
	q.n++
}

// drop removes the first element and leaves its slot as it is.
func (q *queue[T]) drop() {
	q.head = (q.head + 1) & (len(q.slots) - 1)
	q.n--
}

// pop removes the first element and clears its slot.
func (q *queue[T]) pop() T {
	var zero T
	v := *q.at(0)
	*q.at(0) = zero
	q.drop()
	return v
}
