package zookeeper

import (
	"testing"

	"github.com/dlock-io/dlock/backends"
)

func (s *scene) deleteCounter(d *driver) {
	conn := s.client()
	offsets, _, err := conn.Children(d.counter())
	s.must(err)
	_, err = conn.Multi(deleteOp(d.counter()+"/"+offsets[0]), deleteOp(d.counter()))
	s.must(err)
}

func TestAnOldSessionStartsADeletedCounterAtTheClock(t *testing.T) {
	s := parallelScene(t)
	old, young, ada := s.open(), s.open(), exclusive("ada")
	s.check(old, nil, "")
	first := s.holds(young, ada)
	s.release(young, ada)
	s.deleteCounter(young)
	s.rises(first, s.holds(old, exclusive("bo")))
}

func TestTokensRiseWhenTheCounterStartsAfresh(t *testing.T) {
	s := parallelScene(t)
	drivers := []*driver{s.open(), s.open()}
	drivers[0].maxDraws, drivers[1].maxDraws = 8, 8
	var last backends.Result
	for i := range 40 {
		d, e := drivers[i/3%2], exclusive("ada")
		next := s.holds(d, e)
		s.rises(last, next)
		s.release(d, e)
		last = next
	}
	if _, stat, err := s.client().Exists(drivers[0].counter()); err != nil || stat.Version > 16 {
		t.Errorf("the counter is at %+v, %v; want it to have started afresh", stat, err)
	}
}
