package node

import (
	"errors"
	"fmt"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/logdir"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/backoff"
	"github.com/ottla/ottla/metadata"
)

// A node is live for as long as its session with the store lasts. When that
// ends, others may lead its partitions at any moment, so it resigns them all,
// connects again and returns as it would after a restart.

// registrar enters a node in the store. The start owns it, and then stayJoined.
type registrar struct {
	lifetime
	connect func() (store.Session, error)
	member  *membership
	storage *storage

	session store.Session
	self    controller.Broker
}

// claimEpoch waits for the node's old registration to go, until patience receives, and takes a new broker epoch.
func (r *registrar) claimEpoch(patience <-chan time.Time) (err error) {
	r.self.Epoch, err = controller.ClaimEpoch(r.ctx, r.session, r.self, patience)
	return err
}

// returnTogether takes nodes that are about to register out of the ISRs that they have no right to.
func returnTogether(group []*registrar) error {
	var ids []int32
	suspect := map[int32]bool{}
	onDisk := map[int32]map[metadata.TopicPartition]logdir.Partition{}
	for _, r := range group {
		ids = append(ids, r.self.ID)
		suspect[r.self.ID] = r.storage.suspect
		onDisk[r.self.ID] = r.storage.partitions()
	}
	editor, _ := controller.Snapshot(group[0].session)
	err := editor.Return(group[0].ctx, ids, func(node int32, topic *controller.Topic, index int32) controller.Copy {
		found := onDisk[node][metadata.TopicPartition{Topic: topic.Name, Partition: index}]
		if found.TopicID != topic.ID && found.TopicID != (metadata.TopicID{}) {
			found = logdir.Partition{}
		}
		return describeCopy(found, suspect[node])
	})
	if err != nil {
		return err
	}
	for _, r := range group {
		r.storage.suspect = false
	}
	return nil
}

func describeCopy(found logdir.Partition, suspect bool) controller.Copy {
	if found.Log == nil {
		return controller.Copy{End: -1, LastEpoch: -1, NewestEpoch: -1}
	}
	end := found.Log.EndOffset()
	return controller.Copy{Intact: !suspect, End: end, LastEpoch: found.Log.EpochAt(end - 1), NewestEpoch: found.Log.LatestEpoch()}
}

func (r *registrar) register() error {
	r.member.brokerEpoch.Store(r.self.Epoch)
	return controller.Register(r.ctx, r.session, r.self)
}

// stayJoined applies the changes that no request waits for, through one session after another.
func (r *registrar) stayJoined(roles *roles) {
	for r.ctx.Err() == nil {
		s := r.member.latest.Load()
		select {
		case <-s.changes:
			_ = r.member.Refresh() // It fails only with the session or the node.
		case <-s.Done():
			if r.stopping() != nil {
				return
			}
			r.logger.Warn("the session with the cluster store has ended; leading nothing until it is back")
			_ = r.member.withStillView(roles.resign)
			r.rejoin(roles)
		case <-r.ctx.Done():
		}
	}
}

func (r *registrar) rejoin(roles *roles) {
	pause := backoff.Backoff{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	var warnings backoff.Throttle
	for attempt := 0; r.ctx.Err() == nil; attempt++ {
		err := r.joinInNewSession(roles)
		if err == nil {
			r.logger.Info("back in the cluster")
			roles.pending.addAll()
			return
		}
		r.session.Close()
		if !errors.Is(err, store.ErrUnreachable) && !errors.Is(err, store.ErrExpired) && !errors.Is(err, controller.ErrIDTaken) {
			r.fail(fmt.Errorf("rejoin the cluster: %w", err))
			return
		}
		if warnings.Allow() {
			r.logger.Warn("cannot rejoin the cluster yet", "error", err)
		}
		r.sleep(pause.Delay(attempt))
	}
}

func (r *registrar) joinInNewSession(roles *roles) error {
	connected, err := r.connect()
	if err != nil {
		return err
	}
	r.session = connected
	if err := r.claimEpoch(nil); err != nil {
		return err
	}
	if err := returnTogether([]*registrar{r}); err != nil {
		return err
	}
	if err := r.register(); err != nil {
		return err
	}
	return r.member.follow(connected, roles.apply)
}
