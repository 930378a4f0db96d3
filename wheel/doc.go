// Package wheel is a hierarchical timing wheel that keeps its items on disk.
// Time is an argument and payloads are bytes: it has no clock and knows no Kafka.
//
// # Levels
//
// A slot of level 0 is 1.024 s wide, and one of each level above is 64 times
// wider: 66 s, 70 min, 3 days, 199 days, 35 years. Only occupied slots exist. An
// item goes in the widest slot that is not near the present, where near means
// within a quarter of the slot's own width.
//
// Say it is 09:00 and an item is due at 14:00. The 3-day slot around 14:00 is
// near, but the 70-minute one, from 13:20 say, is not, so the item goes there.
// At 13:02 that slot becomes near and cascades: its items are inserted again, now in
// 66-second slots. Some 16 s before its own such slot starts, the item moves to
// level 0. Cascades thus end well before anything in them is due.
//
// # Chunks
//
// A slot buffers items in memory, then sorts them into a chunk, which is one
// blob of the [Backend]. Far items share wide slots, so chunks stay large,
// and memory holds about 250 bytes for each chunk and none for each item.
//
// Items leave by a merge of sorted chunks, read through small windows. So the
// order is exact to the millisecond, a slot of any size streams, and a cascade
// that is late costs only speed: it exists to keep the merge narrow.
//
// A chunk is compressed if that pays, by the goroutine that writes it, and in frames
// so that a window can be read without the rest. All sizes are uncompressed ones, except
// that [Store.Room] gains what compression saves.
//
// An item that its owner no longer calls live is dead. It is dropped when it
// reaches the front, or when its chunk is cleaned, which starts once a fifth of the
// wheel's bytes are dead.
//
// # Saving
//
// [Store.Save] records all wheels, the index and the owner's state as of one
// moment. After a crash the store opens as of the last save that reached the
// disk. Nothing is synced, for the owner can build it all again.
//
// A Store and its wheels are for one goroutine. The first failure sticks: from
// then on wheels may look empty, so check [Store.Err] before acting on that.
//
// # Packages
//
// Package index is the key-value index, disk is the backend on Badger, and wheeltest
// has a backend in memory. The wheels and the index write through internal/blob.
package wheel
