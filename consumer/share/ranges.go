package share

import (
	"cmp"
	"slices"

	"github.com/ottla/ottla/consumer/internal/records"
)

// split returns the parts of ranges that lie inside by, and the rest. In each list the ranges are in order and do not overlap.
func split(ranges, by []records.Range) (inside, outside []records.Range) {
	for _, r := range ranges {
		for len(by) > 0 && by[0].From < r.To && r.From < r.To {
			common := records.Range{From: max(r.From, by[0].From), To: min(r.To, by[0].To)}
			if common.From < common.To {
				if r.From < common.From {
					outside = append(outside, records.Range{From: r.From, To: common.From})
				}
				inside = append(inside, common)
				r.From = common.To
			}
			if by[0].To <= r.To {
				by = by[1:]
			}
		}
		if r.From < r.To {
			outside = append(outside, r)
		}
	}
	return inside, outside
}

func sorted(ranges []records.Range) []records.Range {
	slices.SortFunc(ranges, func(a, b records.Range) int { return cmp.Compare(a.From, b.From) })
	return ranges
}

func overlaps(ranges []records.Range, other records.Range) bool {
	return slices.ContainsFunc(ranges, func(r records.Range) bool { return r.From < other.To && other.From < r.To })
}
