package history

import (
	"slices"
	"testing"
	"time"
)

var orders = Partition{"orders", 0}

func at(offset int64) Place { return Place{orders, offset} }

// laid lays producer 0's records out from an offset.
func laid(from int64, numbers ...int32) []Sighting {
	var records []Sighting
	for index, number := range numbers {
		records = append(records, Sighting{ID{0, number}, at(from + int64(index))})
	}
	return records
}

// sound has three overlapping sends, all acknowledged and held by two brokers.
func sound() *History {
	h := &History{Replicas: []Replica{{1, at(0), nil}, {2, at(0), nil}}}
	for _, record := range laid(0, 0, 1, 2) {
		h.Sends = append(h.Sends, Send{record, Span{0, 10}, OK, true})
	}
	h.store(0, 0, 1, 2)
	return h
}

func (h *History) store(start int64, numbers ...int32) {
	for index := range h.Replicas {
		h.Replicas[index].Start, h.Replicas[index].Records = at(start), laid(start, numbers...)
	}
}

func (h *History) read(group string, from int64, records []Sighting) {
	h.Reads = append(h.Reads, &Read{group, at(from), records})
}

func (h *History) swap() {
	h.Sends[1].Offset, h.Sends[2].Offset = 2, 1
	h.store(0, 0, 2, 1)
}

func (h *History) commit(offset int64, began time.Duration, outcome Outcome) *History {
	h.Commits = append(h.Commits, Commit{"g", at(offset), Span{began, began + 5}, outcome})
	return h
}

func (h *History) lookUp(offset int64, began time.Duration) {
	h.Lookups = append(h.Lookups, Lookup{"g", at(offset), Span{began, began + 5}})
}

func TestCheckNamesEachFaultAndNothingElse(t *testing.T) {
	mark := func(offset int64, epoch int32) Mark { return Mark{at(offset), HighWatermark, epoch} }
	for _, test := range []struct {
		name   string
		change func(h *History)
		want   []string
	}{
		{"a sound history", func(h *History) { h.read("", 0, laid(0, 0, 1)) }, nil},
		{"a lost tail", func(h *History) { h.store(0, 0, 1) }, []string{Lost}},
		{"a lost head", func(h *History) { h.store(1, 1, 2) }, []string{Lost}},
		{"a lost partition", func(h *History) { h.Replicas = nil }, []string{Lost}},
		{"one short replica", func(h *History) { h.Replicas[1].Records = laid(0, 0, 1) }, []string{Lost}},
		{"an unknown send that stayed", func(h *History) { h.Sends[2].Outcome = Unknown }, nil},
		{"an unknown send that went", func(h *History) { h.Sends[2].Outcome = Unknown; h.store(0, 0, 1) }, nil},
		{"a read that was taken back", func(h *History) {
			h.Sends[2].Outcome = Unknown
			h.read("", 0, laid(0, 0, 1, 2))
			h.store(0, 0, 1)
		}, []string{Lost}},
		{"an overwritten record", func(h *History) {
			h.Sends = append(h.Sends, Send{Sighting: Sighting{ID{0, 3}, at(0)}})
			h.store(0, 0, 1, 3)
		}, []string{Lost, "forked"}},
		{"replicas that disagree", func(h *History) {
			h.Sends[2].Outcome = Unknown
			h.Sends = append(h.Sends, Send{Sighting: Sighting{ID{0, 3}, at(0)}})
			h.Replicas[1].Records = laid(0, 0, 1, 3)
		}, []string{"forked"}},
		{"a retry stored twice", func(h *History) { h.store(0, 0, 1, 2, 2) }, []string{"repeated"}},
		{"a wrong acknowledgement", func(h *History) { h.Sends[2].Offset = 7 }, []string{Lost, "repeated"}},
		{"a record from nowhere", func(h *History) { h.store(0, 0, 1, 2, 9) }, []string{"invented"}},
		{"a refused record", func(h *History) { h.Sends[2].Outcome = Failed }, []string{"invented"}},
		{"a record in the wrong partition", func(h *History) {
			h.Sends[2].Outcome, h.Sends[2].Index = Unknown, 1
		}, []string{"invented"}},

		{"swapped idempotent sends", (*History).swap, []string{"reordered"}},
		{"swapped plain sends that overlap", func(h *History) { h.swap(); h.Sends[2].Idempotent = false }, nil},
		{"swapped plain sends that do not", func(h *History) {
			h.swap()
			h.Sends[2].Idempotent, h.Sends[2].Span = false, Span{11, 12}
		}, []string{"reordered"}},
		{"a consumer that skips", func(h *History) { h.read("", 0, laid(1, 1, 2)) }, []string{"jumped"}},
		{"a consumer that rewinds", func(h *History) {
			h.read("", 0, slices.Concat(laid(0, 0, 1), laid(1, 1)))
		}, []string{"jumped"}},

		{"marks that rise", func(h *History) { h.Marks = []Mark{mark(1, 0), mark(1, 1), mark(3, 1)} }, nil},
		{"a mark that falls in an epoch", func(h *History) { h.Marks = []Mark{mark(2, 0), mark(1, 0)} }, []string{"fell"}},
		{"a mark that falls in a failover", func(h *History) { h.Marks = []Mark{mark(2, 0), mark(1, 1)} }, []string{"fell"}},
		{"a deposed leader's mark", func(h *History) { h.Marks = []Mark{mark(2, 1), mark(1, 0)} }, nil},
		{"a mark beyond the end", func(h *History) { h.Marks = []Mark{mark(4, 0)} }, []string{"fell"}},

		{"a deletion", func(h *History) { h.Trims = []Trim{{at(1), OK}}; h.store(1, 1, 2) }, nil},
		{"an unknown deletion", func(h *History) { h.Trims = []Trim{{at(2), Unknown}}; h.store(1, 1, 2) }, nil},
		{"a deletion that went too far", func(h *History) { h.Trims = []Trim{{at(1), OK}}; h.store(2, 2) }, []string{Lost}},
		{"a deletion that was undone", func(h *History) { h.Trims = []Trim{{at(1), OK}} }, []string{"undeleted"}},

		{"no commit yet", func(h *History) { h.commit(1, 10, OK).lookUp(NoOffset, 12) }, nil},
		{"the last commit", func(h *History) { h.commit(1, 0, OK).commit(2, 10, OK).lookUp(2, 20) }, nil},
		{"a commit under way", func(h *History) { h.commit(1, 0, OK).commit(2, 10, OK).lookUp(1, 12) }, nil},
		{"a commit that landed late", func(h *History) { h.commit(1, 0, Unknown).commit(2, 10, OK).lookUp(1, 20) }, nil},
		{"an old commit", func(h *History) { h.commit(1, 0, OK).commit(2, 10, OK).lookUp(1, 20) }, []string{"misremembered"}},
		{"a forgotten group", func(h *History) { h.commit(1, 0, OK).lookUp(NoOffset, 20) }, []string{"misremembered"}},
		{"a refused commit", func(h *History) { h.commit(1, 0, Failed).lookUp(1, 20) }, []string{"misremembered"}},
		{"a commit from the future", func(h *History) { h.commit(1, 30, OK).lookUp(1, 20) }, []string{"misremembered"}},
		{"a group that reads twice", func(h *History) { h.read("g", 1, laid(1, 1, 2)); h.read("g", 0, laid(0, 0, 1)) }, nil},
		{"a group that skips", func(h *History) { h.read("g", 0, laid(0, 0)); h.read("g", 2, laid(2, 2)) }, []string{"skipped"}},
	} {
		history := sound()
		test.change(history)
		var kinds []string
		for _, problem := range history.Check() {
			kinds = append(kinds, problem.Kind)
		}
		if kinds = slices.Compact(kinds); !slices.Equal(kinds, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, history.Check(), test.want)
		}
	}
}
