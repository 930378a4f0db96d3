// Package relay moves records from delay topics to their targets when they are due.
//
// Package partition decides; this one talks to Kafka and the disk. One goroutine,
// the loop, owns every decision and all of their state. Everything that waits for
// the network runs beside it and posts its result back, except the transaction,
// during which nothing may change. The loop's effects come in this order:
//
//  1. Read. Feeds fetch each owned partition, from where its checkpoint and the
//     store leave off.
//  2. Index. A record supersedes others of its id, and goes in the wheel. When the
//     disk is behind, reading waits.
//  3. Release. A record leaves once it is due, and its partition has been read to
//     where a broker said that it ended at that time or later.
//  4. Commit. Deliveries, dead letters, copies and the checkpoints of all the
//     partitions drawn from go in one transaction, in the name of the group's member.
//  5. Discard. Only then are the records settled here. After an abort they go back
//     in the wheel; after an unknown outcome, Kafka's checkpoint decides.
//
// The group's callbacks wait for the loop, so a partition is never given away in
// the middle of a transaction.
package relay
