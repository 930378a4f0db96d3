// Package partition decides what becomes of the records of delay partitions. It
// has no network, clock or goroutine: it takes what Kafka said and the time, and
// returns work. The relay and the simulation drive the same code.
//
// A [StateStore] holds the partitions of one store, and a [Topic] joins those whose
// ids must be seen together. For each partition the caller goes round:
//
//  1. [Partition.Resume] from what Kafka holds, when it gains the partition and
//     whenever it is unsure what was committed.
//  2. [Partition.Ingest] the partition's records in order.
//  3. Ask the brokers where the partitions in [Topic.EndOffsetsNeeded] end, and pass on
//     each [Topic.EndOffset]. While [Topic.ScanSession], [Topic.Scan] their records.
//  4. [Topic.Advance], then [Partition.Plan] a [Batch].
//  5. Write the batch and its checkpoint in one transaction, and end it with
//     Commit, Abort or Doubt. Nothing else may touch the ledger in between.
//
// docs/architecture.md states the rules that comments here name.
package partition
