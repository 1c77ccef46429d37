package checker

import (
	"fmt"
	"slices"
	"strings"
)

// summary gives the first violation of each kind, and the part of the history that bears on the very first.
func summary(found []violation, events []event) string {
	var text strings.Builder
	counts := map[anomaly]int{}
	for _, v := range found {
		counts[v.anomaly]++
	}
	for _, v := range found {
		if count := counts[v.anomaly]; count > 0 {
			fmt.Fprintf(&text, "%s (%d): %s\n", v.anomaly, count, v.text)
			delete(counts, v.anomaly)
		}
	}
	text.WriteString("\nwhat bears on the first:\n")
	for _, e := range excerpt(found[0], events) {
		fmt.Fprintln(&text, e)
	}
	return text.String()
}

// excerpt returns the events of a violation's records and of their transactions,
// with the faults around them. For one without records it returns the last faults and notes.
func excerpt(v violation, events []event) []event {
	const faultsBefore, most = 6, 50
	txns := map[string]bool{}
	concerns := func(e event) bool {
		return e.value != "" && slices.Contains(v.values, e.value) || e.value == "" && txns[e.txn] ||
			v.values == nil && (e.kind == noted || e.kind == stalled)
	}
	var kept []event
	end := 0
	for _, e := range events {
		switch {
		case concerns(e):
			if end == 0 {
				kept = kept[max(0, len(kept)-faultsBefore):]
			}
			if e.txn != "" {
				txns[e.txn] = true
			}
			kept = append(kept, e)
			end = len(kept)
		case e.kind == struck:
			kept = append(kept, e)
		}
	}
	if v.values == nil {
		return kept[max(0, len(kept)-most):]
	}
	return kept[:min(len(kept), end+faultsBefore, most)]
}

// transcript gives all that is known of a run.
func transcript(o outcome, found []violation, brokerLog string) string {
	var text strings.Builder
	for _, v := range found {
		fmt.Fprintf(&text, "%s: %s\n", v.anomaly, v.text)
	}
	text.WriteString("\nhistory:\n")
	for _, e := range o.events {
		fmt.Fprintln(&text, e)
	}
	for i, log := range o.logs {
		if i == 0 || !slices.Equal(log, o.logs[0]) {
			fmt.Fprintf(&text, "\nthe logs, after %d changes of leader:\n", i)
			for _, found := range log {
				fmt.Fprintln(&text, found.place, found.value)
			}
		}
	}
	return text.String() + "\n" + brokerLog
}
