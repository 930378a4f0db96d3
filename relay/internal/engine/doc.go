// Package engine decides what a relay does next. Events and the time go in, and
// requests come out. It has no network, clock or goroutine, so it never waits, and
// the simulation runs this very code.
//
// Its caller goes round:
//
//  1. [Engine.Handle] each [Event] that has come.
//  2. [Engine.Step], which does a bounded amount of work.
//  3. Start each [Request] that Step returned, and sleep as long as it says, until
//     an event comes, or for a [Tick] at most.
//
// A record's way through the engine is:
//
//  1. Read. Each assigned partition is fetched from where its checkpoint and the store
//     leave off. A record supersedes others of its id, and goes in the wheel.
//  2. Barrier. Once it is due, its partition must be read to where a broker said that
//     it ended at that time or later.
//  3. Commit. Deliveries, dead letters, copies and checkpoints go in a transaction,
//     in the name of the group's member. Several can be in flight, each with its own
//     partitions, while reading and planning go on.
//  4. Settle. Only then are the records dropped here. After an abort they go back in
//     the wheel; after an unknown outcome, Kafka's checkpoint decides.
//
// A standby does the first of these only, and follows the owner's commits.
//
// Package partition holds the rules for records. This one holds those for time and
// capacity: sizing, back-off, fairness and the health of targets.
package engine
