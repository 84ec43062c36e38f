package etcd

import (
	"math/bits"
	"strconv"
)

// seat names an entry on a shared lease, in place of its ID.
//
// Until it compacts, etcd remembers every key that ever was, and a read of a
// queue steps over them all. So each lease has the same few seats in every
// queue. One that might carry a stray key is retired, and its seats with it.
type seat struct {
	of     *lease // nil for no seat
	dir    string
	number int
}

// sit takes the lease's first free seat in a queue, and returns its path too.
func (l *lease) sit(dir string) (seat, string) {
	s := seat{of: l, dir: dir, number: bits.TrailingZeros64(^l.seats[dir])}
	l.seats[dir] |= 1 << s.number
	return s, dir + l.name + "-" + strconv.Itoa(s.number)
}

func (s seat) vacate() {
	if s.of == nil {
		return
	}
	if s.of.seats[s.dir] &^= 1 << s.number; s.of.seats[s.dir] == 0 {
		delete(s.of.seats, s.dir)
	}
}
