package header

// Rules is a version of the way that headers are read. A checkpoint stores it,
// so what a released version accepts, refuses and computes must never change.
// Only the wording of its errors may.
type Rules uint8

const (
	// Rules1 takes a null value for an empty one, and has no [NameMove].
	Rules1 Rules = 1
	// Rules2 takes a null value and a false flag for an absent header. It adds
	// [NameMove], and cron's L and #, and corrects cron's steps.
	Rules2 Rules = 2

	// LatestRules reads new records.
	LatestRules = Rules2
)
