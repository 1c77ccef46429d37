package node

import (
	"errors"
	"time"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
)

// reopenInterval is how often a node tries again for a log that it could not make, as on a full disk.
const reopenInterval = 5 * time.Second

// reconciler does what a node does, unasked, about changes to the cluster. It stands for controller,
// does that work if elected, reports its failed replicas and clears away deleted topics.
// The view wakes it. Clocks serve only for retries, and for the return of preferred leaders.
type reconciler struct {
	lifetime
	id       int32
	view     *controller.View
	member   *membership
	storage  *storage
	replicas *replica.Manager
	topics   *cluster.Topics
	pending  *pendingChanges

	reportedOffline bool // The store may list some of the node's replicas as offline. The loop in run owns this.
}

func newReconciler(l loaded, topics *cluster.Topics) *reconciler {
	return &reconciler{
		lifetime: l.lifetime, id: l.NodeID, view: l.view, member: l.member, storage: l.storage, replicas: l.replicas,
		topics: topics, pending: &pendingChanges{ready: make(chan struct{}, 1)},
	}
}

func (r *reconciler) run() {
	pause := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	var warnings backoff.Throttle
	for failures := 0; ; {
		var again <-chan time.Time
		if r.reportedOffline && r.storage.offlineDirs() == 0 {
			again = time.After(reopenInterval)
		}
		select {
		case <-r.pending.ready:
		case <-again:
			r.pending.addAll()
		case <-r.ctx.Done():
		}
		// While all nodes stop together, those that go first have not failed.
		if r.stopping() != nil {
			return
		}
		err := r.reconcile()
		if err == nil || errors.Is(err, store.ErrExpired) || r.ctx.Err() != nil { // A new session starts from scratch.
			failures = 0
			continue
		}
		if warnings.Allow() {
			r.logger.Error("could not store a change to the cluster; trying again", "error", err)
		}
		r.sleep(pause.Delay(failures))
		failures++
		r.pending.addAll()
	}
}

// reconcile deals with the pending changes.
func (r *reconciler) reconcile() error {
	changed := r.pending.take()
	s, topics := r.member.latest.Load(), changed.topicNames()
	err := r.actAsController(s, topics)
	if _, offline := r.replicas.Count(); err == nil && (offline > 0 || r.reportedOffline) {
		err = s.editor.ReportOffline(r.ctx, r.id, topics, func(tp metadata.TopicPartition) bool {
			_, _ = r.replicas.Partition(tp.Topic, tp.Partition) // This opens the log, if it can by now.
			return r.replicas.IsOffline(tp)
		})
		r.reportedOffline = offline > 0 || err != nil || topics != nil
	}
	if changed.leftovers {
		r.finishDeletions()
	}
	return err
}

// actAsController takes the controller's role if it is vacant, and does its work if the node holds it.
func (r *reconciler) actAsController(s *session, topics []string) (err error) {
	if err := s.controlling.Acquire(r.ctx, 1); err != nil {
		return err
	}
	defer s.controlling.Release(1)
	if s.controller == nil {
		if err := r.member.Refresh(); err != nil || r.view.Controller() != controller.NoNode {
			return err
		}
		s.controller, err = s.editor.Campaign(r.ctx, r.id)
		if errors.Is(err, store.ErrConflict) {
			return nil
		} else if err != nil {
			return err
		}
		r.logger.Info("elected controller", "epoch", s.controller.Epoch())
		topics = nil
	}
	elections, err := s.controller.Settle(r.ctx, topics, func(t *controller.Topic) bool { return r.topics.Config(t).UncleanElection })
	if errors.Is(err, store.ErrFenced) {
		r.logger.Warn("another node has become the controller")
		s.controller = nil
		return nil
	} else if err == nil {
		r.logElections(elections)
	}
	return err
}

func (r *reconciler) logElections(elections []controller.Election) {
	leaderless := 0
	for _, e := range elections {
		if e.Unclean {
			r.logger.Warn("elected a leader that was not in sync; records may be lost", "topic", e.Topic, "partition", e.Index, "leader", e.To)
		} else if e.To == controller.NoNode {
			leaderless++
		}
	}
	if leaderless > 0 {
		r.logger.Warn("partitions have no leader until a replica that was in sync returns", "partitions", leaderless)
	}
	if moved := len(elections) - leaderless; moved > 0 {
		r.logger.Info("elected leaders", "partitions", moved)
	}
}

func (r *reconciler) restorePreferredLeaders() {
	s := r.member.latest.Load()
	if s.controlling.Acquire(r.ctx, 1) != nil {
		return
	}
	defer s.controlling.Release(1)
	if s.controller == nil {
		return
	}
	if err := s.controller.RestorePreferredLeaders(r.ctx); err != nil && r.ctx.Err() == nil && s.isLive() {
		r.logger.Warn("could not restore the preferred leaders", "error", err)
	}
}

// finishDeletions removes what an absence, a crash or a failing disk left of deleted
// topics, and lets the store forget them once nothing can be left. Any goroutine may call it.
func (r *reconciler) finishDeletions() {
	deleted := r.view.Leftovers(r.id)
	if len(deleted) == 0 {
		return
	}
	allOnline := r.storage.offlineDirs() == 0 // A directory that comes back meanwhile has not been searched.
	err := r.member.withStillView(func() error { return r.storage.removeLeftovers(deleted, r.view) })
	if err == nil && allOnline && !r.storage.filesLeft.Load() && r.storage.offlineDirs() == 0 {
		err = r.member.Editor().ForgetLeftovers(r.ctx, r.id, deleted)
	}
	if err != nil && r.ctx.Err() == nil && !errors.Is(err, store.ErrExpired) {
		r.logger.Warn("could not finish deleting topics; the next start tries again", "error", err)
	}
}
