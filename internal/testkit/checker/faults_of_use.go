package checker

// The faults that come from how a cluster is used and operated.

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ottla/ottla/admin"
)

func (n *nemesis) stickKey(b blow) {
	b.lasts += 2 * time.Second
	n.stick(b, stuckKey{pick(b.dice, n.group(b).topics...).Name, pick(b.dice, keys()...)}, b.dice.oneIn(3))
}

func (n *nemesis) stick(b blow, key stuckKey, hangs bool) {
	n.strike(b, fmt.Sprintf("stick the key %s of %s (hangs: %t)", key.key, key.topic, hangs), func() func() {
		n.stuck.Store(key, hindrance{time.Now().Add(b.lasts), hangs})
		return func() {}
	})
}

// feed has the writers of some topics send one burst after another for a while.
func (n *nemesis) feed(d time.Duration, topics ...topic) {
	const bursts = 6
	for range bursts {
		time.Sleep(d / bursts)
		for _, a := range n.actors {
			if slices.ContainsFunc(topics, func(t topic) bool { return t.Name == a.writes.Name }) {
				a.stir()
			}
		}
	}
}

// suspend stops every member of a group at once, for as long as the blow lasts.
func (n *nemesis) suspend(b blow, group string) {
	kill := b.dice.oneIn(2)
	n.strike(b, fmt.Sprintf("stop all of %s (kill: %t)", group, kill), func() func() {
		n.restartGroup(group, kill, b.lasts)
		return func() {}
	})
}

func (n *nemesis) restartGroup(group string, kill bool, downtime time.Duration) {
	for _, a := range n.actors {
		if slices.Contains(a.groups, group) {
			a.restart(kill, downtime)
		}
	}
}

func (n *nemesis) redeploy(b blow) { n.redeployGroup(b, n.group(b)) }

// redeployGroup has records arrive while a group has no member running.
func (n *nemesis) redeployGroup(b blow, d duty) {
	b.lasts = time.Second + b.lasts/2
	n.suspend(b, d.group)
	n.errands.Go(func() { n.feed(b.lasts, d.topics...) })
}

// outlastRetention writes nothing for longer than offsets are kept, and then leaves
// every group empty for a few seconds, which is when Kafka expires them.
func (n *nemesis) outlastRetention() {
	n.say("nemesis", struck, "write nothing for %v", lull)
	n.lullEnds.Store(new(time.Now().Add(lull)))
	n.pass(lull)
	for _, d := range n.plan.duties() {
		n.suspend(blow{dice: n.dice, lasts: sessionTimeout + 4*time.Second}, d.group)
	}
}

// recreateTopic deletes the drafts, and fills a new topic of that name past the old offsets.
// Meanwhile the group may be down, or have work of the old topic that it has yet to commit.
func (n *nemesis) recreateTopic(b blow) {
	if n.recreating.Swap(true) {
		return
	}
	pause := b.dice.upTo(pick(b.dice, 0, 500*time.Millisecond, 3*time.Second))
	b.lasts = pause + 2*time.Second + b.lasts/4
	stopsAfterwards := false
	switch b.dice.IntN(6) {
	case 0:
		n.suspend(b, drafting.group)
	case 1:
		n.stick(b, stuckKey{drafts.Name, hotKey}, false)
	case 2, 3, 4:
		n.stick(b, stuckKey{drafts.Name, hotKey}, true)
		stopsAfterwards = !b.dice.oneIn(4)
	}
	n.errand("recreate "+drafts.Name, func() {
		defer n.recreating.Store(false)
		n.feed(300*time.Millisecond, drafts)
		_ = n.administer(requestTimeout, func(ctx context.Context, a *admin.Admin) error { return a.DeleteTopics(ctx, drafts.Name) })
		time.Sleep(pause)
		n.createTopics(drafts)
		n.say("nemesis", struck, "%s exists again (its group stops: %t)", drafts.Name, stopsAfterwards)
		if stopsAfterwards {
			n.restartGroup(drafting.group, false, 0)
		}
		for range 3 {
			n.feed(400*time.Millisecond, drafts)
		}
	})
}

// electUncleanly cuts the log of the notes above a record that is stuck, so that the finished
// ranges in the group's commit come to name other records. No other fault begins meanwhile.
//
// It happens once in a schedule. After two such elections a log can return to an
// older leader epoch, and a consumer's one epoch cannot show where the logs part.
func (n *nemesis) electUncleanly(b blow) {
	partitions := n.partitions(notes)
	if n.electedUncleanly || len(partitions) == 0 || partitions[0].Leader < 0 || len(partitions[0].InSync) < 2 {
		return
	}
	n.electedUncleanly = true
	p := partitions[0]
	lasting := func(d time.Duration) blow { return blow{dice: b.dice, lasts: d} }
	follower := p.Replicas[(slices.Index(p.Replicas, p.Leader)+1)%2]

	n.stick(lasting(10*time.Second), stuckKey{notes.Name, hotKey}, false)
	n.errands.Go(func() { n.feed(500*time.Millisecond, notes) })
	n.pass(time.Second)
	n.cutLink(blow{node: p.Leader, other: follower, lasts: 9 * time.Second})
	n.errands.Go(func() { n.feed(5*time.Second, notes) })
	n.pass(8 * time.Second) // The follower falls out of sync, and the group commits what the leader alone has.

	if !b.dice.oneIn(3) {
		n.suspend(lasting(4*time.Second), noting.group)
	}
	n.takeAway(lasting(5*time.Second), "crash", down, []int32{p.Leader}, n.cluster.CrashNode)
	n.say("nemesis", struck, "elect %d uncleanly for %v", follower, p.TopicPartition)
	_ = n.administer(time.Second, func(ctx context.Context, a *admin.Admin) error {
		_, err := a.ElectUncleanLeaders(ctx, p.TopicPartition)
		return err
	})
	n.errands.Go(func() { n.feed(2*time.Second, notes) })
}
