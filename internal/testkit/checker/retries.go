package checker

// The workload of retry topics, with its part of the judge.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
)

var (
	soon  = topic{NewTopic: admin.NewTopic{Name: "soon", Partitions: 2}}
	later = topic{NewTopic: admin.NewTopic{Name: "later", Partitions: 1}}
	dead  = topic{NewTopic: admin.NewTopic{Name: "dead", Partitions: 1}}

	// The topics are in the order in which a record goes through them, and so are waited for.
	retrying = duty{group: "retrying", topics: []topic{events, soon, later}, promise: retried}

	errDeclined = errors.New("declined")
)

func retryTopics() []consumer.RetryTopic {
	return []consumer.RetryTopic{{Topic: soon.Name, Delay: 2 * time.Second}, {Topic: later.Name, Delay: 7 * time.Second}}
}

// isSetAside reports whether a topic holds further copies of records that have failed.
func isSetAside(name string) bool {
	return name == soon.Name || name == later.Name || name == dead.Name || name == failed.Name
}

func retriesWorkload() workload {
	retrier := func(name string) role {
		return role{name: name, work: runRetrier, groups: []string{retrying.group}, claims: true}
	}
	return workload{name: "retries", topics: []topic{soon, later, dead}, duties: []duty{retrying}, roles: []role{retrier("retrier1"), retrier("retrier2")}}
}

// runRetrier fails each record in as many stages as its dice say. Each stage has one attempt.
func runRetrier(l *life) {
	m := l.newMember(retrying, pick(l.dice, byRun, byRunTransactions))
	m.config.Topics = []string{events.Name}
	m.config.Failure.RetryTopics, m.config.Failure.DeadLetterTopic = retryTopics(), dead.Name
	m.config.Hooks.Assigned = nil // A retry leaves its key's order, so there is no tenure to judge.
	handle := func(ctx context.Context, messages []consumer.Message) error {
		message, attempt := messages[0], consumer.Attempt(ctx)
		m.add(event{kind: tried, group: retrying.group, place: placeOf(message), value: string(message.Value),
			attempt: attempt, mode: m.mode, text: fmt.Sprint("in attempt ", attempt)})
		if attempt > pick(diceFor(m.run.seed+1, string(message.Value)), 0, 0, 0, 1, 2, 3) {
			return m.handle(ctx, messages)
		}
		m.note(read, message)
		m.note(rejected, message)
		return errDeclined
	}
	m.consume(func(c *consumer.Consumer) error { return m.serve(c, handle) })
}

// checkRetries wants each record to go through the stages in order and never early, and to end as
// handled or as a dead letter. One that only transactions have tried is in each topic at most once.
func (j *judge) checkRetries(owed []entry) {
	type step struct {
		value   string
		attempt int
	}
	first := map[step]time.Duration{}
	succeeded, mayRepeat := map[string]bool{}, map[string]bool{}
	stages := retryTopics()
	for _, e := range j.events {
		if e.kind == handled && e.group == retrying.group {
			succeeded[e.value] = true
		}
		if e.kind != tried {
			continue
		}
		mayRepeat[e.value] = mayRepeat[e.value] || e.mode != byRunTransactions
		if _, again := first[step{e.value, e.attempt}]; !again {
			first[step{e.value, e.attempt}] = e.time
		}
		failedAt, followsFailure := first[step{e.value, e.attempt - 1}]
		switch {
		case e.attempt == 1:
		case !followsFailure || e.attempt > len(stages)+1:
			j.reportOn(phantom, e.value, "had an attempt %d that follows no stage", e.attempt)
		case e.time-failedAt < stages[e.attempt-2].Delay:
			j.reportOn(earlyRetry, e.value, "had attempt %d only %v after the one before", e.attempt, e.time-failedAt)
		}
	}
	copiesIn := map[string]map[string]int{soon.Name: {}, later.Name: {}, dead.Name: {}}
	for _, found := range j.logs[0] {
		if copiesIn[found.Topic] == nil {
			continue
		}
		copiesIn[found.Topic][found.value]++
		if copiesIn[found.Topic][found.value] == 2 && !mayRepeat[found.value] {
			j.reportOn(doubled, found.value, "was only tried in transactions, and is in %s twice", found.Topic)
		}
	}
	for _, record := range owed {
		_, exhausted := first[step{record.value, len(stages) + 1}]
		if !succeeded[record.value] && (!exhausted || copiesIn[dead.Name][record.value] == 0) {
			j.reportOn(lost, record.value, "at %v was neither handled, nor dead-lettered after its last stage", record.place)
		}
	}
}
