package sim

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// story is all that has truly happened to one claim.
type story struct {
	versions []*claim
	deleted  bool
	owner    func(*story) // hears of each version; may be nil
	pod      *pod         // whose annotation asked for it, if any

	createdAt, renewedAt time.Time
	grantedAt            int64 // the version of the grant, or 0
	broken               bool
	forced               bool // somebody has vouched that its holder has stopped
	outlivedData         bool // the store has lost data since the claim was made
}

func (s *story) now() *claim { return s.versions[len(s.versions)-1] }

func (s *story) holds() bool { return !s.deleted && s.now().Phase().Holding() }

func (w *world) addClaim(c *claim, owner func(*story)) *story {
	c.Namespace = cmp.Or(c.Namespace, namespace)
	if parent := w.claimTable.objects[c.Spec.Reenters]; parent != nil {
		c.Namespace = parent.Namespace
	} else if w.global && w.stormy && c.PodName() == "" && w.chance(0.5) {
		c.Namespace = guests
	}
	w.must(w.claimTable.create(c))
	s := w.stories[len(w.stories)-1]
	s.owner = owner
	return s
}

func (w *world) claimChanged(r revision[*claim]) {
	c := r.object
	s := &story{createdAt: time.Now(), pod: w.pods[types.UID(c.Annotations[v1alpha1.AnnotationPodUID])]}
	if i := slices.IndexFunc(w.stories, func(s *story) bool { return s.now().UID == c.UID }); i >= 0 {
		s = w.stories[i]
	} else if w.stories = append(w.stories, s); s.pod != nil {
		s.pod.claims = append(s.pod.claims, s)
	}
	s.versions, s.deleted = append(s.versions, c), r.deleted
	if w.traced {
		w.logf("    v%s %s", c.ResourceVersion, describe(s))
	}
	if len(s.versions) > 1 {
		before := s.versions[len(s.versions)-2]
		if before.Phase() != c.Phase() {
			w.active = time.Now()
			w.seen["claims "+string(c.Phase())+" "+string(c.Status.Reason)]++
		}
		w.checkChange(s, before, c)
	}
	if s.owner != nil {
		w.after(0, func() { s.owner(s) })
	}
}

func (w *world) newSpec() v1alpha1.DistributedLockSpec {
	spec := v1alpha1.DistributedLockSpec{Backend: backendName, Key: oneOf(w.agenda, w.keys...), Priority: oneOf[int32](w.agenda, 0, 0, 0, 1, 2)}
	if limit := oneOf(w.agenda, w.limits...); limit != 1 {
		spec.Mode, spec.MaxHolders = v1alpha1.Shared, limit
	}
	if w.chance(0.2) {
		spec.WaitTimeout = v1alpha1.NewDuration(oneOf(w.agenda, 0, w.upTo(8*w.tempo)))
	}
	if w.chance(w.onceOnly) {
		spec.Once = &v1alpha1.Once{ID: onceID}
	}
	return spec
}

func (w *world) newClaim(kind string) *claim {
	c := &claim{ObjectMeta: metav1.ObjectMeta{Name: w.newName(kind), Annotations: map[string]string{}}, Spec: w.newSpec()}
	if c.Spec.Once != nil && w.chance(0.3) {
		c.Annotations[v1alpha1.AnnotationRetry] = "true"
	}
	return c
}

// work is how long a holder uses its lock.
func (w *world) work() time.Duration {
	if w.patience > 0 && w.chance(0.3) {
		return w.upTo(w.patience)
	}
	return w.upTo(w.multipleOf(w.tempo, 1, 4, 8))
}

// useThenDelete is the owner of a claim who works for a while once it is granted.
func (w *world) useThenDelete() func(*story) {
	work, begun := w.work(), false
	return func(s *story) {
		if !begun && s.holds() {
			begun = true
			w.after(work, func() { w.deleteClaim(s) })
		}
	}
}

func (w *world) deleteClaim(s *story) {
	_ = w.claimTable.delete(s.now().Name, s.now().UID, "") // it may be gone already
}

func (w *world) addHold() { w.addClaim(w.newClaim("hold"), w.useThenDelete()) }

func (w *world) addTimedHold() {
	c := w.newClaim("timed")
	c.Spec.TTL = v1alpha1.NewDuration(time.Second + w.upTo(2*w.tempo))
	w.addClaim(c, nil)
}

// addClient adds a claim that is renewed until its client is done, or dies.
func (w *world) addClient() {
	c, ttl := w.newClaim("client"), time.Second+w.upTo(2*w.tempo)
	c.Spec.TTL, c.Annotations[v1alpha1.AnnotationRenewedAt] = v1alpha1.NewDuration(ttl), time.Now().Format(time.RFC3339Nano)
	if w.chance(0.3) { // it runs in a pod
		c.Spec.Holder = &v1alpha1.Holder{Pod: w.newName("job")}
		w.addPlainPod(c.PodName())
	}
	owner, death := w.useThenDelete(), time.Now().Add(time.Hour)
	if w.chance(0.3) {
		owner, death = nil, time.Now().Add(w.upTo(2*ttl))
	}
	s := w.addClaim(c, owner)
	var renew func()
	renew = func() {
		if s.deleted || s.now().Phase().Final() || time.Now().After(death) || s.now().Status.Reason == v1alpha1.ReasonPodNotFound {
			return
		}
		if time.Now().After(w.api.awayUntil) {
			w.renew(s)
		}
		w.after(ttl/3+w.latency(), renew)
	}
	w.after(ttl/3, renew)
}

func (w *world) renew(s *story) {
	s.renewedAt = time.Now()
	w.annotate(s, v1alpha1.AnnotationRenewedAt, s.renewedAt.Format(time.RFC3339Nano))
}

func (w *world) addReentry() {
	parent := w.someClaim((*story).holds)
	if parent == nil {
		w.addHold()
		return
	}
	c, outer := w.newClaim("inner"), parent.now()
	c.Spec.Key, c.Spec.Reenters = outer.Spec.Key, outer.Name
	if w.chance(0.8) {
		c.Spec.Mode, c.Spec.MaxHolders = outer.Spec.Mode, outer.Spec.MaxHolders
	}
	w.addClaim(c, w.useThenDelete())
}

// addPodsClaim names a pod that may be there, come later, or be replaced by another of that name.
func (w *world) addPodsClaim() {
	c, name := w.newClaim("named"), oneOf(w.agenda, "web-0", "web-1", "web-2")
	c.Spec.Holder = &v1alpha1.Holder{Pod: name}
	if w.chance(0.7) {
		w.addPlainPod(name)
	}
	s := w.addClaim(c, nil)
	var supply func()
	supply = func() {
		if !s.deleted && s.now().Status.Pod == nil && !s.now().Phase().Final() {
			w.addPlainPod(name)
			w.after(w.tempo+time.Since(s.createdAt), supply)
		}
	}
	w.after(w.upTo(3*w.tempo), supply)
}

func (w *world) someClaim(fit func(*story) bool) *story {
	live := slices.DeleteFunc(slices.Clone(w.stories), func(s *story) bool { return s.deleted || s.now().Phase().Final() || !fit(s) })
	if len(live) == 0 {
		return nil
	}
	return oneOf(w.agenda, live...)
}

func anyClaim(*story) bool { return true }

func (w *world) annotate(s *story, name, value string) {
	w.claimTable.edit(s.now(), func(c *claim) { c.Annotations[name] = value })
}

func (w *world) reprioritize() {
	if s := w.someClaim(func(s *story) bool { return !s.holds() }); s != nil {
		w.setPriority(s.now(), oneOf[int32](w.agenda, -1, 1, 1, 1)*int32(len(w.claimTable.log))) // to the back, or the front
	}
}

func (w *world) setPriority(c *claim, priority int32) {
	w.claimTable.edit(c, func(c *claim) { c.Spec.Priority, c.Generation = priority, c.Generation+1 })
}

func (w *world) withdraw() {
	if s := w.someClaim(anyClaim); s != nil {
		w.deleteClaim(s)
	}
}

func (w *world) breakClaim() {
	if s := w.someClaim(anyClaim); s != nil {
		how := oneOf(w.agenda, v1alpha1.AnnotationBreak, v1alpha1.AnnotationBreakForce)
		s.broken, s.forced = true, s.forced || how == v1alpha1.AnnotationBreakForce
		w.annotate(s, how, "it hangs")
	}
}

func (w *world) stripFinalizer() {
	if s := w.someClaim(func(s *story) bool { return s.now().Finalized() }); s != nil {
		s.forced = s.forced || s.holds()
		w.claimTable.edit(s.now(), func(c *claim) { c.Finalizers = nil })
	}
}

func (w *world) somePod() *pod {
	stored := w.podTable.listAt(len(w.podTable.log))
	if len(stored) == 0 {
		return nil
	}
	p, other := w.pods[oneOf(w.agenda, stored...).UID], w.pods[oneOf(w.agenda, stored...).UID]
	if other.running {
		return other
	}
	return p
}

func (w *world) deletePod() {
	if p := w.somePod(); p != nil {
		p.delete(p.grace)
	}
}

func (w *world) forcePod() {
	if p := w.somePod(); p != nil {
		w.note("fault: a pod is deleted by force", p.object.Name)
		p.delete(0)
	}
}
