package redis

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
)

//go:embed lua
var lua embed.FS

// Each script is the files in lua/ that it names, in order. It is safe to run
// twice, since a broken connection repeats it. An uncontended acquire or release
// returns before it reaches the queue, which would double its cost.
var (
	acquireScript = newScript(durable, "key", "entry", "vote", "vouch", "token", "acquire_free", "queue", "acquire")
	renewScript   = newScript(durable, "key", "entry", "vouch", "token", "queue", "renew")
	releaseScript = newScript(durable, "key", "release_sole", "entry", "token", "queue", "release")
	lookScript    = newScript(local, "key", "entry", "token", "queue", "look")
	yieldScript   = newScript(local, "key", "entry", "token", "queue", "yield")
	listScript    = newScript(local, "entry", "list")
	recordScript  = newScript(durable, "record")
	settleScript  = newScript(durable, "settle")
	probeScript   = newScript(durable, "probe")
	memberScript  = newScript(local, "entry", "member")
)

// reach is how far a script's writes must get before its answer counts.
type reach bool

const (
	local   reach = false // the master
	durable reach = true  // its replicas too
)

type script struct {
	source, hash string
	reach        reach
}

func newScript(r reach, files ...string) *script {
	var source []byte
	for _, file := range files {
		text, err := lua.ReadFile("lua/" + file + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, text...)
	}
	hash := sha1.Sum(source)
	return &script{source: string(source), hash: hex.EncodeToString(hash[:]), reach: r}
}

// request is one run of a script.
type request struct {
	script  *script
	key     string // the first, which chooses the master
	command []any
	// subject is an entry's ID, or the like. A server gets the requests about
	// one subject in order, so that a release follows an abandoned acquire.
	subject string
}

// on starts a request, to which with adds the arguments.
func (s *script) on(subject string, keys ...string) request {
	const usualArgs = 8
	command := append(make([]any, 0, 3+len(keys)+usualArgs), "evalsha", s.hash, len(keys))
	for _, key := range keys {
		command = append(command, key)
	}
	return request{script: s, key: keys[0], command: command, subject: subject}
}

// with uses up r.
func (r request) with(args ...any) request {
	r.command = append(r.command, args...)
	return r
}

// spelled is the command for a server that does not have the script.
func (r request) spelled() []any { return append([]any{"eval", r.script.source}, r.command[2:]...) }
