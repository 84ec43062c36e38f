package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

func TestAcquireHoldsUntilRelease(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const key = `-a=b\{1}`
	name := s.run(0, "", "acquire", "--description=repair", "--", key)
	claim := s.Await(name, v1alpha1.Held, v1alpha1.ReasonUntilDeleted)
	if user := claim.Annotations[v1alpha1.AnnotationRequestedBy]; user != "ana-"+s.Namespace {
		t.Errorf("requested by %q", user)
	}
	next := s.start("acquire", "--ttl=1h", "--identity=bo", "-o=json", "--", key).says("held by")
	s.Must(mentions(s.run(0, "", "status", "--", key), "1 holding, 1 waiting", name, "repair", "1. bo", "dlock release -n "+s.Namespace+" "+name))
	s.run(1, "no claim named", "release", "--", key)
	s.run(0, "", "release", "distributedlock.dlock.io/"+name)

	s.Must(json.Unmarshal([]byte(next.ends(0, "")), claim))
	if ttl := claim.Spec.TTL.Or(0); ttl != time.Hour {
		t.Errorf("the ttl is %s", ttl)
	}
	s.Patch(claim, func() { claim.Spec.TTL = seconds(1) }) // only now, or it could run out before the command saw the grant
	s.Await(claim.Name, v1alpha1.Released, v1alpha1.ReasonExpired)
	s.run(77, "ran out", "release", claim.Name)
	s.Must(s.NoClaims())
}

func TestStatusPointsOutACycleAndANamesake(t *testing.T) {
	t.Parallel()
	s, other := newShell(t), cluster.Scene(t)
	key := s.Namespace
	claim := func(s *rig.Scene, name, key string) {
		s.Claim(name, v1alpha1.DistributedLockSpec{Key: key, Holder: &v1alpha1.Holder{Identity: name[:2]}})
	}
	claim(s.Scene, "al-holds", key)
	claim(s.Scene, "bo-holds", "b")
	claim(other, "cy-holds", key)
	s.Await("al-holds", v1alpha1.Held)
	s.Await("bo-holds", v1alpha1.Held)
	other.Await("cy-holds", v1alpha1.Held)
	claim(s.Scene, "al-waits", "b")
	claim(s.Scene, "bo-waits", key)
	s.Await("al-waits", v1alpha1.Waiting, v1alpha1.ReasonQueued)
	s.Await("bo-waits", v1alpha1.Waiting, v1alpha1.ReasonQueued)

	s.Must(mentions(s.run(0, "", "status"), "WAITERS", "Possible deadlock", "al waits for b, which bo holds"))
	s.Must(mentions(s.as(cluster.User).run(0, "", "status", key, "-n", s.Namespace), "Possible deadlock", "in namespace "+other.Namespace))
	s.Must(mentions(s.as(cluster.User).run(0, "", "status", "-A", "-o", "yaml"), "claim: al-waits", "claim: cy-holds"))
	s.Must(mentions(s.run(0, "", "__complete", "status", ""), "b\n"+key))
}

func TestBreakAsksWhichHolderAndWhenItNeedsForce(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run(1, "--reason", "break", "a")
	s.run(1, "no claim holds it", "break", "a", "--reason=x")
	person, timed := s.run(0, "", "acquire", "a", "--mode=Shared"), s.run(0, "", "acquire", "a", "--mode=Shared", "--ttl=1h")
	s.start("break", "a", "--reason=x").says(person).says(timed).ends(1, "name one with --claim")

	s.run(0, "", "break", "a", "--reason=left on", "--claim", person)
	s.Must(mentions(s.Await(person, v1alpha1.Failed, v1alpha1.ReasonBroken).Message(), "ana-"+s.Namespace, "left on"))
	s.run(1, "add --force", "break", "a", "--reason=x")
	s.run(0, "", "break", "a", "--reason=x", "--force")
	s.Await(timed, v1alpha1.Failed, v1alpha1.ReasonBroken)

	// A nest is one holder, and release does not pull the key from under it.
	nest := s.start("run", "b", "--", "sh", "-c", `exec "$DLOCK" run b -- sh -c 'echo ${DLOCK_CLAIMS##*=} >claim; echo ready >&2; exec sleep 120'`).says("ready")
	s.run(1, "dlock break", "release", s.read("claim"))
	s.run(0, "", "break", "b", "--reason=enough")
	nest.ends(77, "enough")
}

func TestUnknownCommandGetsTheListOnOneLine(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for _, name := range []string{"Status", "unlock"} {
		s.run(1, `for "dlock"; the commands are acquire, break,`, name, "a", "--reason=x")
	}
}

func TestWorksAsAKubectlPlugin(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.Must(mentions(s.run(0, "", "version"), "dlock ", " go1."))
	s.Must(mentions(s.run(0, "", "--version"), "dlock ", " go1."))
	s.Must(mentions(s.run(0, "", "completion", "bash"), "__start_dlock"))
	s.Must(os.Symlink(s.binary, filepath.Join(s.dir, "kubectl-dlock")))
	kubectl, err := servers.Program("kubectl")
	s.Must(err)
	s.binary = kubectl
	plugin := func(args ...string) string {
		j := s.prepare(append([]string{"dlock"}, args...)...)
		j.Env = append(j.Env, "PATH="+s.dir+string(os.PathListSeparator)+os.Getenv("PATH"))
		return j.start().ends(0, "")
	}
	s.Must(mentions(plugin("run", "a", "--", "printenv", "DLOCK_TOKENS"), "a="))
	s.Must(mentions(plugin("run", "--help"), "kubectl dlock run KEY"))
}

// diagnoses requires each command that needs the cluster to fail with the complaint.
func (s shell) diagnoses(complaint string, flags ...string) {
	s.T.Helper()
	for line, code := range map[string]int{"run a -- true": 125, "acquire a": 1, "release a": 1, "status": 1, "break a --reason=x": 1, "history": 1} {
		s.run(code, complaint, slices.Concat(flags, strings.Fields(line))...)
	}
}

func TestCommandsSayThatThereIsNoClusterOrNoPermission(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	silent, closed := lockerScene{Scene: s.Scene}.proxy(), lockerScene{Scene: s.Scene}.proxy()
	silent.BlackHole()
	closed.Close()
	unanswered := s.start("status", "--server=https://"+silent.Address())
	impatient := s.start("run", "a", "--server=https://"+silent.Address(), "--", "true")

	s.diagnoses("no permission", "--namespace=default")
	s.run(1, "no permission", "uninstall")
	s.diagnoses("no cluster: cannot reach", "--server=https://"+closed.Address())
	s.write("empty", "")
	j := s.prepare("status", "--kubeconfig=empty")
	j.Env = append(j.Env, "KUBERNETES_SERVICE_HOST=")
	j.start().ends(1, "no cluster: no kubeconfig")

	unanswered.ends(1, "no cluster: cannot reach")
	impatient.ends(125, "no cluster: cannot reach")
}
