package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/metrics"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/broker/internal/server"
	"github.com/ottla/ottla/protocol"
)

func init() {
	register(func(s *Services) row {
		h := &fetchHandler{
			partitions: s.Partitions, sessions: &fetchSessionLimits{slots: s.Settings.Static.FetchSessionSlots},
			settings: s.Settings.Static, metrics: s.Metrics, quota: newByteQuota(s, quota.ConsumerByteRate),
		}
		return serves(4, 18, guardFetch, h.handle).with(server.Traits{
			Parking: server.LongPolls, Intercept: interceptFetch, Readdress: readdress(s.View, readdressFetch),
		})
	})
}

type fetchHandler struct {
	partitions *cluster.Partitions
	sessions   *fetchSessionLimits
	settings   *config.Settings
	metrics    *metrics.Node
	quota      byteQuota
}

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
	session *fetchSession
	ref     cluster.TopicRef
	want    kmsg.FetchRequestTopicPartition
	order   uint64       // This is its place in the order of reading.
	sent    fetchOffsets // The last response that had the partition gave these.
	state   targetState
	woken   bool // It is guarded by the session's mu.

	// These are found once for each request that reads the target.
	found     bool
	topic     string
	partition *replica.Partition // It is nil if it could not be found.
	refusal   int16              // This is the ACLs' error code, or 0.
	watching  bool
	led       bool // A read has found the node leading.

	// These are from the last read.
	result  kmsg.FetchResponseTopicPartition
	records log.Slice
	err     error
	news    bool // A follower has yet to hear of the high watermark or the log start.
	settled bool // Another read would give the same until the partition changes.
}

type targetState uint8

const (
	// An idle target has nothing to tell until its partition wakes it, or a request lists it.
	idle targetState = iota
	// An active target is in its session's list of those that a read visits.
	active
	// A forgotten target has left its session, though a late wake-up may still name it.
	forgotten
)

type fetchOffsets struct {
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
	handler   *fetchHandler
	from      *server.Client
	refuse    func(cluster.TopicRef) int16 // It is as in fetchState.
	req       *kmsg.FetchRequest
	allowance quota.Allowance // A follower's has no limit.

	// Neighbours mostly share their topic, so the last one is kept.
	asked, resolved cluster.TopicRef
	refusal         int16
	hasTopic        bool
}

func (h *fetchHandler) handle(ctx context.Context, from *server.Client, req *kmsg.FetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	state := server.State[fetchState](from)
	session, err := state.sessionFor(req, h.sessions)
	if err != nil {
		resp.ErrorCode = errorCode(err)
		return resp
	}
	c := fetchCall{fetchSession: session, handler: h, from: from, refuse: state.refuse, req: req}
	if !session.reader.isFollower() {
		c.allowance = h.quota.of(from)
	}
	if ready, news := c.read(); !ready && req.MaxWaitMillis > 0 {
		from.Park()
		c.await(ctx, news)
	}
	resp.SessionID = session.id
	if c.allowance.Limited() && !c.charge(resp) {
		if session.id != 0 && !isIncremental(req) {
			state.endSession() // The client must hear of every partition before a session can leave any out.
			resp.SessionID = 0
		}
		return resp
	}
	reply := &fetchResponse{FetchResponse: resp, targets: session.conclude()}
	if state.refuse != nil { // Kafka answers refusals last.
		allowed, rest := splitRefused(reply.targets, func(t *fetchTarget) int16 { return t.refusal })
		reply.targets = append(allowed, each(rest, func(r refused[*fetchTarget]) *fetchTarget { return r.item })...)
	}
	reply.layOut()
	h.conclude(reply, session.reader)
	return reply
}

// charge counts the records against the client's quota. If they do not fit, it lets go of them and
// returns false. The response then has no partitions, as on Kafka, and the next fetch reads them again.
func (c *fetchCall) charge(resp *kmsg.FetchResponse) (fits bool) {
	size := 0
	for _, t := range c.active {
		size += t.records.Len()
	}
	wait, fits := c.allowance.TryCharge(size, time.Now())
	resp.ThrottleMillis = throttle(c.from, wait)
	if !fits {
		for _, t := range c.active {
			t.release()
			t.found = false
			t.led = false
		}
	}
	return fits
}

// find looks a partition up, and begins its result.
func (c *fetchCall) find(t *fetchTarget) {
	if !c.hasTopic || c.asked != t.ref {
		c.hasTopic = true
		c.asked, c.resolved = t.ref, c.handler.partitions.Resolve(t.ref)
		if c.refuse != nil {
			c.refusal = c.refuse(c.resolved)
		}
	}
	var partition *replica.Partition
	code := c.refusal
	if level := c.req.IsolationLevel; code == 0 && level != readUncommitted && level != readCommitted {
		code = int16(protocol.ErrInvalidRequest)
	} else if code == 0 {
		var err error
		partition, err = c.handler.partitions.Replica(c.resolved, t.want.Partition)
		code = errorCode(err)
	}
	if partition != t.partition {
		t.unwatch()
	}
	t.found = true
	t.topic = c.resolved.Name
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
	t.result.RecordBatches = []byte{} // librdkafka cannot parse a null.
	if c.reader.consumer.Committed || code != 0 {
		t.result.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	}
}

// read fills the results afresh. It reports whether they should be sent now, or have news for a follower.
func (c *fetchCall) read() (ready, news bool) {
	size, maxBytes := 0, min(int(c.req.MaxBytes), c.handler.settings.MaxFetchBytes, c.allowance.Burst())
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
		MaxBytes: max(0, min(int(t.want.PartitionMaxBytes), maxBytes)), AtLeastOne: atLeastOne, WasLeader: t.led,
	}
	var got replica.Fetched
	reader := t.session.reader
	if reader.isFollower() {
		reader.follower.LogStart = t.want.LogStartOffset
		got, t.err = t.partition.ReadForFollower(f, reader.follower)
	} else {
		got, t.err = t.partition.Read(f, reader.consumer)
	}
	t.records = got.Records
	t.led = t.led || got.IsLeader
	t.news = got.Unsent
	t.settled = got.CaughtUp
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
		ready, news = c.read() // This read finds what came before the watch.
	}
	var nextRequest <-chan struct{}
	if c.reader.isFollower() {
		nextRequest = c.from.NextRequest()
	}
	maxWait := time.Duration(c.req.MaxWaitMillis) * time.Millisecond
	timer, deadline := time.NewTimer(maxWait), time.Now().Add(maxWait)
	defer timer.Stop()
	for hurried := false; !ready; ready, news = c.read() {
		if news && c.handler.settings.Replication.RackAware {
			return // Consumers of that follower wait for the news.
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

// conclude accounts for the last read, and adds where to go for partitions that are led elsewhere.
func (h *fetchHandler) conclude(r *fetchResponse, reader fetchReader) {
	for i, t := range r.targets {
		if t.news && t.err == nil {
			t.partition.MarkSent(reader.follower.Node, t.result.LogStartOffset, t.result.HighWatermark)
		}
		if leader, epoch, ok := h.partitions.LeaderHint(t.topic, t.want.Partition, t.result.ErrorCode); ok {
			r.results[i].CurrentLeader.LeaderID, r.results[i].CurrentLeader.LeaderEpoch = leader.ID, epoch
			if r.Version >= firstFetchWithBrokers && !slices.ContainsFunc(r.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == leader.ID }) {
				r.Brokers = append(r.Brokers, kmsg.FetchResponseBroker{NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: nullIfEmpty(leader.Rack)})
			}
		}
		switch size := t.records.Len(); {
		case size > 0 && reader.isFollower():
			h.metrics.BytesCopied.Record(t.topic, float64(size))
		case size > 0:
			h.metrics.BytesOut.Record(t.topic, float64(size))
		case t.err != nil && t.err != protocol.ErrUnknownTopicOrPartition: // A deleted topic must not get a series again.
			h.partitions.LogStorageError(t.topic, t.want.Partition, t.err)
			if !reader.isFollower() {
				h.metrics.FetchErrors.Record(t.topic, 1)
			}
		}
	}
}

// guardFetch leaves its test with the handler, since a session reads topics that the request does not name.
func guardFetch(c call, req *kmsg.FetchRequest) kmsg.Response {
	// A follower reads past the high watermark and moves it, so Read is not enough.
	asFollower := max(req.ReplicaID, req.ReplicaState.ID) >= 0
	followerCode := unless(asFollower && c.cluster(opClusterAction), topicDenied)
	state := server.State[fetchState](c.from)
	state.refuse = func(ref cluster.TopicRef) int16 {
		if asFollower {
			return followerCode
		}
		return c.rightsOf(c.who).topicCode(opRead, ref) // The ACLs may have changed under a parked fetch.
	}
	defer func() { state.refuse = nil }()
	return c.serve(req)
}

// interceptFetch allows no session while a hook is set, so that the hook sees, and can fail, every partition.
func interceptFetch(from *server.Client, req kmsg.Request, hook seam.Interceptor) seam.Interceptor {
	state := server.State[fetchState](from)
	state.mayKeepSession = hook == nil
	if hook != nil && state.session != nil {
		state.endSession()
		if isIncremental(req.(*kmsg.FetchRequest)) {
			return nil // Its refusal brings a full request.
		}
	}
	return hook
}

func readdressFetch(resp *kmsg.FetchResponse, to addresses) {
	resp.Brokers = keep(resp.Brokers, func(b *kmsg.FetchResponseBroker) bool { return to.locate(b.NodeID, &b.Host, &b.Port) })
}
