package catalog

// Topic is a delay topic, a target or a dead-letter topic.
type Topic struct {
	Name              string
	ID                [16]byte // never zero
	Partitions        []Partition
	MayRead, MayWrite bool

	Config
	// ConfigErr is why Config is not current. It is then the last one known,
	// or else [DefaultConfig], and the topic is not served.
	ConfigErr error

	State TopicState
}

// Partition is the state of one partition's replicas.
type Partition struct {
	Leader           int32
	Replicas, InSync int
}

// TopicState says what the relay does with a topic.
type TopicState uint8

// The states. All but Plain are of topics that match a route. A catalog has
// a [Problem] for each topic that is Ignored or Refused.
const (
	Plain     TopicState = iota // it matches no route
	Undecided                   // nothing shows yet whether it can be served
	Ignored                     // it merely matches a route
	Refused                     // it cannot safely be served
	Served
)

// Writable reports whether a partition can acknowledge a write. Kafka asks for
// no more replicas in sync than a partition has.
func (t *Topic) Writable(partition int32) bool {
	p := t.Partitions[partition]
	return p.Leader != NoLeader && p.InSync >= min(t.MinInSync, p.Replicas)
}

// SameShape reports whether other, which may be nil, has the same id and number
// of partitions, so that a client's cached metadata of t still holds.
func (t *Topic) SameShape(other *Topic) bool {
	return other != nil && t.ID == other.ID && len(t.Partitions) == len(other.Partitions)
}
