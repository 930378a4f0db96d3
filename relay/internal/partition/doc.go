// Package partition is the protocol: it decides what becomes of the records of
// delay partitions. It has no network, clock or goroutine. It takes what Kafka said
// and the time, and returns work.
//
// A [StateStore] holds the partitions of one disk, and a [Topic] joins those whose
// ids must be seen together. For each partition the engine goes round:
//
//  1. [Topic.Resume] from what Kafka holds, when it gains the partition and whenever
//     it is unsure what was committed.
//  2. [Partition.Ingest] the partition's records in order.
//  3. Ask the brokers for the ends in [Topic.EndOffsetsNeeded], and pass on each
//     [Topic.EndOffset]. During a [Topic.ScanSession], [Topic.Scan] the topic for ids.
//  4. [Topic.Advance], then [Partition.Plan] a [Batch].
//  5. Write the batch and its checkpoint in one transaction, and end it with Commit,
//     Abort or CommitUnknown. Everything else goes on meanwhile, but a partition has
//     one batch in flight at most, so its checkpoints commit in order.
//
// docs/architecture.md states the rules that comments here name.
package partition
