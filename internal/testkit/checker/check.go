package checker

// The judge. It has no I/O or clock: a history and the final logs go in, and violations come out.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/metadata"
)

// anomaly is a kind of violation.
type anomaly string

const (
	lost          anomaly = "lost record"
	doubled       anomaly = "doubled record"
	reordered     anomaly = "reordered records"
	skipped       anomaly = "skipped record"
	abortedRead   anomaly = "aborted read"
	phantom       anomaly = "phantom read"
	disagreement  anomaly = "offsets disagree"
	tornCommit    anomaly = "torn transaction"
	earlyCommit   anomaly = "commit ahead of handling"
	lostCommit    anomaly = "expired offset"
	earlyRetry    anomaly = "early retry"
	missedEnd     anomaly = "wrong end"
	doubleLock    anomaly = "two live locks"
	noProgress    anomaly = "no progress"
	copySeparator         = "<" // a copy's value is its own, this, and its source's
	// A result's value is its group, this, and its source's.
	resultSeparator = ">"
)

type violation struct {
	anomaly anomaly
	text    string
	values  []string // of the records concerned
}

// entry is a record that a reader of committed records finds at the end.
type entry struct {
	place
	value string
}

// outcome is what a run leaves to be judged.
type outcome struct {
	events []event
	// logs holds every topic as read under each of several leaders, in order of partition and offset.
	// It is empty if the run stalled before then.
	logs [][]entry
	// duties are those of the groups, which have all claimed to be done if there are logs.
	duties []duty
}

// write is all that its producer knows of a record.
type write struct {
	event       // that sent it
	fate  event // acked, refused or unsure; zero if the producer never said
}

// transaction is all that its producer knows of one.
type transaction struct {
	asked  int // the index of the event that asked to commit; 0 if there is none
	fate   kind
	values []string
}

type judge struct {
	outcome
	found []violation

	writes map[string]*write
	txns   map[string]*transaction
	final  []entry                             // It has the records of the topics that must keep each write once.
	places map[string]place                    // It has the values in final.
	logOf  map[metadata.TopicPartition][]entry // It has every topic.
	// readyAt has the index of the event at which a group was first ready on a partition.
	readyAt map[commit]int
}

func check(o outcome) []violation {
	j := &judge{
		outcome: o, writes: map[string]*write{}, txns: map[string]*transaction{}, places: map[string]place{},
		logOf: map[metadata.TopicPartition][]entry{}, readyAt: map[commit]int{},
	}
	j.index()
	j.checkReads()
	j.checkLocks()
	if len(o.logs) > 0 {
		j.checkLog()
		j.checkReplicas()
		j.checkWrites()
		j.checkTransactions()
		j.checkWriteOrder()
		j.checkReadsAgainstLog()
		j.checkTenures()
		j.checkCommits()
		j.checkDuties()
		j.checkEnds()
	}
	for _, e := range o.events {
		switch e.kind {
		case stalled:
			j.report(noProgress, nil, "%s: %s", e.actor, e.text)
		case expired:
			j.report(lostCommit, nil, "%s had committed %v, and at %v has no offset there", e.group, e.place, e.time)
		}
	}
	return j.found
}

func (j *judge) report(a anomaly, values []string, format string, args ...any) {
	j.found = append(j.found, violation{a, fmt.Sprintf(format, args...), values})
}

func (j *judge) reportOn(a anomaly, value, format string, args ...any) {
	j.report(a, []string{value}, value+" "+format, args...)
}

func (j *judge) index() {
	for _, e := range j.events {
		if e.txn != "" && j.txns[e.txn] == nil {
			j.txns[e.txn] = &transaction{}
		}
		switch txn := j.txns[e.txn]; e.kind {
		case sent:
			j.writes[e.value] = &write{event: e}
			if txn != nil {
				txn.values = append(txn.values, e.value)
			}
		case acked, refused, unsure:
			j.writes[e.value].fate = e
		case committing:
			txn.asked = e.index
		case committed, aborted, undecided:
			txn.fate = e.kind
		case ready:
			if at := (commit{e.group, e.TopicPartition}); j.readyAt[at] == 0 {
				j.readyAt[at] = e.index
			}
		}
	}
	if len(j.logs) == 0 {
		return
	}
	for _, found := range j.logs[0] {
		j.logOf[found.TopicPartition] = append(j.logOf[found.TopicPartition], found)
		if !isLossy(found.Topic) && !isSetAside(found.Topic) && found.Topic != results.Name {
			j.final = append(j.final, found)
		}
	}
}

// checkVisible reports a record that nobody should have seen, by the time of the event with an index.
func (j *judge) checkVisible(who string, seen entry, index int) {
	w := j.writes[seen.value]
	if w == nil || w.index > index || w.TopicPartition != seen.TopicPartition {
		j.reportOn(phantom, seen.value, "was never sent to %v, where %s found it", seen.place, who)
		return
	}
	switch txn := j.txns[w.txn]; {
	case w.fate.kind == refused:
		j.reportOn(abortedRead, seen.value, "was certainly not written, and %s found it at %v", who, seen.place)
	case txn == nil:
	case txn.fate == aborted:
		j.reportOn(abortedRead, seen.value, "belongs to a transaction that aborted, and %s found it at %v", who, seen.place)
	case strings.Contains(seen.value, copySeparator): // its producer commits unseen
	case txn.asked == 0 || txn.asked > index:
		j.reportOn(abortedRead, seen.value, "was read by %s at %v while its transaction was open", who, seen.place)
	}
}

// checkReads holds the readers to the writers, and to each other.
func (j *judge) checkReads() {
	first := map[place]event{}
	for _, e := range j.events {
		if e.kind != read {
			continue
		}
		j.checkVisible(e.actor, entry{e.place, e.value}, e.index)
		if before, ok := first[e.place]; !ok || isLossy(e.Topic) {
			first[e.place] = e
		} else if before.value != e.value {
			j.report(disagreement, []string{before.value, e.value}, "at %v, %s read %s and %s read %s", e.place, before.actor, before.value, e.actor, e.value)
		}
	}
}

func (j *judge) checkLog() {
	for _, found := range j.final {
		j.checkVisible("the last read", found, len(j.events))
		if before, again := j.places[found.value]; again {
			j.reportOn(doubled, found.value, "is at %v and at %v", before, found.place)
		} else {
			j.places[found.value] = found.place
		}
	}
}

func (j *judge) checkReplicas() {
	first := j.logs[0]
	for _, other := range j.logs[1:] {
		same := 0
		for same < min(len(first), len(other)) && first[same] == other[same] {
			same++
		}
		if same < max(len(first), len(other)) {
			a, b := append(slices.Clip(first), entry{})[same], append(slices.Clip(other), entry{})[same]
			j.report(disagreement, []string{a.value, b.value}, "one replica goes on with %q at %v, and another with %q at %v", a.value, a.place, b.value, b.place)
		}
	}
}

func (j *judge) checkWrites() {
	for _, value := range slices.Sorted(maps.Keys(j.writes)) {
		w := j.writes[value]
		at, found := j.places[value]
		switch {
		case w.fate.kind != acked || isLossy(w.Topic):
		case !found && w.txn == "":
			j.reportOn(lost, value, "was acknowledged at %v, and is not in the log", w.fate.place)
		case found && w.fate.offset >= 0 && w.fate.place != at:
			j.reportOn(disagreement, value, "was acknowledged at %v, and is at %v", w.fate.place, at)
		}
	}
}

func (j *judge) checkTransactions() {
	for _, name := range slices.Sorted(maps.Keys(j.txns)) {
		txn := j.txns[name]
		missing := slices.DeleteFunc(slices.Clone(txn.values), func(value string) bool { _, found := j.places[value]; return found })
		switch {
		case len(missing) == 0:
		case txn.fate == committed:
			j.report(lost, missing, "%s has committed, and %v of it are not in the log", name, missing)
		case len(missing) < len(txn.values):
			j.report(tornCommit, txn.values, "of %s, which is %v, the log lacks only %v", name, txn.values, missing)
		}
	}
}

// checkWriteOrder wants a producer's acknowledged records in the order in which it
// sent them, and any record behind all that was acknowledged before it was sent.
func (j *judge) checkWriteOrder() {
	type stream struct {
		actor string // empty for all of them
		metadata.TopicPartition
	}
	last := map[stream]entry{}
	for _, e := range j.events {
		at, found := j.places[e.value]
		all, own := stream{"", at.TopicPartition}, stream{e.actor, at.TopicPartition}
		switch {
		case !found:
		case e.kind == acked && at.offset >= last[all].offset:
			last[all] = entry{at, e.value}
		case e.kind == sent && j.writes[e.value] != nil && j.writes[e.value].fate.kind == acked && !strings.Contains(e.value, copySeparator):
			for _, before := range []entry{last[all], last[own]} {
				if before.offset > at.offset {
					j.report(reordered, []string{before.value, e.value}, "%s was sent after %s, and they are at %v and %v", e.value, before.value, at, before.place)
					break
				}
			}
			last[own] = entry{at, e.value}
		}
	}
}

// checkReadsAgainstLog wants each record that was read to be there still.
func (j *judge) checkReadsAgainstLog() {
	for _, e := range j.events {
		if e.kind != read || isLossy(e.Topic) {
			continue
		}
		if at, found := j.places[e.value]; !found {
			j.reportOn(lost, e.value, "was read by %s at %v, and is not in the log", e.actor, e.place)
		} else if at != e.place {
			j.reportOn(disagreement, e.value, "was read by %s at %v, and is at %v", e.actor, e.place, at)
		}
	}
}
