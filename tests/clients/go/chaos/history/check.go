package history

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

// Problem is one broken promise.
type Problem struct{ Kind, Detail string }

func (p Problem) String() string { return p.Kind + ": " + p.Detail }

// Lost is the kind of problem in which a replica lacks a record that was acknowledged or read.
const Lost = "lost"

type checker struct {
	*History
	sent     map[ID]Send
	seen     []Sighting // each distinct sighting, from acknowledgements, then reads, then replicas
	promised int        // how many of them a producer or a consumer saw
	problems []Problem
}

// Check lists every way in which the history breaks a promise.
// The load has no transactions and no compaction, so offsets have no gaps.
func (h *History) Check() []Problem {
	c := checker{History: h, sent: make(map[ID]Send, len(h.Sends))}
	c.gather()
	c.nothingLost()
	c.oneRecordOnePlace()
	c.nothingInvented()
	c.ordered()
	c.noJumps()
	c.marksNeverFall()
	c.trimsHold()
	c.commitsHold()
	c.groupsSkipNothing()
	return c.problems
}

func (c *checker) report(kind, format string, values ...any) {
	c.problems = append(c.problems, Problem{kind, fmt.Sprintf(format, values...)})
}

func (c *checker) gather() {
	known := make(map[Sighting]bool, len(c.Sends))
	see := func(records ...Sighting) {
		for _, record := range records {
			if !known[record] {
				known[record] = true
				c.seen = append(c.seen, record)
			}
		}
	}
	for _, send := range c.Sends {
		c.sent[send.ID] = send
		if send.Outcome == OK {
			see(send.Sighting)
		}
	}
	for _, read := range c.Reads {
		see(read.Records...)
	}
	c.promised = len(c.seen)
	for _, replica := range c.Replicas {
		see(replica.Records...)
	}
}

func (c *checker) nothingLost() {
	deletable := map[Partition]int64{}
	for _, trim := range c.Trims {
		if trim.Outcome != Failed {
			deletable[trim.Partition] = max(deletable[trim.Partition], trim.Offset)
		}
	}
	replicas := map[Partition][]Replica{}
	for _, replica := range c.Replicas {
		replicas[replica.Start.Partition] = append(replicas[replica.Start.Partition], replica)
	}
	for _, record := range c.seen[:c.promised] {
		if len(replicas[record.Partition]) == 0 {
			c.report(Lost, "%v has no replica", record)
		}
		for _, replica := range replicas[record.Partition] {
			index := record.Offset - replica.Start.Offset
			deleted := index < 0 && record.Offset < deletable[record.Partition]
			held := index >= 0 && record.Offset < replica.end() && replica.Records[index] == record
			if !deleted && !held {
				c.report(Lost, "%v is not on broker %d", record, replica.Broker)
			}
		}
	}
}

func (c *checker) oneRecordOnePlace() {
	at := make(map[Place]ID, len(c.seen))
	where := make(map[ID]Place, len(c.seen))
	for _, record := range c.seen {
		if other, taken := at[record.Place]; taken {
			c.report("forked", "%v held %v and %v", record.Place, other, record.ID)
		}
		if other, again := where[record.ID]; again {
			c.report("repeated", "%v was at %v and at %v", record.ID, other, record.Place)
		}
		at[record.Place], where[record.ID] = record.ID, record.Place
	}
}

func (c *checker) nothingInvented() {
	for _, record := range c.seen {
		if send, found := c.sent[record.ID]; !found || send.Partition != record.Partition {
			c.report("invented", "%v was never sent there", record)
		} else if send.Outcome == Failed {
			c.report("invented", "%v had been refused for certain", record)
		}
	}
}

// ordered walks each partition backwards, so that it knows the earliest of the sends that follow.
func (c *checker) ordered() {
	type stream struct {
		producer int32
		Partition
	}
	lowestNumber := map[stream]int32{}
	firstAcknowledged := map[Partition]Send{}
	walked := make(map[ID]bool, len(c.seen))
	records := slices.DeleteFunc(slices.Clone(c.seen), func(record Sighting) bool {
		_, sent := c.sent[record.ID]
		again := walked[record.ID]
		walked[record.ID] = true
		return !sent || again // both are reported elsewhere
	})
	slices.SortStableFunc(records, func(a, b Sighting) int { return int(b.Offset - a.Offset) })
	for _, record := range records {
		send, from := c.sent[record.ID], stream{record.Producer, record.Partition}
		lowest, followed := lowestNumber[from]
		later, found := firstAcknowledged[record.Partition]
		switch {
		case send.Idempotent && followed && lowest < record.Number:
			c.report("reordered", "%v lies before its producer's number %d", record, lowest)
		case found && later.precedes(send.Span):
			c.report("reordered", "%v was sent after %v was acknowledged", record, later.Sighting)
		}
		lowestNumber[from] = record.Number
		if send.Outcome == OK && (!found || send.Ended < later.Ended) {
			firstAcknowledged[record.Partition] = send
		}
	}
}

func (c *checker) noJumps() {
	walk := func(from Place, records []Sighting) {
		next := from.Offset
		for _, record := range records {
			if record.Offset != next {
				c.report("jumped", "a reader expected offset %d and got %v", next, record)
			}
			next = record.Offset + 1
		}
	}
	for _, read := range c.Reads {
		walk(read.From, read.Records)
	}
	for _, replica := range c.Replicas {
		walk(replica.Start, replica.Records)
	}
}

// marksNeverFall excuses only a deposed leader that does not know it yet: leaders hold no lease.
func (c *checker) marksNeverFall() {
	type series struct {
		Partition
		MarkKind
	}
	highest := map[series]map[int32]int64{}
	for _, mark := range c.Marks {
		key := series{mark.Partition, mark.Kind}
		if highest[key] == nil {
			highest[key] = map[int32]int64{}
		}
		for epoch, offset := range highest[key] {
			if epoch <= mark.Epoch && offset > mark.Offset {
				c.report("fell", "the %s of %v was %d in epoch %d, then %d in epoch %d",
					mark.Kind, mark.Partition, offset, epoch, mark.Offset, mark.Epoch)
				break
			}
		}
		highest[key][mark.Epoch] = max(highest[key][mark.Epoch], mark.Offset)
	}
	for _, replica := range c.Replicas {
		for offset := range maps.Values(highest[series{replica.Start.Partition, HighWatermark}]) {
			if offset > replica.end() {
				c.report("fell", "the high watermark of %v was %d, but broker %d ends at %d",
					replica.Start.Partition, offset, replica.Broker, replica.end())
				break
			}
		}
	}
}

func (c *checker) trimsHold() {
	for _, replica := range c.Replicas {
		undone := func(trim Trim) bool {
			return trim.Outcome == OK && trim.Partition == replica.Start.Partition && trim.Offset > replica.Start.Offset
		}
		if index := slices.IndexFunc(c.Trims, undone); index >= 0 {
			c.report("undeleted", "all before %v was deleted, but broker %d starts at %d",
				c.Trims[index].Place, replica.Broker, replica.Start.Offset)
		}
	}
}

// commitsHold treats each group's offset in a partition as a register.
// A lookup must give a value that was written, and not certainly overwritten before the lookup began.
func (c *checker) commitsHold() {
	type register struct {
		group string
		Partition
	}
	commits := map[register][]Commit{}
	for _, commit := range c.Commits {
		key := register{commit.Group, commit.Partition}
		commits[key] = append(commits[key], commit)
	}
	for _, lookup := range c.Lookups {
		// The latest that the value can have been written, and the last acknowledged write to have begun.
		written, newest := time.Duration(math.MinInt64), Commit{Place: Place{Offset: NoOffset}, Span: Span{-1, -1}}
		if lookup.Offset == NoOffset {
			written = -1
		}
		for _, commit := range commits[register{lookup.Group, lookup.Partition}] {
			if commit.Offset == lookup.Offset && commit.Outcome != Failed && !lookup.precedes(commit.Span) {
				written = max(written, commit.Ended)
				if commit.Outcome == Unknown {
					written = math.MaxInt64
				}
			}
			if commit.Outcome == OK && commit.precedes(lookup.Span) && commit.Began > newest.Began {
				newest = commit
			}
		}
		if written < newest.Began {
			c.report("misremembered", "group %s was given %v after %v, but had committed %d",
				lookup.Group, lookup.Place, lookup.Began, newest.Offset)
		}
	}
}

func (c *checker) groupsSkipNothing() {
	type share struct {
		group string
		Partition
	}
	reads := slices.DeleteFunc(slices.Clone(c.Reads), func(read *Read) bool { return read.Group == "" })
	slices.SortStableFunc(reads, func(a, b *Read) int { return int(a.From.Offset - b.From.Offset) })
	covered := map[share]int64{}
	for _, read := range reads {
		key := share{read.Group, read.From.Partition}
		if read.From.Offset > covered[key] {
			c.report("skipped", "group %s read up to %d, and went on from %v", read.Group, covered[key], read.From)
		}
		covered[key] = max(covered[key], read.From.Offset+int64(len(read.Records)))
	}
}
