package keys

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/watch"
)

const (
	stopMargin = 5 * time.Second
	// catchUp is how long a kubelet that was cut off may take to learn what it missed.
	catchUp   = time.Minute
	vigilPoll = 500 * time.Millisecond
)

// nodeVigil times one node that may still run a vanished pod.
type nodeVigil struct {
	aliveSince time.Time
	wasAway    bool
	heartbeat  string // the version of the node's Lease, while a newer one is awaited
}

func (s *pod) timeToStop() time.Duration {
	return time.Duration(min(s.grace, int64(v1alpha1.MaxDuration/time.Second)))*time.Second + stopMargin
}

// vanishedPodEnd waits until no node can still be running a pod that is gone.
func (p *pass) vanishedPodEnd(c *claim) (verdict, error) {
	s := c.pod
	if s.vigil == nil {
		if err := p.beginVigil(c); err != nil {
			return verdict{}, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.vigil)) {
		how, err := p.givenUp(c, name)
		if how != "" && s.node != "" {
			return released(v1alpha1.ReasonNodeGivenUp, how), nil
		}
		clean := how != ""
		if !clean && err == nil {
			clean, err = p.hadTime(c, name)
		}
		if err != nil {
			return verdict{}, err
		}
		if clean {
			delete(s.vigil, name)
		}
	}
	if len(s.vigil) > 0 {
		return verdict{}, nil
	}
	return released(v1alpha1.ReasonPodEnded, fmt.Sprintf("pod %s vanished, and its node has had time to stop it", c.PodName())), nil
}

// beginVigil lists the nodes that may run c's pod. The view may lack a new one.
func (p *pass) beginVigil(c *claim) error {
	s := c.pod
	if s.node != "" {
		s.vigil = map[string]*nodeVigil{s.node: {wasAway: c.shown.reason == v1alpha1.ReasonNodeUnreachable}}
		return nil
	}
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	if err := p.api(func(ctx context.Context) error { return p.Client.List(ctx, &nodes) }); err != nil {
		return fmt.Errorf("listing the nodes: %w", err)
	}
	s.vigil = map[string]*nodeVigil{}
	for i := range nodes.Items {
		s.vigil[nodes.Items[i].Name] = &nodeVigil{}
	}
	return nil
}

// hadTime reports whether a node has been alive for long enough to stop c's pod.
func (p *pass) hadTime(c *claim, name string) (bool, error) {
	v, node, now := c.pod.vigil[name], p.View.Nodes.Get("", name), time.Now()
	if node != nil && !node.Ready { // a kubelet whose runtime is down sends heartbeats, but stops nothing
		*v = nodeVigil{wasAway: true}
		return false, nil
	}
	connected, ok := p.View.Nodes.ConnectedSince()
	if node == nil || !ok {
		c.alarm.at(now.Add(vigilPoll))
		return false, nil
	}
	if !v.aliveSince.IsZero() && connected.After(v.aliveSince) {
		*v = nodeVigil{wasAway: v.wasAway}
	}
	// A node that is dead or cut off still shows as Ready for most of a minute.
	// So the time runs from one heartbeat, which proves that the kubelet could
	// hear of the deletion, to another, which proves that it lived to act on it.
	if v.aliveSince.IsZero() {
		if beat, err := p.heartbeat(c, name); !beat {
			return false, err
		}
		live, err := p.liveNode(name)
		if live == nil {
			return false, err
		}
		justBack := !live.Ready || now.Sub(live.Since) < catchUp && live.Since.Sub(live.Created) > catchUp
		*v = nodeVigil{aliveSince: time.Now(), wasAway: v.wasAway || justBack}
	}
	end := v.aliveSince.Add(c.pod.timeToStop())
	if v.wasAway {
		end = end.Add(catchUp)
	}
	if now.Before(end) {
		c.alarm.at(end)
		return false, nil
	}
	return p.heartbeat(c, name)
}

// heartbeat reports whether a node has sent one since the call before.
func (p *pass) heartbeat(c *claim, name string) (bool, error) {
	v := c.pod.vigil[name]
	var lease coordinationv1.Lease
	switch err := p.get(corev1.NamespaceNodeLease, name, &lease); {
	case apierrors.IsNotFound(err): // such a node has only its condition
		return true, nil
	case err != nil:
		return false, fmt.Errorf("reading the heartbeat of node %s: %w", name, err)
	case v.heartbeat != "" && v.heartbeat != lease.ResourceVersion:
		return true, nil
	}
	v.heartbeat = lease.ResourceVersion
	c.alarm.at(time.Now().Add(vigilPoll))
	return false, nil
}

// givenUp says how a person has vouched that a node runs nothing, if one has.
// The view can be stale, so a live read confirms it.
func (p *pass) givenUp(c *claim, name string) (string, error) {
	if p.describeGivenUp(c, name, p.View.Nodes.Get("", name)) == "" {
		return "", nil
	}
	live, err := p.liveNode(name)
	if err != nil {
		return "", err
	}
	return p.describeGivenUp(c, name, live), nil
}

// liveNode returns nil for a node that is gone.
func (p *pass) liveNode(name string) (*watch.Node, error) {
	var live corev1.Node
	switch err := p.get("", name, &live); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading node %s: %w", name, err)
	}
	return watch.NewNode(&live), nil
}

func (p *pass) describeGivenUp(c *claim, name string, node *watch.Node) string {
	switch {
	case node == nil:
		return fmt.Sprintf("node %s was deleted", name)
	case node.OutOfService:
		return fmt.Sprintf("node %s was put out of service", name)
	case !node.Unreachable || p.spec == nil || p.spec.Spec.ReclaimUnreachableAfter == nil:
		return ""
	}
	limit := p.spec.Spec.ReclaimUnreachableAfter.Duration
	if end := node.Since.Add(limit + time.Second); time.Now().Before(end) { // Since has whole seconds
		c.alarm.at(end)
		return ""
	}
	return fmt.Sprintf("node %s has been unreachable for the backend's reclaimUnreachableAfter of %s", name, limit)
}

// unreachableNode names a node that may run the pod and does not answer.
func (p *pass) unreachableNode(s *pod) string {
	for _, name := range append(slices.Sorted(maps.Keys(s.vigil)), s.node) {
		if node := p.View.Nodes.Get("", name); node != nil && node.Unreachable {
			return name
		}
	}
	return ""
}
