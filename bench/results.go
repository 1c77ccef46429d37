package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// figures are the measurements of one round. The first is the one that contenders are compared by.
type figures []struct {
	heading string
	value   float64
}

// results has the figures of each round, by job and then by contender.
type results map[string]map[string][]figures

func (r results) add(job, who string, round figures) {
	if r[job] == nil {
		r[job] = map[string][]figures{}
	}
	r[job][who] = append(r[job][who], round)
}

func column(rounds []figures, i int) (values []float64) {
	for _, round := range rounds {
		values = append(values, round[i].value)
	}
	return values
}

// print gives each job's contenders from the lowest first figure, with its ratio to Ottla's.
func (r results) print(e *env) {
	var rows []string
	for _, job := range slices.Backward(slices.Sorted(maps.Keys(r))) {
		first := func(who string) float64 { return median(column(r[job][who], 0)) }
		for _, who := range slices.SortedFunc(maps.Keys(r[job]), func(a, b string) int { return cmp.Compare(first(a), first(b)) }) {
			rounds := r[job][who]
			headings, cells := []string{"job", "client"}, []string{job, who}
			for i, figure := range rounds[0] {
				headings, cells = append(headings, figure.heading), append(cells, withSpread(column(rounds, i)))
			}
			if r[job][ottlaName] != nil {
				headings, cells = append(headings, "to Ottla's"), append(cells, fmt.Sprintf("%.2fx", first(who)/first(ottlaName)))
			}
			if rows == nil {
				rows = append(rows, strings.Join(headings, "\t"))
			}
			rows = append(rows, strings.Join(cells, "\t"))
		}
	}
	e.table(rows...)
}

// withSpread gives the median, and half the range as a share of it.
func withSpread(values []float64) string {
	middle := median(values)
	if middle < 10 {
		return fmt.Sprintf("%.3f", middle)
	}
	return fmt.Sprintf("%.0f ±%.0f%%", middle, 50*(slices.Max(values)-slices.Min(values))/middle)
}
