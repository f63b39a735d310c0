// Package binlog reads a MySQL row-format binary log, from a live source or a
// file, with the partition ids that row events carry.
//
// It has two layers. A [Reader] ([Stream] or [File]) yields [Record] values:
// whole events with verified checksums, which may be stored and read back
// later. A [Decoder] turns the records of any Reader into transactions of
// [Event] values. Row images are measured but not decoded; the accessors of
// [Column] give exact values on demand.
//
// No type here is safe for concurrent use, but records and events are never
// changed after they are returned and may be handed to other goroutines. Small
// records share allocations of 32 KiB, so copy one that is kept for long.
package binlog
