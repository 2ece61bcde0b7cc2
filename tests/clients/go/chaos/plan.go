package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

type Kind string

const (
	Kill        Kind = "kill"
	Freeze      Kind = "freeze"
	Stop        Kind = "stop"
	OneWay      Kind = "one-way"
	TwoWay      Kind = "two-way"
	Wipe        Kind = "wipe"
	PowerCut    Kind = "power-cut"
	PowerCutAll Kind = "power-cut-all"
)

// allKinds are those that are drawn. The number of PowerCutAll is given instead.
var allKinds = []Kind{Kill, Freeze, Stop, OneWay, TwoWay, Wipe, PowerCut}

var weights = map[Kind]int{Kill: 5, Freeze: 4, Stop: 3, OneWay: 3, TwoWay: 3, Wipe: 1, PowerCut: 3}

func parseKinds(names []string) (kinds []Kind, err error) {
	for _, name := range names {
		if !slices.Contains(allKinds, Kind(name)) {
			return nil, fmt.Errorf("%q is not one of %v", name, allKinds)
		}
		kinds = append(kinds, Kind(name))
	}
	return kinds, nil
}

// Aim is whom a fault is meant for. If that node is down already, the fault hits another.
type Aim int

const (
	Anyone Aim = iota
	PartitionLeader
	ControllerLeader
	Coordinator
)

type Fault struct {
	kind         Kind
	aim          Aim
	begins, ends time.Duration // from the start of its round
	seed         uint64        // for the choices that depend on the cluster's state
}

// Readiness is what a round waits for before it begins.
type Readiness int

const (
	Recovering Readiness = iota // nothing, so that its faults land in the recovery from the last ones
	Serving
	Whole
)

// Round is a few faults that overlap. All of them have ended before the next round.
type Round struct {
	after  Readiness
	faults []Fault
}

// plan draws the rounds from the seed alone. No round has more faults than overlap, so each finds a node that is up.
// A wipe hits only a cluster that is whole, and a power cut of all nodes comes last in its round.
func plan(seed uint64, faults, powerCuts int, kinds []Kind, overlap int) []Round {
	random := rand.New(rand.NewPCG(seed, 0))
	var pool []Kind
	for _, kind := range kinds {
		pool = append(pool, slices.Repeat([]Kind{kind}, weights[kind])...)
	}
	// Each kind comes once before any is drawn, so that a short run has them all.
	sequence := slices.Concat(slices.Repeat([]Kind{PowerCutAll}, powerCuts), kinds)
	for len(sequence) < faults {
		sequence = append(sequence, pool[random.IntN(len(pool))])
	}
	sequence = sequence[:faults]
	random.Shuffle(faults, func(a, b int) { sequence[a], sequence[b] = sequence[b], sequence[a] })

	between := func(low, high int) time.Duration { return time.Duration(low+random.IntN(high-low)) * time.Millisecond }
	var rounds []Round
	room, begins := 0, time.Duration(0)
	for _, kind := range sequence {
		if room == 0 || kind == Wipe {
			after := []Readiness{Recovering, Serving, Serving, Serving, Whole}[random.IntN(5)]
			if kind == Wipe || len(rounds) == 0 {
				after = Whole
			}
			rounds = append(rounds, Round{after: after})
			room, begins = min(overlap, 1+random.IntN(4)), between(0, 400)
		}
		// A long fault outlasts a broker's session of 3 s, and a short one may end before anyone has noticed.
		length, oddsOfLong := between(0, 1500), 6
		if kind == Freeze || kind == OneWay || kind == TwoWay {
			oddsOfLong = 2
		}
		if overlap > 1 && random.IntN(oddsOfLong) == 0 {
			length = between(2500, 4500)
		}
		if kind == PowerCutAll {
			room, length = 1, between(0, 300)
		}
		aim := []Aim{Anyone, PartitionLeader, ControllerLeader, ControllerLeader, Coordinator}[random.IntN(5)]
		round := &rounds[len(rounds)-1]
		round.faults = append(round.faults, Fault{kind, aim, begins, begins + length, random.Uint64()})
		room, begins = room-1, begins+time.Duration(random.Float64()*float64(length))
	}
	return rounds
}
