package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/client/kube"
)

type breakFlags struct {
	reason, claim string
	force, wait   bool
}

func breakCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	f := new(breakFlags)
	cmd := &cobra.Command{
		Use:   "break KEY --reason TEXT",
		Short: "Stop a lock's holder, then free the key",
		Long: `Stop the holder, free the key once it has stopped, and record who did it and why.
A gated pod is deleted, dlock run and Go clients stop their work, and a
person's hold ends at once. Any other holder needs --force.`,
		Example: `  dlock break orders-db --reason "the migration hangs"
  dlock break orders-db --force --reason "node-7 is powered off"`,
		Args:              oneArgument("a key"),
		ValidArgsFunction: completeKeys(flags),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkKey(args[0]); err != nil {
				return err
			}
			if strings.TrimSpace(f.reason) == "" {
				return errors.New(`say why, for the record: --reason "the migration hangs"`)
			}
			api, namespace, err := connect(flags)
			if err != nil {
				return err
			}
			return f.run(cmd, api, namespace, args[0])
		},
	}
	cmd.Flags().StringVar(&f.reason, "reason", "", "why, for the record (required)")
	cmd.Flags().StringVar(&f.claim, "claim", "", "the claim to break, where the key has several holders")
	cmd.Flags().BoolVar(&f.force, "force", false, "free the key at once, on your word that the holder has stopped")
	cmd.Flags().BoolVar(&f.wait, "wait", true, "wait until the holder has stopped")
	return cmd
}

func (f *breakFlags) run(cmd *cobra.Command, api *kube.API, namespace, key string) error {
	claims, err := liveClaims(cmd.Context(), api, namespace, key)
	if err != nil {
		return err
	}
	targets, err := f.choose(cmd, claims)
	if err != nil {
		warnOfNoOperator(cmd, api)
		return fmt.Errorf("%s in namespace %s: %w", key, namespace, err)
	}
	annotation := v1alpha1.AnnotationBreak
	if f.force {
		annotation = v1alpha1.AnnotationBreakForce
	}
	var broken []*v1alpha1.DistributedLock
	for _, c := range targets {
		marked, err := api.Annotate(cmd.Context(), namespace, c.Name, c.UID, map[string]*string{annotation: &f.reason})
		if err == nil {
			broken = append(broken, marked)
		} else if !apierrors.IsNotFound(err) {
			return err
		}
		if f.force && c.Gated() && c.Phase().Holding() {
			say(cmd, "--force does not wait for pod %s: it can still run, or start, without the lock "+
				"until its node acts on the deletion, and for good if that is refused", c.PodName())
		}
	}
	if !f.wait {
		warnOfNoOperator(cmd, api)
		return nil
	}
	for _, c := range broken {
		if err := awaitEnd(cmd, api, c); err != nil {
			return err
		}
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), printable(fmt.Sprintf("broke claim %s of %s", c.Name, c.Claimant()))); err != nil {
			return err
		}
	}
	return nil
}

// choose returns the claims of one holder: a grant and its re-entries.
func (f *breakFlags) choose(cmd *cobra.Command, claims []*v1alpha1.DistributedLock) ([]*v1alpha1.DistributedLock, error) {
	candidates := slices.DeleteFunc(slices.Clone(claims), func(c *v1alpha1.DistributedLock) bool {
		return f.claim == "" && !c.Phase().Holding() || f.claim != "" && c.Name != f.claim
	})
	switch {
	case len(candidates) == 0 && f.claim != "":
		return nil, fmt.Errorf("no claim named %q holds it or waits for it", f.claim)
	case len(candidates) == 0:
		return nil, noHolder(claims)
	case !candidates[0].Phase().Holding():
		return candidates, nil
	}

	otherGrant := func(c *v1alpha1.DistributedLock) bool {
		return !c.Phase().Holding() || c.Grant().UID != candidates[0].Grant().UID
	}
	if slices.ContainsFunc(candidates, otherGrant) {
		rows := [][]string{{"CLAIM", "HOLDER", "BACKEND", "DESCRIPTION"}}
		for _, c := range candidates {
			rows = append(rows, []string{c.Name, c.Claimant(), c.Spec.Backend, c.Spec.Description})
		}
		if err := printTable(cmd.ErrOrStderr(), rows); err != nil {
			return nil, err
		}
		return nil, errors.New("it has several holders; name one with --claim")
	}
	targets := slices.DeleteFunc(claims, otherGrant)
	for _, c := range targets {
		if !f.force && !stoppable(c) {
			return nil, fmt.Errorf("dlock cannot stop its holder %s; make sure that it has stopped, then add --force", c.Claimant())
		}
	}
	return targets, nil
}

// noHolder explains why a key that may well be blocked has nothing to break.
func noHolder(waiters []*v1alpha1.DistributedLock) error {
	for _, c := range waiters {
		if c.Status.Reason == v1alpha1.ReasonHeldElsewhere {
			return fmt.Errorf("no claim of this cluster holds it; end the hold where it was taken: %s", c.Status.BlockedBy)
		}
	}
	if len(waiters) > 0 {
		return fmt.Errorf("no claim holds it, and %s waits: %s", waiters[0].Claimant(), cmp.Or(waiters[0].Message(), "no operator has seen it"))
	}
	return errors.New("no claim holds it; dlock status lists this namespace's keys, and with -A all")
}

// awaitEnd follows a broken claim until it is final or gone.
func awaitEnd(cmd *cobra.Command, api *kube.API, c *v1alpha1.DistributedLock) error {
	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	silence := kube.NoOperator("none has acted on the break, which stays on claim " + c.Name)
	if c.Gated() {
		silence = fmt.Errorf("the break stays on claim %s, but is not done: no operator leads, or it cannot delete pod %s, "+
			"as when an admission webhook is down; see the operator's log", c.Name, c.PodName())
	}
	absent := time.AfterFunc(kube.Takeover, func() { cancel(silence) })
	defer absent.Stop()
	slow := time.AfterFunc(2*time.Second, func() { warnOfNoOperator(cmd, api) })
	defer slow.Stop()

	said := ""
	ended := func(now *v1alpha1.DistributedLock) bool {
		if now.Phase() == v1alpha1.Stopping && now.Message() != said {
			absent.Stop()
			said = now.Message()
			say(cmd, "waiting: %s", said)
		}
		return now.Phase().Final()
	}
	if ended(c) {
		return nil
	}
	events, stop, err := api.Watch(ctx, api.REST.Get().Namespace(c.Namespace).Resource(kube.Claims).
		Param("fieldSelector", "metadata.name="+c.Name).Param("resourceVersion", c.ResourceVersion))
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer stop()
	for event := range events {
		if now, ok := event.Object.(*v1alpha1.DistributedLock); ok && (event.Type == watch.Deleted || ended(now)) {
			return nil
		}
	}
	return cmp.Or(context.Cause(ctx), fmt.Errorf("the watch ended before claim %s did; the break stands, and dlock status shows how far it is", c.Name))
}
