package differential_test

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
)

func transactionCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){
		kmsg.InitProducerID: initProducerID, kmsg.AddPartitionsToTxn: addPartitionsToTxn, kmsg.AddOffsetsToTxn: addOffsetsToTxn,
		kmsg.EndTxn: endTxn, kmsg.TxnOffsetCommit: txnOffsetCommit, kmsg.WriteTxnMarkers: writeTxnMarkers,
		kmsg.DescribeProducers: describeProducers, kmsg.DescribeTransactions: describeTransactions, kmsg.ListTransactions: listTransactions,
	}
}

// The newest versions in which a client enlists its partitions itself, and a transaction's end keeps the epoch.
const lastEnlistingProduce, lastClientAddPartitions, lastEnlistingCommit = 11, 3, 4

type transactor struct {
	name  string
	id    int64
	epoch int16
}

func (x transactor) fields() with {
	return with{"TransactionalID": x.name, "ProducerID": x.id, "ProducerEpoch": x.epoch}
}

// transactor returns a producer in its second epoch, so that there is one to be fenced.
func (p *probe) transactor(suffix string) transactor {
	fields := with{"TransactionalID": p.name(suffix), "TransactionTimeoutMillis": 600_000}
	p.setUp(kmsg.InitProducerID, fields)
	resp := p.setUp(kmsg.InitProducerID, fields).(*kmsg.InitProducerIDResponse)
	p.aliases.of("producer", resp.ProducerID)
	return transactor{p.name(suffix), resp.ProducerID, resp.ProducerEpoch}
}

func (p *probe) writingIn(x transactor, t topic, sequence int32) with {
	fields := writing(t, p.batch(from(x.id, x.epoch, sequence), flagged(wire.Transactional)))
	fields["TransactionID"] = x.name
	return fields
}

// openTransaction writes one batch to partition 0, in the way that goes with the API's version.
func (p *probe) openTransaction(suffix string, t topic, enlisting bool) transactor {
	x := p.transactor(suffix)
	if !enlisting {
		p.setUp(kmsg.Produce, p.writingIn(x, t, 0))
		return x
	}
	p.record("enlisting for "+suffix, kmsg.AddPartitionsToTxn, lastClientAddPartitions, []with{x.fields(), {"Topics.Topic": t, "Topics.Partitions": []int32{0}}})
	p.record("writing for "+suffix, kmsg.Produce, lastEnlistingProduce, []with{p.writingIn(x, t, 0)})
	return x
}

func (p *probe) observeTransaction(label string, x transactor, state string) {
	fields := with{"TransactionalIDs": []string{x.name}}
	p.await(func(resp kmsg.Response) bool {
		return resp.(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State == state
	}, kmsg.DescribeTransactions, fields)
	p.observe(label, kmsg.DescribeTransactions, fields)
}

// observeCommitted waits until no transaction is open in partition 0, and reads it.
func (p *probe) observeCommitted(label string, t topic) {
	p.await(func(resp kmsg.Response) bool {
		got := resp.(*kmsg.FetchResponse).Topics[0].Partitions[0]
		return got.LastStableOffset == got.HighWatermark
	}, kmsg.Fetch, reading(t))
	p.observe(label, kmsg.Fetch, reading(t), with{"IsolationLevel": 1})
}

// askAsOtherProducers puts prefix before the fields that name the producer.
func (p *probe) askAsOtherProducers(prefix string, x transactor, good ...with) {
	for label, change := range inOrder(map[string][2]any{
		"unknown transactional id":  {"TransactionalID", p.name("missing")},
		"an empty transactional id": {"TransactionalID", ""},
		"another producer id":       {"ProducerID", x.id + 500},
		"an old epoch":              {"ProducerEpoch", 0},
		"a future epoch":            {"ProducerEpoch", 50},
	}) {
		p.ask(label, append(good[:len(good):len(good)], with{prefix + change[0].(string): change[1]})...)
	}
}

func initProducerID(p *probe) {
	p.ask("idempotent")
	good := with{"TransactionalID": p.name("x"), "TransactionTimeoutMillis": 600_000}
	p.ask("an empty transactional id", good, with{"TransactionalID": ""})
	p.ask("no timeout", good, with{"TransactionTimeoutMillis": 0})
	p.ask("a long timeout", good, with{"TransactionTimeoutMillis": 1 << 30})
	p.ask("good", good)
	id := p.ask("again", good).(*kmsg.InitProducerIDResponse).ProducerID
	p.ask("with its epoch", good, with{"ProducerID": id, "ProducerEpoch": 1})
	p.ask("with its epoch again", good, with{"ProducerID": id, "ProducerEpoch": 1})
	p.ask("with an old epoch", good, with{"ProducerID": id, "ProducerEpoch": 0})
	p.ask("with another producer id", good, with{"ProducerID": id + 500, "ProducerEpoch": 2})
	p.ask("with an id and no epoch", good, with{"ProducerID": id})
	p.ask("idempotent, with an id and no epoch", with{"ProducerID": id})
	t := p.topic("a", 1)
	p.ask("in a transaction", good, with{"TransactionalID": p.openTransaction("open", t, true).name})
	p.observeCommitted("what it left", t)
}

func addPartitionsToTxn(p *probe) {
	t, x := p.topic("a", 2), p.transactor("x")
	prefix := ""
	if p.version > lastClientAddPartitions {
		prefix = "Transactions."
	}
	good := with{
		prefix + "TransactionalID": x.name, prefix + "ProducerID": x.id, prefix + "ProducerEpoch": x.epoch,
		prefix + "Topics.Topic": t, prefix + "Topics.Partitions": []int32{0},
	}
	p.record("a write before it", kmsg.Produce, lastEnlistingProduce, []with{p.writingIn(x, t, 0)})
	p.askAsOtherProducers(prefix, x, good)
	p.ask("unknown topic", good, with{prefix + "Topics.Topic": p.missingTopic()})
	p.ask("one good and one bad partition", good, with{prefix + "Topics.Partitions": []int32{0, 9}})
	p.ask("good", good)
	p.ask("again", good)
	if prefix != "" {
		p.ask("verifying", good, with{"Transactions.VerifyOnly": true, "Transactions.Topics.Partitions": []int32{0, 1}})
	}
	p.observeTransaction("the transaction", x, "Ongoing")
	p.record("a write after it", kmsg.Produce, lastEnlistingProduce, []with{p.writingIn(x, t, 0)})
	p.observe("a plain write within it", kmsg.Produce, writing(t, p.batch(from(x.id, x.epoch, 2))))
	p.observe("a write with no transactional id", kmsg.Produce, p.writingIn(x, t, 2), with{"TransactionID": nil})
	p.observe("a fenced write", kmsg.Produce, p.writingIn(transactor{x.name, x.id, 0}, t, 2))
	p.observe("the stable offset", kmsg.ListOffsets, with{"IsolationLevel": 1, "Topics.Topic": t, "Topics.Partitions.Timestamp": -1})
	p.observe("what is committed", kmsg.Fetch, reading(t), with{"IsolationLevel": 1})
}

func addOffsetsToTxn(p *probe) {
	x, group := p.transactor("x"), with{"Group": p.name("g")}
	p.askAsOtherProducers("", x, x.fields(), group)
	p.ask("good", x.fields(), group)
	p.ask("again", x.fields(), group)
	p.observe("the transaction", kmsg.DescribeTransactions, with{"TransactionalIDs": []string{x.name}})
	p.ask("an empty group name", x.fields())
}

func endTxn(p *probe) {
	t, enlisting := p.topic("a", 1), p.version <= lastEnlistingCommit
	commit, abort := with{"Commit": true}, with{"Commit": false}
	idle := p.transactor("idle")
	p.ask("committing nothing", idle.fields(), commit)
	p.ask("aborting nothing", idle.fields(), abort)

	x := p.openTransaction("committed", t, enlisting)
	p.askAsOtherProducers("", x, x.fields(), commit)
	p.ask("commit", x.fields(), commit)
	p.observeTransaction("after the commit", x, "CompleteCommit")
	p.ask("commit again", x.fields(), commit)
	p.ask("abort after commit", x.fields(), abort)

	x = p.openTransaction("aborted", t, enlisting)
	p.ask("abort", x.fields(), abort)
	p.observeTransaction("after the abort", x, "CompleteAbort")
	p.ask("abort again", x.fields(), abort)
	p.ask("commit after abort", x.fields(), commit)
	p.observeCommitted("what was written", t)
}

func txnOffsetCommit(p *probe) {
	t, x := p.topic("read", 1), p.transactor("x")
	good := p.committing("g", t)
	enlist := func(group string) {
		if p.version <= lastEnlistingCommit {
			p.setUp(kmsg.AddOffsetsToTxn, x.fields(), with{"Group": p.name(group)})
		}
	}
	p.ask("first", x.fields(), good)
	enlist("g")
	p.ask("good", x.fields(), good)
	p.askAsOtherProducers("", x, x.fields(), good)
	p.ask("unknown topic", x.fields(), good, with{"Topics.Topic": p.missingTopic()})
	p.ask("unknown partition", x.fields(), good, with{"Topics.Partitions.Partition": 9})
	stable := with{"Groups.Group": p.name("g"), "Groups.Topics.Topic": t, "Groups.Topics.Partitions": []int32{0}, "RequireStable": true}
	p.observe("while it is pending", kmsg.OffsetFetch, stable)
	p.observe("while it is pending, unstable", kmsg.OffsetFetch, stable, with{"RequireStable": false})

	member := p.stableMember("classic")
	enlist("classic")
	p.ask("as a member", x.fields(), good, member)
	p.ask("as a member of no group", x.fields(), good, member, with{"Group": p.name("g"), "Generation": 5})
	p.ask("from outside a live group", x.fields(), p.committing("classic", t))
	p.ask("unknown member", x.fields(), good, member, with{"MemberID": "nobody"})
	p.ask("another generation", x.fields(), good, member, with{"Generation": 9})
	p.ask("a fenced instance", x.fields(), good, member, with{"InstanceID": "instance", "MemberID": "nobody"})

	p.record("the commit", kmsg.EndTxn, min(max(p.version, lastEnlistingCommit), p.versions[kmsg.EndTxn].newest), []with{x.fields(), {"Commit": true}})
	p.await(succeeded, kmsg.OffsetFetch, stable)
	p.observe("after the commit", kmsg.OffsetFetch, stable)
}

func writeTxnMarkers(p *probe) {
	t := p.topic("a", 1)
	x := p.openTransaction("x", t, true)
	good := with{
		"Markers.ProducerID": x.id, "Markers.ProducerEpoch": x.epoch, "Markers.CoordinatorEpoch": 5,
		"Markers.Topics.Topic": t, "Markers.Topics.Partitions": []int32{0},
	}
	p.ask("unknown topic", good, with{"Markers.Topics.Topic": p.missingTopic()})
	p.ask("unknown partition", good, with{"Markers.Topics.Partitions": []int32{9}})
	p.ask("an old epoch", good, with{"Markers.ProducerEpoch": 0})
	p.ask("good", good)
	p.ask("an old coordinator", good, with{"Markers.CoordinatorEpoch": 4})
	p.ask("no markers")
	p.observeCommitted("what was written", t)
}

func describeProducers(p *probe) {
	t := p.topic("a", 2)
	p.openTransaction("x", t, false)
	id := p.observe("an idempotent producer", kmsg.InitProducerID).(*kmsg.InitProducerIDResponse).ProducerID
	p.setUp(kmsg.Produce, writing(t, p.batch(from(id, 0, 0))))
	good := with{"Topics.Topic": t, "Topics.Partitions": []int32{0, 1}}
	p.askOfListedPartitions(good)
	p.ask("an illegal topic name", good, with{"Topics.Topic": "no spaces"})
}

func describeTransactions(p *probe) {
	open, idle := p.openTransaction("open", p.topic("a", 1), false), p.transactor("idle")
	p.ask("good", with{"TransactionalIDs": []string{open.name, idle.name}})
	p.ask("unknown transactional id", with{"TransactionalIDs": []string{p.name("missing")}})
	p.ask("an empty transactional id", with{"TransactionalIDs": []string{""}})
	p.ask("none")
}

func listTransactions(p *probe) {
	p.openTransaction("open", p.topic("a", 1), false)
	idle := p.transactor("idle")
	p.ask("all")
	p.ask("by state", with{"StateFilters": []string{"Ongoing"}})
	p.ask("by an unknown state", with{"StateFilters": []string{"Asleep"}})
	p.ask("by producer", with{"ProducerIDFilters": []int64{idle.id}})
	p.ask("open for an hour", with{"DurationFilterMillis": 3_600_000})
	p.ask("by pattern", with{"TransactionalIDPattern": ".*-op.n"})
	p.ask("by a pattern that matches a part", with{"TransactionalIDPattern": "op.n"})
	p.ask("by a broken pattern", with{"TransactionalIDPattern": "("})
}
