package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/protocol"
)

const (
	firstFetchFromFollower = 11
	firstFetchWithIDs      = 13
	firstFetchWithBrokers  = 16
	readUncommitted        = 0
	readCommitted          = 1

	// newsDelay is how long a follower's fetch waits for records to carry a new
	// high watermark. Sent alone at once, it would double the fetches of a busy partition.
	newsDelay = 2 * time.Millisecond
)

// fetchTarget is one partition of a fetchSession.
type fetchTarget struct {
	session   *fetchSession
	ref       topicRef
	want      kmsg.FetchRequestTopicPartition
	turn      uint64     // its place in the order of reading
	told      fetchMarks // in the last reply that had it
	active    bool
	forgotten bool
	woken     bool // guarded by the session's mu

	// As found once for each request that reads it.
	found     bool
	topic     string
	partition *replica.Partition // nil if it could not be found
	refusal   int16              // by the ACLs
	watching  bool
	led       bool // a read has found the node leading

	// Of the last read.
	result  kmsg.FetchResponseTopicPartition
	records log.Slice
	err     error
	news    bool // for a follower
	settled bool
}

type fetchMarks struct {
	start, stable, highWatermark int64
	valid                        bool
}

// isRedirected reports whether the client has to do something other than read on.
func (t *fetchTarget) isRedirected() bool {
	return t.result.ErrorCode != 0 || t.result.DivergingEpoch.EndOffset >= 0 || t.result.PreferredReadReplica >= 0
}

func (t *fetchTarget) watch() {
	if t.watching || t.partition == nil {
		return
	}
	t.watching = true
	if t.session.reader.isFollower() {
		t.partition.WatchAppends(t)
	} else {
		t.partition.Watch(t)
	}
}

func (t *fetchTarget) unwatch() {
	if t.watching {
		t.watching = false
		t.partition.Unwatch(t)
	}
}

// fetchCall is one Fetch request while it is served.
type fetchCall struct {
	*fetchSession
	node *node
	from *caller
	req  *kmsg.FetchRequest

	// Neighbours mostly share their topic, so the last one is kept.
	asked, resolved topicRef
	refusal         int16
	hasTopic        bool
}

func (n *node) fetch(ctx context.Context, from *caller, req *kmsg.FetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	session, err := n.sessionFor(from, req)
	if err != nil {
		resp.ErrorCode = errorCode(err)
		return resp
	}
	c := fetchCall{fetchSession: session, node: n, from: from, req: req}
	if ready, news := c.read(); !ready && req.MaxWaitMillis > 0 {
		from.parking()
		c.await(ctx, news)
	}
	resp.SessionID = session.id
	reply := &fetchReply{FetchResponse: resp, targets: session.conclude()}
	if from.refuseFetch != nil { // Kafka answers refusals last
		allowed, rest := screen(reply.targets, func(t *fetchTarget) int16 { return t.refusal })
		reply.targets = append(allowed, each(rest, func(r refused[*fetchTarget]) *fetchTarget { return r.item })...)
	}
	reply.layOut()
	n.concludeFetch(reply, session.reader)
	return reply
}

// find looks a partition up, and begins its result.
func (c *fetchCall) find(t *fetchTarget) {
	if !c.hasTopic || c.asked != t.ref {
		c.hasTopic, c.asked, c.resolved = true, t.ref, c.node.resolve(t.ref)
		if c.from.refuseFetch != nil {
			c.refusal = c.from.refuseFetch(c.resolved)
		}
	}
	var partition *replica.Partition
	code := c.refusal
	if level := c.req.IsolationLevel; code == 0 && level != readUncommitted && level != readCommitted {
		code = int16(protocol.ErrInvalidRequest)
	} else if code == 0 {
		var err error
		partition, err = c.node.replica(c.resolved, t.want.Partition)
		code = errorCode(err)
	}
	if partition != t.partition {
		t.unwatch()
	}
	t.found = true
	t.topic = c.resolved.name
	t.partition = partition
	t.refusal = c.refusal
	if c.id != 0 {
		t.watch()
	}
	t.err = nil
	t.news = false
	t.settled = false
	t.result = kmsg.NewFetchResponseTopicPartition()
	t.result.Partition = t.want.Partition
	t.result.ErrorCode = code
	t.result.HighWatermark = -1
	t.result.RecordBatches = []byte{} // librdkafka cannot parse a null
	if c.reader.consumer.Committed || code != 0 {
		t.result.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	}
}

// read fills the results afresh. It reports whether they should be sent now, or have news for a follower.
func (c *fetchCall) read() (ready, news bool) {
	size, maxBytes := 0, min(int(c.req.MaxBytes), c.node.settings.maxFetchBytes)
	for _, t := range c.due() {
		t.release()
		if !t.found {
			c.find(t)
		}
		// Waiting cannot add to a partition that already has more than was read.
		more := t.partition != nil && t.read(maxBytes-size, size == 0)
		size += t.records.Len()
		ready, news = ready || more || t.isRedirected(), news || t.news
	}
	return ready || size >= int(c.req.MinBytes) || len(c.active)+len(c.targets) == 0, news
}

func (t *fetchTarget) read(maxBytes int, atLeastOne bool) (more bool) {
	f := replica.Fetch{
		Offset: t.want.FetchOffset, LeaderEpoch: t.want.CurrentLeaderEpoch, LastFetchedEpoch: t.want.LastFetchedEpoch,
		MaxBytes: max(0, min(int(t.want.PartitionMaxBytes), maxBytes)), AtLeastOne: atLeastOne, Led: t.led,
	}
	var got replica.Fetched
	reader := t.session.reader
	if reader.isFollower() {
		reader.follower.LogStart = t.want.LogStartOffset
		got, t.err = t.partition.ReadCopy(f, reader.follower)
	} else {
		got, t.err = t.partition.Read(f, reader.consumer)
	}
	t.records = got.Records
	t.led = t.led || got.Led
	t.news = got.News
	t.settled = got.Settled
	t.result.ErrorCode = errorCode(t.err)
	t.result.LogStartOffset = got.LogStart
	t.result.PreferredReadReplica = got.Preferred
	t.result.HighWatermark, t.result.LastStableOffset = got.HighWatermark, got.Stable
	t.result.AbortedTransactions = t.result.AbortedTransactions[:0]
	for _, a := range got.Aborted {
		t.result.AbortedTransactions = append(t.result.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
	}
	// Only a follower is told where the log lies, which spares it a ListOffsets.
	if t.err != nil && (!reader.isFollower() || !errors.Is(t.err, protocol.ErrOffsetOutOfRange)) {
		t.result.LogStartOffset = -1
		t.result.HighWatermark = -1
		t.result.LastStableOffset = -1
	}
	if got.Diverging != nil {
		t.result.DivergingEpoch.Epoch, t.result.DivergingEpoch.EndOffset = got.Diverging.Epoch, got.Diverging.End
	}
	return got.More
}

func (t *fetchTarget) release() {
	t.records.Release()
	t.records = log.Slice{}
}

// await reads again whenever one of the partitions changes, until the reply is ready or the
// wait is over. A follower's wait also ends soon after news, and at once at its next request.
func (c *fetchCall) await(ctx context.Context, news bool) {
	var ready bool
	if c.id == 0 {
		for _, t := range c.active {
			t.watch()
		}
		defer func() {
			for _, t := range c.active {
				t.unwatch()
			}
		}()
		ready, news = c.read() // for what came before the watch
	}
	var nextRequest <-chan struct{}
	if c.reader.isFollower() {
		nextRequest = c.from.nextRequest
	}
	maxWait := time.Duration(c.req.MaxWaitMillis) * time.Millisecond
	timer, deadline := time.NewTimer(maxWait), time.Now().Add(maxWait)
	defer timer.Stop()
	for hurried := false; !ready; ready, news = c.read() {
		if news && c.node.settings.replication.RackAware {
			return // consumers wait for it
		}
		if news && !hurried {
			hurried = true
			timer.Reset(min(newsDelay, time.Until(deadline)))
		}
		select {
		case <-c.changed:
		case <-timer.C:
			return
		case <-nextRequest:
			return
		case <-ctx.Done():
			return
		}
	}
}

// concludeFetch accounts for the last read, and adds where to go for partitions that are led elsewhere.
func (n *node) concludeFetch(r *fetchReply, reader fetchReader) {
	for i, t := range r.targets {
		if t.news && t.err == nil {
			t.partition.Told(reader.follower.Node, t.result.LogStartOffset, t.result.HighWatermark)
		}
		if leader, epoch, ok := n.leaderHint(t.topic, t.want.Partition, t.result.ErrorCode); ok {
			r.results[i].CurrentLeader.LeaderID, r.results[i].CurrentLeader.LeaderEpoch = leader.ID, epoch
			if r.Version >= firstFetchWithBrokers && !slices.ContainsFunc(r.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == leader.ID }) {
				r.Brokers = append(r.Brokers, kmsg.FetchResponseBroker{NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: nullIfEmpty(leader.Rack)})
			}
		}
		switch size := t.records.Len(); {
		case size > 0 && reader.isFollower():
			n.metrics.bytesCopied.Record(t.topic, float64(size))
		case size > 0:
			n.metrics.bytesOut.Record(t.topic, float64(size))
		case t.err != nil && t.err != protocol.ErrUnknownTopicOrPartition: // a deleted topic must not get a series again
			n.noteStorageError(t.topic, t.want.Partition, t.err)
			if !reader.isFollower() {
				n.metrics.fetchErrors.Record(t.topic, 1)
			}
		}
	}
}

// guardFetch leaves its test with the handler, since a session reads topics that the request does not name.
func guardFetch(c call, req *kmsg.FetchRequest) kmsg.Response {
	// A follower reads past the high watermark and moves it, so Read is not enough.
	asFollower := max(req.ReplicaID, req.ReplicaState.ID) >= 0
	followerCode := unless(asFollower && c.cluster(opClusterAction), topicDenied)
	c.from.refuseFetch = func(ref topicRef) int16 {
		if asFollower {
			return followerCode
		}
		return c.node.rightsOf(c.who).topicCode(opRead, ref) // they may have changed under a parked fetch
	}
	defer func() { c.from.refuseFetch = nil }()
	return c.serve(req)
}

// interceptFetch allows no session while a hook is set, so that the hook sees, and can fail, every partition.
func (c *connection) interceptFetch(req *kmsg.FetchRequest, intercept seam.Interceptor) seam.Interceptor {
	c.from.mayKeepSession = intercept == nil
	if intercept != nil && c.from.fetchSession != nil {
		c.node.endSession(&c.from)
		if isIncremental(req) {
			return nil // its refusal brings a full request
		}
	}
	return intercept
}
