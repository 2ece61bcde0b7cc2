// Package history holds what clients saw during a run, and checks it against the broker's promises.
package history

import (
	"fmt"
	"time"
)

// History is all that the clients saw.
type History struct {
	Sends    []Send
	Reads    []*Read
	Marks    []Mark // in the order in which they were asked for, one at a time
	Trims    []Trim
	Commits  []Commit
	Lookups  []Lookup
	Replicas []Replica // read after the last fault had healed
}

// ID names a record: its producer, and its place among that producer's sends.
type ID struct{ Producer, Number int32 }

func (id ID) String() string { return fmt.Sprintf("record %d/%d", id.Producer, id.Number) }

type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

type Place struct {
	Partition
	Offset int64
}

func (p Place) String() string { return fmt.Sprintf("%v@%d", p.Partition, p.Offset) }

// Sighting says that a record was at a place, according to an acknowledgement or a fetch.
type Sighting struct {
	ID
	Place
}

func (s Sighting) String() string { return fmt.Sprintf("%v at %v", s.ID, s.Place) }

type Outcome int

const (
	Unknown Outcome = iota // may take effect, also long after the call has returned
	OK
	Failed // must never take effect
)

// Span is when a call began and returned, counted from the start of the run.
type Span struct{ Began, Ended time.Duration }

func (s Span) precedes(other Span) bool { return s.Ended < other.Began }

// Send is one record given to a producer. Its offset counts only if the outcome is OK.
type Send struct {
	Sighting
	Span
	Outcome
	Idempotent bool
}

// Read is what one consumer got from one partition between two assignments.
type Read struct {
	Group   string // empty for a consumer outside any group
	From    Place
	Records []Sighting
}

type MarkKind string

const (
	LogStart      MarkKind = "log start"
	HighWatermark MarkKind = "high watermark"
)

// Mark is an answer to ListOffsets from the leader of an epoch.
type Mark struct {
	Place
	Kind  MarkKind
	Epoch int32
}

// Trim is a DeleteRecords call.
type Trim struct {
	Place
	Outcome
}

// Commit is one attempt to store a group's offset.
type Commit struct {
	Group string
	Place
	Span
	Outcome
}

// Lookup is an answer to OffsetFetch. Its offset is NoOffset if the group has committed none.
type Lookup struct {
	Group string
	Place
	Span
}

const NoOffset = -1

// Replica is all that one broker serves of a partition.
type Replica struct {
	Broker  int32
	Start   Place
	Records []Sighting
}

func (r Replica) end() int64 { return r.Start.Offset + int64(len(r.Records)) }
