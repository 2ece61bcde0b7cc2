package main

import (
	"reflect"
	"testing"
)

func TestAPlanHasTheFaultsAskedForAndWipesOnlyAWholeCluster(t *testing.T) {
	for seed := range uint64(100) {
		rounds := plan(seed, 200, 20, allKinds, 3)
		if !reflect.DeepEqual(rounds, plan(seed, 200, 20, allKinds, 3)) {
			t.Fatalf("seed %d gave two plans", seed)
		}
		counts, total := map[Kind]int{}, 0
		for _, round := range rounds {
			for index, fault := range round.faults {
				counts[fault.kind]++
				total++
				if fault.kind == Wipe && (index > 0 || round.after != Whole) ||
					fault.kind == PowerCutAll && index != len(round.faults)-1 || index >= 3 {
					t.Fatalf("seed %d has the round %+v", seed, round)
				}
			}
		}
		if total != 200 || counts[PowerCutAll] != 20 || len(counts) != len(allKinds)+1 {
			t.Fatalf("seed %d has %v", seed, counts)
		}
	}
}
