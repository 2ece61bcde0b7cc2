package main

import (
	"testing"

	"penstock/clients/chaos/history"
)

func TestAChangedValueIsNoticed(t *testing.T) {
	sent := history.ID{Producer: 2, Number: 77}
	value := valueOf(sent)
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
