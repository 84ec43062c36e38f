package v1alpha1

import "time"

// AnnotationPrefix begins every annotation that dlock reads or writes.
const AnnotationPrefix = "dlock.io/"

// Annotations that people put on pods.
const (
	AnnotationLock         = "dlock.io/lock"
	AnnotationBackend      = "dlock.io/backend"
	AnnotationMode         = "dlock.io/mode"
	AnnotationMaxHolders   = "dlock.io/max-holders"
	AnnotationPriority     = "dlock.io/priority"
	AnnotationDescription  = "dlock.io/description"
	AnnotationWaitTimeout  = "dlock.io/wait-timeout"
	AnnotationOnce         = "dlock.io/once"
	AnnotationOnceRemember = "dlock.io/once-remember"
	AnnotationOncePer      = "dlock.io/once-per"
	AnnotationReleaseOn    = "dlock.io/release-on"
	AnnotationIfBusy       = "dlock.io/if-busy"
	AnnotationMaxHold      = "dlock.io/max-hold"
)

// Annotations that people and clients put on claims.
const (
	// AnnotationRenewedAt renews a claim each time that its value changes.
	AnnotationRenewedAt = "dlock.io/renewed-at"
	// AnnotationBreak stops the holder and then frees the key. Its value is the reason.
	AnnotationBreak = "dlock.io/break"
	// AnnotationBreakForce frees the key without waiting for the holder. Its value is the reason.
	AnnotationBreakForce = "dlock.io/break-force"
	// AnnotationRetry, set to "true" before a claim ends, clears its once record.
	AnnotationRetry = "dlock.io/retry"
)

// Annotations that only dlock writes.
const (
	// AnnotationToken on a pod is the token of its first listed key.
	AnnotationToken = "dlock.io/token"
	// AnnotationTokens on a pod is "key=token,..." for all its keys.
	AnnotationTokens = "dlock.io/tokens"
	// AnnotationRequestedBy is the user who created a claim, or who made a pod ask.
	AnnotationRequestedBy = "dlock.io/requested-by"
	// AnnotationRequestID tells a running pod's request from its earlier ones.
	AnnotationRequestID = "dlock.io/request-id"
	// AnnotationBrokenBy is the user who broke a claim.
	AnnotationBrokenBy = "dlock.io/broken-by"
	// AnnotationGated marks a pod that the webhook gated, and the claims made for it.
	AnnotationGated = "dlock.io/gated"
	// AnnotationPodUID marks a claim made for a pod's annotation, and pins that pod.
	AnnotationPodUID = "dlock.io/pod-uid"
)

// Other names.
const (
	// SchedulingGate keeps a pod from starting until it holds all its keys.
	SchedulingGate = "dlock.io/lock"
	// Finalizer keeps a pod's claim, or a backend, for as long as it has a holder.
	Finalizer = "dlock.io/holder"
	// PodReasonRejected is the status.reason of a pod whose request can never be granted.
	PodReasonRejected = "LockRejected"
	// DefaultBackend is the backend of a claim that names none.
	DefaultBackend = "default"
	// EnvToken and EnvTokens carry tokens into containers and commands.
	EnvToken  = "DLOCK_TOKEN"
	EnvTokens = "DLOCK_TOKENS"
)

// Limits and defaults. The schema states the same ones.
const (
	MaxKeyLength     = 253
	MaxKeysPerPod    = 16
	MaxHolders       = 10_000
	MaxPriority      = 1_000_000
	MaxWaitersPerKey = 20_000
	MinTTL           = time.Second
	MaxDuration      = 8760 * time.Hour
	DefaultRemember  = 24 * time.Hour
)
