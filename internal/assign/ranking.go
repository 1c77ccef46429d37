package assign

import (
	"cmp"
	"slices"
)

// ranking keeps the members sorted by load while loads change by one. Members
// of equal load form a run; a change swaps the member to an end of its run and
// moves the border.
type ranking struct {
	members []int32 // The lightest comes first.
	load    []int32 // It is indexed by member.
	place   []int32 // It maps a member to its index in members.
	runs    []int32 // It maps a load to the index of the first member with at least that load.
}

func newRanking(load []int32, maxLoad int) *ranking {
	r := &ranking{
		members: make([]int32, len(load)),
		load:    load,
		place:   make([]int32, len(load)),
		runs:    make([]int32, maxLoad+2),
	}
	for m := range r.members {
		r.members[m] = int32(m)
	}
	slices.SortFunc(r.members, func(a, b int32) int {
		return cmp.Or(cmp.Compare(load[a], load[b]), cmp.Compare(a, b))
	})
	for i, m := range r.members {
		r.place[m] = int32(i)
		r.runs[load[m]+1]++
	}
	for l := 1; l < len(r.runs); l++ {
		r.runs[l] += r.runs[l-1]
	}
	return r
}

func (r *ranking) raise(m int32) {
	r.load[m]++
	r.runs[r.load[m]]--
	r.swapTo(m, r.runs[r.load[m]])
}

func (r *ranking) lower(m int32) {
	r.swapTo(m, r.runs[r.load[m]])
	r.runs[r.load[m]]++
	r.load[m]--
}

func (r *ranking) swapTo(m, place int32) {
	other := r.members[place]
	r.members[place], r.members[r.place[m]] = m, other
	r.place[other], r.place[m] = r.place[m], place
}

// lighterThan returns the members whose load is below load, lightest first.
func (r *ranking) lighterThan(load int32) []int32 {
	return r.members[:r.runs[max(load, 0)]]
}
