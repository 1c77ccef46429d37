package checker

// The part of the judge that holds consumers to their promises.

import (
	"slices"
	"strings"

	"github.com/ottla/ottla/metadata"
)

// task is one record as one group has to handle it.
type task struct{ group, value string }

// commit names a group's offset in one partition.
type commit struct {
	group string
	metadata.TopicPartition
}

// owes reports whether a group must handle a record. One that starts at the end
// of the log owes those that were sent after it had first said that it was ready.
func (j *judge) owes(group string, record entry) bool {
	if !slices.ContainsFunc(j.duties, func(d duty) bool { return d.group == group && d.promise == handledSinceReady }) {
		return true
	}
	since, w := j.readyAt[commit{group, record.TopicPartition}], j.writes[record.value]
	return since > 0 && w != nil && w.index > since
}

// tenure is what one member has read of a partition since it was assigned.
type tenure struct {
	last map[string]event // It is by key.
	read map[string]bool  // It is by value.
}

// checkTenures wants a member to go through the records of a key one by one for as long as it
// holds a partition. It may pass over only those that its group has finished, which is how the
// ranges in a commit are judged without being decoded.
func (j *judge) checkTenures() {
	type holder struct {
		actor string
		commit
	}
	tenures := map[holder]*tenure{}
	done := map[task]bool{}
	for _, e := range j.events {
		held := holder{e.actor, commit{e.group, e.TopicPartition}}
		switch t := tenures[held]; {
		case isLossy(e.Topic):
		case e.kind == assigned:
			tenures[held] = &tenure{last: map[string]event{}, read: map[string]bool{}}
		case e.kind == handled && e.group != "":
			done[task{e.group, e.value}] = true
		case e.kind == read && t != nil: // A reader that may go back has no tenure.
			j.checkStep(t, e, done)
			t.last[e.key], t.read[e.value] = e, true
		}
	}
}

// checkStep takes the next read of a tenure. A read has a key only if its reader keeps no order between keys.
func (j *judge) checkStep(t *tenure, e event, done map[task]bool) {
	before, follows := t.last[e.key]
	switch {
	case !follows:
		before.offset = -1
	case e.offset == before.offset:
		j.reportOn(doubled, e.value, "was read twice in a row by %s", e.actor)
	case e.offset < before.offset:
		j.report(reordered, []string{before.value, e.value}, "%s read %v after %v", e.actor, e.place, before.place)
	}
	for _, passed := range j.logOf[e.TopicPartition] {
		w := j.writes[passed.value]
		switch {
		case passed.offset <= before.offset || passed.offset >= e.offset:
		case w == nil || e.key != "" && e.key != w.key:
		case t.read[passed.value] || done[task{e.group, passed.value}]:
		case follows || e.group == "":
			j.report(skipped, []string{passed.value, e.value}, "%s went on to %v, past %s at %v", e.actor, e.place, passed.value, passed.place)
		case j.owes(e.group, passed):
			j.report(earlyCommit, []string{passed.value, e.value}, "%s took over at %v, past %s at %v, which %s had not handled", e.actor, e.place, passed.value, passed.place, e.group)
		}
	}
}

// checkCommits wants a group to have handled every record below an offset by the time that it is seen committed.
func (j *judge) checkCommits() {
	done := map[task]bool{}
	for _, e := range j.events {
		switch e.kind {
		case handled, rejected:
			done[task{e.group, e.value}] = true
		case stored:
			for _, below := range j.logOf[e.TopicPartition] {
				if t := (task{e.group, below.value}); below.offset < e.offset && !done[t] && j.owes(e.group, below) {
					j.reportOn(earlyCommit, below.value, "at %v was not handled when %s had committed offset %d, at %v", below.place, e.group, e.offset, e.time)
					done[t] = true // Once is enough.
				}
			}
		}
	}
}

// checkDuties holds each group to what it promises for the records that are in the log at the end.
func (j *judge) checkDuties() {
	for _, d := range j.duties {
		owed := slices.DeleteFunc(slices.Clone(j.logs[0]), func(record entry) bool {
			return !slices.ContainsFunc(d.topics, func(t topic) bool { return t.Name == record.Topic }) || !j.owes(d.group, record)
		})
		if d.promise == queued {
			j.checkQueue(owed)
			continue
		}
		j.checkHandled(d.group, owed)
		switch d.promise {
		case copiedOnce:
			j.checkCopies(owed)
		case relayed:
			j.checkResults(d.group, owed)
		case insertedOnce:
			j.checkRows(d.group)
		case retried:
			j.checkRetries(owed)
		}
	}
}

func (j *judge) checkHandled(group string, owed []entry) {
	done := map[string]bool{}
	for _, e := range j.events {
		if e.group == group && (e.kind == handled || e.kind == rejected) {
			done[e.value] = true
		}
	}
	for _, record := range owed {
		if !done[record.value] {
			j.reportOn(skipped, record.value, "at %v was never handled by %s", record.place, group)
		}
	}
}

// checkCopies wants one copy of each source record.
func (j *judge) checkCopies(sources []entry) {
	made := map[string][]string{}
	for _, found := range j.final {
		if _, source, isCopy := strings.Cut(found.value, copySeparator); isCopy {
			made[source] = append(made[source], found.value)
			if _, ok := j.places[source]; !ok {
				j.report(phantom, []string{source, found.value}, "%s is a copy of a record that is not in the log", found.value)
			}
		}
	}
	for _, source := range sources {
		switch all := made[source.value]; {
		case len(all) == 0:
			j.reportOn(lost, source.value, "at %v was never copied", source.place)
		case len(all) > 1:
			j.report(doubled, append(all, source.value), "%s was copied more than once: %v", source.value, all)
		}
	}
}

// checkResults wants at least one result of each source record.
func (j *judge) checkResults(group string, sources []entry) {
	written := map[string]bool{}
	for _, found := range j.logs[0] {
		written[found.value] = true
	}
	for _, source := range sources {
		if !written[group+resultSeparator+source.value] {
			j.reportOn(lost, source.value, "at %v is committed by %s, and its result is not in the log", source.place, group)
		}
	}
}

// checkRows wants a sink to insert the records of a partition once each and in order,
// and its position never to go back behind a row.
func (j *judge) checkRows(group string) {
	last := map[metadata.TopicPartition]event{}
	inserted := map[string]bool{}
	for _, e := range j.events {
		before, follows := last[e.TopicPartition]
		behind := follows && e.offset <= before.offset
		switch {
		case e.group != group:
		case e.kind == stored && behind:
			j.reportOn(doubled, before.value, "has a row, and %s then saved the position %v, which reads it again", e.actor, e.place)
		case e.kind != handled:
		case inserted[e.value]:
			j.reportOn(doubled, e.value, "at %v has a second row in the database of %s", e.place, group)
		case behind:
			j.report(reordered, []string{before.value, e.value}, "%s inserted %v after %v", e.actor, e.place, before.place)
			inserted[e.value] = true
		default:
			last[e.TopicPartition], inserted[e.value] = e, true
		}
	}
}
