package keys

import "github.com/dlock-io/dlock/api/v1alpha1"

// verdict is the part of a status that tells a person where a claim stands.
type verdict struct {
	phase     v1alpha1.Phase
	reason    v1alpha1.Reason
	blockedBy string
	message   string
}

func waiting(reason v1alpha1.Reason, message string) verdict {
	return verdict{phase: v1alpha1.Waiting, reason: reason, message: message}
}

func held(reason v1alpha1.Reason, message string) verdict {
	return verdict{phase: v1alpha1.Held, reason: reason, message: message}
}

func stopping(reason v1alpha1.Reason, message string) verdict {
	return verdict{phase: v1alpha1.Stopping, reason: reason, message: message}
}

func released(reason v1alpha1.Reason, message string) verdict {
	return verdict{phase: v1alpha1.Released, reason: reason, message: message}
}

func failed(reason v1alpha1.Reason, message string) verdict {
	return verdict{phase: v1alpha1.Failed, reason: reason, message: message}
}
