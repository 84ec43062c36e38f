package zookeeper

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

func TestRecordsGetOverNodesDeletedByHand(t *testing.T) {
	s := parallelScene(t)
	d, client := s.connected(), s.client()
	record := func(id, claim string, remember time.Duration) string {
		got, err := d.Record(s.ctx, backends.Record{Key: backends.Key{Name: "orders"}, ID: id, Claim: claim}, remember)
		s.must(err)
		return got.Claim
	}
	tickets := func(id string) (found []string) {
		paths, err := walk(client, d.tickets())
		s.must(err)
		for _, p := range paths {
			if strings.Contains(p, backends.Record{Key: backends.Key{Name: "orders"}, ID: id}.Digest()) {
				found = append(found, p)
			}
		}
		return found
	}

	// The old ticket does not take the next record with it.
	record("1", "ada", shortLease)
	s.must(except(client.Delete(d.records()+"/"+backends.Record{Key: backends.Key{Name: "orders"}, ID: "1"}.Digest(), anyVersion), zk.ErrNoNode))
	record("1", "bo", time.Hour)
	s.eventually("the old ticket to go", func(context.Context) error {
		if got := record("1", "cy", time.Hour); got != "bo" {
			t.Fatalf("the record is %s's, want bo's", got)
		}
		if found := tickets("1"); len(found) != 1 {
			return fmt.Errorf("the tickets are %q", found)
		}
		return nil
	})

	// A record without its ticket can still be cleared.
	record("2", "ada", time.Hour)
	s.must(client.Delete(tickets("2")[0], anyVersion))
	s.must(d.Settle(s.ctx, backends.Record{Key: backends.Key{Name: "orders"}, ID: "2", Claim: "ada"}))
	if got := record("2", "bo", time.Hour); got != "bo" {
		t.Errorf("the record is %s's, want bo's", got)
	}
}
