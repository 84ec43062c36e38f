package zookeeper

import (
	"fmt"
	"slices"
	"testing"

	"github.com/go-zookeeper/zk"
	"pgregory.net/rapid"
)

// A model directory changes under this session and others, and listings arrive late.
func TestTheCopyNeverLacksANodeThatItClaimsToCover(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q queue
		var store []*node
		var late []func()
		dir, created := zk.Stat{Czxid: 1, Pzxid: 1}, 0
		change := func(nodes []*node) {
			store, dir.NumChildren = nodes, int32(len(nodes))
			dir.Cversion++
			dir.Pzxid++
		}
		join := func() *node {
			n := parseNode(fmt.Sprintf("%d-lock-%010d", dir.Pzxid, created))
			created++
			change(append(slices.Clip(store), n))
			return n
		}
		leave := func(t *rapid.T) *node {
			if len(store) == 0 {
				t.Skip()
			}
			i := rapid.IntRange(0, len(store)-1).Draw(t, "leaver")
			n := store[i]
			change(slices.Delete(slices.Clone(store), i, i+1))
			return n
		}
		t.Repeat(map[string]func(*rapid.T){
			"another joins":  func(*rapid.T) { join() },
			"another leaves": func(t *rapid.T) { leave(t) },
			"we leave":       func(t *rapid.T) { q.remove([]*node{leave(t)}) },
			"we join": func(t *rapid.T) {
				if q.advance([]*node{join()}, nil, &dir) && !slices.Equal(q.nodes, store) {
					t.Fatalf("the copy counts as exact with %d nodes of %d", len(q.nodes), len(store))
				}
			},
			"the directory is made again": func(*rapid.T) {
				if len(store) == 0 {
					dir, created = zk.Stat{Czxid: dir.Pzxid + 1, Pzxid: dir.Pzxid + 1}, 0
				}
			},
			"we ask for a listing": func(*rapid.T) {
				nodes, stat := store, dir
				late = append(late, func() { q.replace(nodes, &stat) })
			},
			"a listing arrives": func(*rapid.T) {
				if len(late) > 0 {
					late[0]()
					late = late[1:]
				}
			},
			"": func(t *rapid.T) {
				for _, n := range store {
					if q.born == dir.Czxid && n.sequence < q.next && !has(q.nodes, n) {
						t.Fatalf("the copy lacks %s", n.name)
					}
				}
			},
		})
	})
}
