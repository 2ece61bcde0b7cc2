package main

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/clients/chaos/history"
)

// valueOf is the record's id and a filler that follows from it: mostly short, now and then many blocks long.
func valueOf(id history.ID) []byte {
	random := rand.New(rand.NewPCG(uint64(id.Producer), uint64(id.Number)))
	words := 1 + random.IntN(30)
	if random.IntN(500) == 0 {
		words = 1 + random.IntN(10_000)
	}
	value := binary.BigEndian.AppendUint64(nil, uint64(id.Producer)<<32|uint64(id.Number))
	for range words {
		value = binary.BigEndian.AppendUint64(value, random.Uint64()>>32) // half zeros, so that it compresses
	}
	return value
}

func identify(value []byte) (id history.ID, intact bool) {
	if len(value) < 8 {
		return id, false
	}
	id = history.ID{Producer: int32(binary.BigEndian.Uint32(value)), Number: int32(binary.BigEndian.Uint32(value[4:]))}
	return id, bytes.Equal(value, valueOf(id))
}

func placeOf(record *kgo.Record) history.Place {
	return history.Place{Partition: history.Partition{Topic: record.Topic, Index: record.Partition}, Offset: record.Offset}
}

func sightingOf(record *kgo.Record) history.Sighting {
	id, intact := identify(record.Value)
	if !intact {
		fail("the value at %v has changed", placeOf(record))
	}
	return history.Sighting{ID: id, Place: placeOf(record)}
}
