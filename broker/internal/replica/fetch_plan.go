package replica

// A fetcher keeps a session (KIP-227) with its leader, and looks only at the
// partitions that are due: those just added, just answered, or resting after a
// failure. One that has moved to another leader becomes due with the error that
// the old one answers. Without a session, every partition is due every time.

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
	errResting     = errors.New("the partition is not to be tried yet")
	errOtherAnswer = fmt.Errorf("%w: the reply to a fetch has other partitions than the request", protocol.ErrMalformed)
)

type followedKey struct {
	topicID [16]byte
	index   int32
}

type followed struct {
	followedKey
	partition *Partition
	want      kmsg.FetchRequestTopicPartition // as the leader has it, if listed
	listed    bool
	due       bool
	turn      uint64 // replies fill in order, so whoever got records last goes last
	failures  int    // in a row
	retryAt   time.Time
}

func (f *fetcher) endSession() { f.session.id, f.session.epoch = 0, 0 }

func (f *fetcher) makeDue(fp *followed) {
	if !fp.due {
		fp.due, f.due = true, append(f.due, fp)
	}
}

func (f *fetcher) sendToBack(fp *followed) {
	f.turns++
	fp.turn = f.turns
}

func (f *fetcher) takeAdded() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.added {
		key := followedKey{p.topicID, p.id.Partition}
		fp := f.known[key]
		if fp == nil {
			fp = &followed{followedKey: key}
			f.known[key] = fp
			f.sendToBack(fp)
		}
		if fp.listed && fp.partition != p {
			f.endSession() // a new replica has to hear all that its forerunner was told
		}
		fp.partition = p
		fp.failures = 0
		fp.retryAt = time.Time{}
		f.makeDue(fp)
	}
	f.added = nil
}

// plan returns the next request, and forgets the partitions that are no longer followed.
// Unless the request is sent and answered, the session must be ended.
func (f *fetcher) plan() *kmsg.FetchRequest {
	f.takeAdded()
	if f.session.id == 0 {
		f.due, f.listed = slices.AppendSeq(f.due[:0], maps.Values(f.known)), 0
		slices.SortFunc(f.due, func(a, b *followed) int { return cmp.Compare(a.turn, b.turn) })
		for _, fp := range f.due {
			fp.listed = false
		}
	}
	m, now := f.manager, time.Now()
	unsaved := f.saveStarts(now)
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaState.ID, req.ReplicaState.Epoch = m.node, m.cluster.BrokerEpoch()
	req.MinBytes, req.MaxBytes = 1, m.settings.FetchResponseBytes
	req.SessionID, req.SessionEpoch = f.session.id, f.session.epoch
	f.due = slices.DeleteFunc(f.due, func(fp *followed) bool {
		err := errResting
		if !fp.retryAt.After(now) {
			err = f.list(req, fp, unsaved[fp])
		}
		if err != nil && fp.listed {
			req.ForgottenTopics = append(req.ForgottenTopics, kmsg.FetchRequestForgottenTopic{TopicID: fp.topicID, Partitions: []int32{fp.index}})
			fp.listed = false
			f.listed--
		}
		if err == errNotFollowing {
			delete(f.known, fp.followedKey)
		}
		fp.due = err != nil && err != errNotFollowing
		return !fp.due
	})
	req.MaxWaitMillis = int32(min((f.untilRetry() + time.Millisecond - 1).Milliseconds(), math.MaxInt32))
	return req
}

// saveStarts checkpoints the starts that the next request would tell, and returns the failures.
// The leader takes a start as the follower's word that no crash brings back what lies below.
func (f *fetcher) saveStarts(now time.Time) map[*followed]error {
	var moved []*followed
	var names []metadata.TopicPartition
	for _, fp := range f.due {
		if fp.partition.startMoved.Load() && !fp.retryAt.After(now) {
			moved, names = append(moved, fp), append(names, fp.partition.id)
		}
	}
	if moved == nil {
		return nil
	}
	failures := map[*followed]error{}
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
func (f *fetcher) list(req *kmsg.FetchRequest, fp *followed, unsaved error) error {
	want, err := fp.partition.position(f.leader)
	err = cmp.Or(err, unsaved)
	if err != nil {
		if err != errNotFollowing {
			f.note(fp, err)
		}
		return err
	}
	fp.retryAt = (time.Time{})
	if !fp.listed {
		fp.listed = true
		f.listed++
	} else if old := &fp.want; want.FetchOffset == old.FetchOffset && want.LogStartOffset == old.LogStartOffset &&
		want.CurrentLeaderEpoch == old.CurrentLeaderEpoch && want.LastFetchedEpoch == old.LastFetchedEpoch {
		return nil
	}
	if n := len(req.Topics); n == 0 || req.Topics[n-1].TopicID != fp.topicID {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: fp.topicID})
	}
	topic := &req.Topics[len(req.Topics)-1]
	fp.want, topic.Partitions = want, append(topic.Partitions, want)
	return nil
}

// untilRetry returns how long a wait may last without holding up a partition that has failed.
func (f *fetcher) untilRetry() time.Duration {
	wait := f.manager.settings.FetchWait
	for _, fp := range f.due {
		wait = min(wait, time.Until(fp.retryAt))
	}
	return max(wait, 0)
}

func (f *fetcher) absorb(resp *kmsg.FetchResponse) error {
	incremental := f.session.id != 0
	if err := protocol.ErrorFor(resp.ErrorCode); err != nil {
		f.endSession()
		if incremental {
			return nil // a leader may end a session at any time
		}
		return err
	}
	f.session.id, f.session.epoch = resp.SessionID, f.session.epoch%math.MaxInt32+1
	if resp.SessionID == 0 {
		f.endSession()
	}
	f.prepareStarts(resp)
	answers := 0
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			got := &topic.Partitions[i]
			fp := f.known[followedKey{topic.TopicID, got.Partition}]
			if fp == nil || !fp.listed {
				return errOtherAnswer
			}
			want := fp.want
			f.note(fp, fp.partition.absorb(f.leader, &want, got))
			f.makeDue(fp)
			answers++
			if len(got.RecordBatches) > 0 {
				f.sendToBack(fp)
			}
		}
	}
	if !incremental && answers != f.listed {
		return errOtherAnswer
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
			if fp := f.known[followedKey{topic.TopicID, got.Partition}]; fp != nil && got.LogStartOffset > fp.want.LogStartOffset {
				if starts == nil {
					starts = map[metadata.TopicPartition]int64{}
				}
				starts[fp.partition.id] = got.LogStartOffset
			}
		}
	}
	if len(starts) > 1 {
		f.manager.logs.PrepareStarts(starts)
	}
}
