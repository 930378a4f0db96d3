// Package relay moves records from delay topics to their targets when they are due.
//
// It has the settings, [Relay.Run] and [Relay.Status], and wires together the
// packages under internal:
//
//   - engine decides what to do next, by the rules of partition. Neither does I/O.
//   - kafka carries out the engine's requests, and group keeps the membership.
//
// One goroutine steps the engine, and never waits for anything but its next event.
// A watchdog takes the relay out of its group if that goroutine stops all the same.
package relay
