package replica

// A fetcher keeps a fetch session (KIP-227) with its leader, and looks only at the
// partitions that are due: those just added, just answered, or delayed after a
// failure. One that has moved to another leader becomes due with the error that
// the old one answers. Without a fetch session, every partition is due every time.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

var (
	errDelayed         = errors.New("the partition is not to be tried yet")
	errWrongPartitions = fmt.Errorf("%w: the reply to a fetch has other partitions than the request", protocol.ErrMalformed)
)

type partitionKey struct {
	topicID [16]byte
	index   int32
}

type fetchState struct {
	partitionKey
	partition *Partition
	want      kmsg.FetchRequestTopicPartition // While the partition is listed, the leader has this position.
	listed    bool
	due       bool
	order     uint64 // Replies fill in this order, so whoever got records last goes last.
	failures  int    // failures counts the failures in a row.
	retryAt   time.Time
}

func (f *fetcher) endFetchSession() { f.fetchSession.id, f.fetchSession.epoch = 0, 0 }

func (f *fetcher) makeDue(fs *fetchState) {
	if !fs.due {
		fs.due, f.due = true, append(f.due, fs)
	}
}

func (f *fetcher) sendToBack(fs *fetchState) {
	f.lastOrder++
	fs.order = f.lastOrder
}

func (f *fetcher) takeAdded() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.added {
		key := partitionKey{p.topicID, p.id.Partition}
		fs := f.known[key]
		if fs == nil {
			fs = &fetchState{partitionKey: key}
			f.known[key] = fs
			f.sendToBack(fs)
		}
		if fs.listed && fs.partition != p {
			f.endFetchSession() // A new replica has to hear all that the one before it was told.
		}
		fs.partition = p
		fs.failures = 0
		fs.retryAt = time.Time{}
		f.makeDue(fs)
	}
	f.added = nil
}

// plan returns the next request, and forgets the partitions that are no longer followed.
// Unless the request is sent and answered, the fetch session must be ended.
func (f *fetcher) plan() *kmsg.FetchRequest {
	f.takeAdded()
	if f.fetchSession.id == 0 {
		f.due, f.listed = slices.AppendSeq(f.due[:0], maps.Values(f.known)), 0
		slices.SortFunc(f.due, func(a, b *fetchState) int { return cmp.Compare(a.order, b.order) })
		for _, fs := range f.due {
			fs.listed = false
		}
	}
	m, now := f.manager, time.Now()
	unsaved := f.saveStarts(now)
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaState.ID, req.ReplicaState.Epoch = m.node, m.cluster.BrokerEpoch()
	req.MinBytes, req.MaxBytes = 1, m.settings.FetchResponseBytes
	req.SessionID, req.SessionEpoch = f.fetchSession.id, f.fetchSession.epoch
	f.due = slices.DeleteFunc(f.due, func(fs *fetchState) bool {
		err := errDelayed
		if !fs.retryAt.After(now) {
			err = f.list(req, fs, unsaved[fs])
		}
		if err != nil && fs.listed {
			req.ForgottenTopics = append(req.ForgottenTopics, kmsg.FetchRequestForgottenTopic{TopicID: fs.topicID, Partitions: []int32{fs.index}})
			fs.listed = false
			f.listed--
		}
		if err == errNotFollowing {
			delete(f.known, fs.partitionKey)
		}
		fs.due = err != nil && err != errNotFollowing
		return !fs.due
	})
	req.MaxWaitMillis = int32(min((f.untilRetry() + time.Millisecond - 1).Milliseconds(), math.MaxInt32))
	return req
}

// saveStarts checkpoints the starts that the next request would tell, and returns the failures.
// The leader takes a start as the follower's word that no crash brings back what lies below.
func (f *fetcher) saveStarts(now time.Time) map[*fetchState]error {
	var moved []*fetchState
	var names []metadata.TopicPartition
	for _, fs := range f.due {
		if fs.partition.startMoved.Load() && !fs.retryAt.After(now) {
			moved, names = append(moved, fs), append(names, fs.partition.id)
		}
	}
	if moved == nil {
		return nil
	}
	failures := map[*fetchState]error{}
	for i, err := range f.manager.logs.SaveStarts(names...) {
		if err != nil {
			failures[moved[i]] = fmt.Errorf("save the log's start: %w", err)
		} else {
			moved[i].partition.startMoved.Store(false)
		}
	}
	return failures
}

// list puts a partition's position in the request, unless the leader knows it or its start is unsaved.
func (f *fetcher) list(req *kmsg.FetchRequest, fs *fetchState, unsaved error) error {
	want, err := fs.partition.position(f.leader)
	err = cmp.Or(err, unsaved)
	if err != nil {
		if err != errNotFollowing {
			f.noteResult(fs, err)
		}
		return err
	}
	fs.retryAt = (time.Time{})
	if !fs.listed {
		fs.listed = true
		f.listed++
	} else if old := &fs.want; want.FetchOffset == old.FetchOffset && want.LogStartOffset == old.LogStartOffset &&
		want.CurrentLeaderEpoch == old.CurrentLeaderEpoch && want.LastFetchedEpoch == old.LastFetchedEpoch {
		return nil
	}
	if n := len(req.Topics); n == 0 || req.Topics[n-1].TopicID != fs.topicID {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: fs.topicID})
	}
	topic := &req.Topics[len(req.Topics)-1]
	fs.want, topic.Partitions = want, append(topic.Partitions, want)
	return nil
}

// untilRetry returns how long a wait may last without holding up a partition that has failed.
func (f *fetcher) untilRetry() time.Duration {
	wait := f.manager.settings.FetchWait
	for _, fs := range f.due {
		wait = min(wait, time.Until(fs.retryAt))
	}
	return max(wait, 0)
}

func (f *fetcher) processResponse(resp *kmsg.FetchResponse) error {
	incremental := f.fetchSession.id != 0
	if err := protocol.ErrorFor(resp.ErrorCode); err != nil {
		f.endFetchSession()
		if incremental {
			return nil // A leader may end a fetch session at any time.
		}
		return err
	}
	f.fetchSession.id, f.fetchSession.epoch = resp.SessionID, f.fetchSession.epoch%math.MaxInt32+1
	if resp.SessionID == 0 {
		f.endFetchSession()
	}
	f.prepareStarts(resp)
	answers := 0
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			got := &topic.Partitions[i]
			fs := f.known[partitionKey{topic.TopicID, got.Partition}]
			if fs == nil || !fs.listed {
				return errWrongPartitions
			}
			want := fs.want
			f.noteResult(fs, fs.partition.processPartitionData(f.leader, &want, got))
			f.makeDue(fs)
			answers++
			if len(got.RecordBatches) > 0 {
				f.sendToBack(fs)
			}
		}
	}
	if !incremental && answers != f.listed {
		return errWrongPartitions
	}
	return nil
}

// prepareStarts lets the logs whose starts a reply moves share their syncs.
func (f *fetcher) prepareStarts(resp *kmsg.FetchResponse) {
	var starts map[metadata.TopicPartition]int64
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			got := &topic.Partitions[i]
			if got.LogStartOffset <= 0 {
				continue
			}
			if fs := f.known[partitionKey{topic.TopicID, got.Partition}]; fs != nil && got.LogStartOffset > fs.want.LogStartOffset {
				if starts == nil {
					starts = map[metadata.TopicPartition]int64{}
				}
				starts[fs.partition.id] = got.LogStartOffset
			}
		}
	}
	if len(starts) > 1 {
		f.manager.logs.PrepareStarts(starts)
	}
}
