package main

import (
	"slices"
	"strings"
	"testing"
)

// partition lays producer 0's records out from offset 0.
func partition(numbers ...int32) []Sighting {
	var records []Sighting
	for offset, number := range numbers {
		records = append(records, Sighting{ID{0, number}, Place{0, int64(offset)}})
	}
	return records
}

func TestCheckNamesEachFault(t *testing.T) {
	sound := partition(0, 1, 2)
	for name, test := range map[string]struct {
		history History
		want    []string
	}{
		"a sound history":            {History{sound, sound[:2], sound}, nil},
		"a lost tail":                {History{sound, nil, sound[:2]}, []string{"lost"}},
		"a read that was taken back": {History{sound[:2], sound, sound[:2]}, []string{"lost"}},
		"a retry stored twice":       {History{sound, nil, partition(0, 1, 2, 2)}, []string{"repeated"}},
		"swapped sends":              {History{partition(0, 2, 1), nil, partition(0, 2, 1)}, []string{"reordered"}},
		"a record from nowhere":      {History{sound, nil, partition(0, 1, 2, 9)}, []string{"invented"}},
		"a wrong acknowledgement":    {History{[]Sighting{{ID{0, 0}, Place{0, 7}}}, nil, sound[:1]}, []string{"moved"}},
		"a consumer that skips":      {History{sound, sound[1:], sound}, []string{"jumped"}},
		"a consumer that rewinds":    {History{sound, slices.Concat(sound, sound), sound}, []string{"jumped"}},
	} {
		var kinds []string
		for _, problem := range test.history.Check() {
			kind, _, _ := strings.Cut(problem, ":")
			kinds = append(kinds, kind)
		}
		if !slices.Equal(kinds, test.want) {
			t.Errorf("%s: got %v, want %v", name, kinds, test.want)
		}
	}
}

func TestAChangedValueIsNoticed(t *testing.T) {
	sent := ID{2, 77}
	value := sent.value()
	if id, intact := identify(value); id != sent || !intact {
		t.Errorf("got %v, intact %v", id, intact)
	}
	value[len(value)-1] ^= 1
	for _, changed := range [][]byte{value, value[:len(value)-1], nil} {
		if _, intact := identify(changed); intact {
			t.Errorf("%x passed", changed)
		}
	}
}
