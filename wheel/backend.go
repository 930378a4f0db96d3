package wheel

import "example.com/kdelay/wheel/internal/blob"

type (
	// Backend keeps a store's bytes. Package disk has the real one.
	Backend = blob.Backend
	// Write is a list of changes to a [Backend].
	Write = blob.Write
	// Blob is a value of a [Backend].
	Blob = blob.Blob
)

// ErrDamaged means that what is on disk cannot be trusted. Delete it.
var ErrDamaged = blob.ErrDamaged
