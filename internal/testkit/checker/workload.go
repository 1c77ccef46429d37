package checker

// Every schedule has the writers of the events. The seed adds a few workloads,
// each of which is one way to use the consumer.

import (
	"context"
	"slices"

	"github.com/ottla/ottla/consumer"
)

// promise is what a group must have done with a record of its topics by the end.
type promise int

const (
	// handledAtLeastOnce is the least that any group promises.
	handledAtLeastOnce promise = iota
	// handledSinceReady is for a group that starts at the end of the log. It
	// holds for the records that are sent after the group has first been ready.
	handledSinceReady
	// copiedOnce wants exactly one committed copy.
	copiedOnce
	// relayed wants at least one result in the log.
	relayed
	// insertedOnce wants one row in the database, unless the handler rejects the record.
	insertedOnce
	// retried wants each record handled in one of its stages, or else dead-lettered.
	retried
	// queued is for a share group, and wants each job that has deliveries left handled or dead-lettered.
	queued
)

// duty is what one group has to do. That of the standalone reader has no group.
type duty struct {
	group   string
	topics  []topic
	promise promise
}

var (
	reading    = duty{topics: []topic{events}}
	billing    = duty{group: "billing", topics: []topic{events, copies}}
	copying    = duty{group: "copying", topics: []topic{events}, promise: copiedOnce}
	alerting   = duty{group: "alerting", topics: []topic{alerts}, promise: handledSinceReady}
	drafting   = duty{group: "drafting", topics: []topic{drafts}}
	noting     = duty{group: "noting", topics: []topic{notes}}
	mailing    = duty{group: "mailing", topics: []topic{events}, promise: relayed}
	shipping   = duty{group: "shipping", topics: []topic{events}, promise: relayed}
	accounting = duty{group: "accounting", topics: []topic{events}, promise: insertedOnce}
)

type workload struct {
	name   string
	topics []topic // These are besides the events and their copies.
	duties []duty
	roles  []role
	fault  func(*nemesis, blow) // If there is one, its schedules have it often.
}

func (w workload) String() string { return w.name }

func workloads() []workload {
	anyMode := []mode{byPoll, byRun, byRunBatch, byRunTransactions}
	return []workload{{
		name: "standalone", duties: []duty{reading},
		roles: []role{{name: "reader", work: (*life).readAll}},
	}, {
		name: "group", duties: []duty{billing},
		roles: []role{serving("biller1", billing, byRun, byRun, byRunBatch), serving("biller2", billing, byPoll, byPoll, byRun)},
	}, {
		name: "transactions", duties: []duty{copying},
		roles: []role{
			{name: "copier1", work: (*life).copyAll, groups: []string{copying.group}, claims: true},
			{name: "copier2", work: (*life).copyAll, groups: []string{copying.group}, claims: true},
		},
	}, {
		name: "latest", topics: []topic{alerts}, duties: []duty{alerting},
		roles: []role{writing("sensor", alerts), serving("pager1", alerting, anyMode...), serving("pager2", alerting, anyMode...)},
		fault: func(n *nemesis, b blow) { n.redeployGroup(b, alerting) },
	}, {
		name: "recreated", topics: []topic{drafts}, duties: []duty{drafting},
		roles: []role{writing("author", drafts), serving("editor1", drafting, anyMode...), serving("editor2", drafting, anyMode...)},
		fault: (*nemesis).recreateTopic,
	}, {
		name: "unclean", topics: []topic{notes}, duties: []duty{noting},
		roles: []role{writing("scribe", notes), serving("clerk", noting, byRun, byRun, byRun, byRunBatch, byPoll)},
		fault: (*nemesis).electUncleanly,
	}, {
		name: "results", topics: []topic{results}, duties: []duty{mailing, shipping},
		roles: []role{{name: "relay", work: runRelay, groups: []string{mailing.group, shipping.group}}},
	}, {
		name: "sink", duties: []duty{accounting},
		roles: []role{{name: "sink", work: runSink, groups: []string{accounting.group}}},
	}, retriesWorkload(), stopWorkload(), queueWorkload()}
}

func workloadNames() (names []string) {
	for _, w := range workloads() {
		names = append(names, w.name)
	}
	return names
}

func writing(name string, to topic) role { return role{name: name, work: (*life).write, writes: to} }

// serving is the role of a member that only handles its records. It picks a mode for each life.
func serving(name string, d duty, modes ...mode) role {
	work := func(l *life) {
		m := l.newMember(d, pick(l.dice, modes...))
		m.consume(func(c *consumer.Consumer) error { return m.serve(c, m.handle) })
	}
	return role{name: name, work: work, groups: []string{d.group}, claims: slices.Contains(modes, byRunTransactions)}
}

const transactorName = "transactor"

func (r *run) hire() {
	watchLocks(r)
	r.start(writing("writer1", events))
	r.start(writing("writer2", events))
	r.start(role{name: transactorName, work: (*life).transact, writes: events, claims: true})
	for _, w := range r.plan.Workloads {
		for _, as := range w.roles {
			r.start(as)
		}
	}
}

// readAll reads every partition from its start, as fast as it can.
func (l *life) readAll() {
	m := l.newMember(reading, byRun)
	m.consume(func(c *consumer.Consumer) error {
		return c.Run(l.ctx, func(_ context.Context, message consumer.Message) error {
			m.note(read, message)
			m.note(handled, message)
			return nil
		})
	})
}
