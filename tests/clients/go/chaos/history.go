package main

import (
	"fmt"
	"slices"
)

// ID names a record: its producer, and its place among that producer's sends.
type ID struct{ Producer, Number int32 }

// Place is where a record is in the topic.
type Place struct {
	Partition int32
	Offset    int64
}

// Sighting says that a record was at a place, according to an acknowledgement or a fetch.
type Sighting struct {
	ID
	Place
}

// History is all that the clients saw. Producers retry without limit, so each send ends in an acknowledgement.
type History struct {
	Acknowledged []Sighting
	Live         []Sighting // what a consumer read during the kills, in its order
	Final        []Sighting // the whole topic, read after the last restart
}

// Check lists every way in which the history breaks the broker's promises.
func (h History) Check() []string {
	var problems []string
	report := func(format string, values ...any) { problems = append(problems, fmt.Sprintf(format, values...)) }

	acknowledged := make(map[ID]bool, len(h.Acknowledged))
	for _, record := range h.Acknowledged {
		acknowledged[record.ID] = true
	}

	type stream struct{ producer, partition int32 }
	stored := make(map[ID]Place, len(h.Final))
	newest := map[stream]int32{}
	for _, record := range h.Final {
		if first, again := stored[record.ID]; again {
			report("repeated: %+v is at %+v and at %+v", record.ID, first, record.Place)
			continue
		}
		stored[record.ID] = record.Place
		if !acknowledged[record.ID] {
			report("invented: %+v was never acknowledged", record)
		}
		from := stream{record.Producer, record.Partition}
		if record.Number < newest[from] {
			report("reordered: %+v follows number %d", record, newest[from])
		}
		newest[from] = record.Number
	}

	for _, record := range slices.Concat(h.Acknowledged, h.Live) {
		if place, found := stored[record.ID]; !found {
			report("lost: %+v", record)
		} else if place != record.Place {
			report("moved: %+v ended at %+v", record, place)
		}
	}

	for _, read := range [][]Sighting{h.Live, h.Final} {
		next := map[int32]int64{}
		for _, record := range read {
			if record.Offset != next[record.Partition] {
				report("jumped: a consumer expected offset %d and got %+v", next[record.Partition], record)
			}
			next[record.Partition] = record.Offset + 1
		}
	}
	return problems
}
